#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.h"

namespace sardonyx {

void move_names(Wire& from, Wire& to, const Ints& perm) {
  // A long chain of idle nodes would otherwise drag all its names along at each step.
  constexpr size_t kMostAliases = 16;
  if (!from.name.empty() && from.name != to.name) from.aliases.push_back({from.name});
  for (Alias& alias : from.aliases) {
    if (!perm.empty()) alias.perm = alias.perm.empty() ? perm : permuted(perm, alias.perm);
    if (to.aliases.size() < kMostAliases) to.aliases.push_back(std::move(alias));
  }
  from.aliases.clear();
}

std::vector<Graph*> Node::subgraphs() const {
  std::vector<Graph*> graphs;
  for (const Attribute& attribute : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute.content))
      graphs.push_back(graph->get());
  }
  return graphs;
}

std::string Node::label() const {
  if (!name.empty()) return name;
  if (!origins.empty()) return origins.front();
  const auto named =
      std::ranges::find_if(outputs_, [](const Wire* wire) { return wire && !wire->name.empty(); });
  return named == outputs_.end() ? op_type : (*named)->name;
}

std::string to_string(const Node& node) { return format_text("{} node '{}'", node.op_type, node.label()); }

NodeInfo clone_info(const NodeInfo& info) {
  NodeInfo copy = info;
  for (Attribute& attribute : copy.attributes) {
    if (auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute.content)) {
      *graph = std::make_shared<Graph>((*graph)->clone());
    }
  }
  return copy;
}

Graph::Graph() = default;
Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

Graph Graph::clone() const {
  Graph copy;
  copy.name = name;
  copy.extra_fields = extra_fields;
  std::unordered_map<const Wire*, Wire*> twin{{nullptr, nullptr}};
  for (const Wire& wire : wires_) {
    Wire& added = copy.wires_.emplace_back(wire);
    added.producer_ = nullptr;
    added.uses_.clear();
    added.output_count_ = 0;
    twin[&wire] = &added;
  }
  const auto twins = [&](Wires wires) {
    for (Wire*& wire : wires) wire = twin.at(wire);
    return wires;
  };
  copy.inputs_ = twins(inputs_);
  for (const Node& node : nodes_) copy.add_node(clone_info(node), twins(node.inputs_), twins(node.outputs_));
  for (GraphOutput output : outputs_) {
    output.wire = twin.at(output.wire);
    copy.add_output(std::move(output));
  }
  return copy;
}

Wire* Graph::add_wire(std::string wire_name) {
  Wire& wire = wires_.emplace_back();
  wire.name = std::move(wire_name);
  return &wire;
}

Wire* Graph::add_constant(Tensor tensor, std::string wire_name) {
  Wire* wire = add_wire(std::move(wire_name));
  wire->fact = Fact::of(std::move(tensor));
  return wire;
}

void Graph::add_input(Wire* wire) {
  wire->is_graph_input_ = true;
  inputs_.push_back(wire);
}

void Graph::freeze_input(Wire* wire, Tensor value) {
  remove_input(wire);
  wire->fact = Fact::of(std::move(value));
}

void Graph::remove_input(Wire* wire) {
  std::erase(inputs_, wire);
  wire->is_graph_input_ = false;
  wire->fact.constant.reset();
  wire->default_value.reset();
}

void Graph::add_output(GraphOutput output) {
  ++output.wire->output_count_;
  outputs_.push_back(std::move(output));
}

std::vector<GraphOutput> Graph::take_outputs() {
  for (const GraphOutput& output : outputs_) output.wire->output_count_ = 0;
  return std::exchange(outputs_, {});
}

Node* Graph::add_node(NodeInfo info, const Wires& inputs, const Wires& outputs, Node* before) {
  const auto position = nodes_.emplace(before ? before->position_ : nodes_.end(), std::move(info));
  Node& node = *position;
  node.position_ = position;
  for (size_t index = 0; index < inputs.size(); ++index) set_input(node, index, inputs[index]);
  node.outputs_ = outputs;
  for (Wire* wire : outputs) {
    if (!wire) continue;
    if (wire->producer_ || wire->is_graph_input_) {
      fail(ErrorCode::kInvalidGraph, "{} writes '{}', which already has a source", node, wire->name);
    }
    wire->producer_ = &node;
  }
  return &node;
}

void Graph::set_input(Node& node, size_t index, Wire* wire) {
  if (index >= node.inputs_.size()) {
    node.inputs_.resize(index + 1);
    node.use_positions_.resize(index + 1);
  }
  if (Wire* old = node.inputs_[index]) {
    const Use moved = old->uses_.back();
    const size_t position = node.use_positions_[index];
    old->uses_[position] = moved;
    moved.node->use_positions_[moved.input] = position;
    old->uses_.pop_back();
  }
  node.inputs_[index] = wire;
  if (!wire) return;
  node.use_positions_[index] = wire->uses_.size();
  wire->uses_.push_back({&node, index});
}

void Graph::erase_input(Node& node, size_t index) {
  for (size_t i = index; i < node.inputs_.size(); ++i) set_input(node, i, node.input(i + 1));
  node.inputs_.pop_back();
  node.use_positions_.pop_back();
}

void Graph::replace_uses(Wire* from, Wire* to) {
  if (from == to) return;
  while (!from->uses_.empty()) set_input(*from->uses_.back().node, from->uses_.back().input, to);
  if (!from->is_graph_output()) return;
  for (GraphOutput& output : outputs_) {
    if (output.wire == from) output.wire = to;
  }
  to->output_count_ += std::exchange(from->output_count_, 0);
}

void Graph::erase(Node& node) {
  for (size_t index = 0; index < node.inputs_.size(); ++index) set_input(node, index, nullptr);
  for (Wire* wire : node.outputs_) {
    if (wire) wire->producer_ = nullptr;
  }
  nodes_.erase(node.position_);
}

void Graph::discard(Node& node) {
  // With a value and no producer, an output would pass for an initializer.
  for (Wire* wire : node.outputs_) {
    if (wire) wire->fact.constant.reset();
  }
  erase(node);
}

bool Graph::remove_unused_nodes() {
  const size_t count = nodes_.size();
  for (auto after = nodes_.end(); after != nodes_.begin();) {
    Node& node = *std::prev(after);
    if (std::ranges::all_of(node.outputs_, [](const Wire* wire) { return !wire || wire->is_unused(); })) {
      discard(node);
    } else {
      --after;
    }
  }
  return nodes_.size() != count;
}

void Graph::remove_unused() {
  remove_unused_nodes();
  wires_.remove_if(
      [](const Wire& wire) { return wire.is_unused() && !wire.producer_ && !wire.is_graph_input_; });
}

void Graph::sort() {
  enum class Mark { kUnseen, kOpen, kPlaced };
  std::unordered_map<const Node*, Mark> marks(nodes_.size());
  std::list<Node> sorted;
  // An explicit stack of (node, next input), since a chain can be deeper than the call stack.
  std::vector<std::pair<Node*, size_t>> stack;
  while (!nodes_.empty()) {
    if (stack.empty()) stack.emplace_back(&nodes_.front(), 0);
    auto& [node, next] = stack.back();
    if (next == node->inputs_.size()) {
      marks[node] = Mark::kPlaced;
      sorted.splice(sorted.end(), nodes_, node->position_);
      stack.pop_back();
      continue;
    }
    if (next == 0) marks[node] = Mark::kOpen;
    const Wire* input = node->inputs_[next++];
    if (!input || !input->producer_) continue;
    const Mark mark = marks[input->producer_];
    if (mark == Mark::kOpen) {
      nodes_.splice(nodes_.begin(), sorted);
      fail(ErrorCode::kInvalidGraph, "the graph has a cycle through '{}', an input of {}", input->name,
           *node);
    }
    if (mark == Mark::kUnseen) stack.emplace_back(input->producer_, 0);
  }
  nodes_.splice(nodes_.end(), sorted);
}

}  // namespace sardonyx
