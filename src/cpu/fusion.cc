#include "cpu/fusion.h"

#include <algorithm>
#include <list>
#include <unordered_map>

#include "cpu/epilogue.h"
#include "ops/fused/channels_last.h"
#include "ops/linear/matmul.h"
#include "ops/nn/conv.h"
#include "passes/rule.h"

namespace sardonyx::cpu {
namespace {

/// Nodes whose results all have one shape. They become one node, in the place of the last.
struct Group {
  std::vector<Node*> members;
  /// Once another node has read one of its results, a later member would move that result past its reader.
  bool is_closed = false;
  /// When its last member was seen.
  size_t time = 0;
};

bool takes_epilogue(const Node& node) {
  if (!node.output() || node.output()->fact.dtype != DType::kFloat32) return false;
  if (channels_last<Conv>(node.op.get()) || channels_last<ConvTranspose>(node.op.get())) return true;
  return node.as<MatMul>() && node.input(1)->fact.shape && node.input(1)->fact.shape->size() >= 2;
}

class Fuser {
 public:
  explicit Fuser(Graph& graph) : graph_(graph) {}

  void run() {
    size_t time = 0;
    for (Node& node : graph_.nodes()) {
      const bool is_elementwise = is_vector_elementwise(node);
      Group* joined = is_elementwise ? group_to_join(node) : nullptr;
      for (const Wire* input : node.inputs()) {
        if (Group* group = group_of(input); group && group != joined) group->is_closed = true;
      }
      if (!joined && (is_elementwise || takes_epilogue(node))) joined = &groups_.emplace_back();
      if (!joined) continue;
      joined->members.push_back(&node);
      joined->time = ++time;
      group_by_result_[node.output()] = joined;
    }
    for (const Group& group : groups_) {
      if (group.members.size() > 1) replace(group);
    }
  }

 private:
  Group* group_of(const Wire* wire) const {
    const auto found = group_by_result_.find(wire);
    return found == group_by_result_.end() ? nullptr : found->second;
  }

  bool keeps_shape(const Node& node, const Wire& member_result, const Group* group) const {
    if (member_result.fact.shape && member_result.fact.shape == node.output()->fact.shape) return true;
    return std::ranges::all_of(node.inputs(), [&](const Wire* input) {
      return !input || group_of(input) == group || (input->fact.shape && input->fact.shape->empty());
    });
  }

  Group* group_to_join(const Node& node) const {
    Group* best = nullptr;
    for (const Wire* input : node.inputs()) {
      Group* group = group_of(input);
      if (!group || group->is_closed || group->members.size() == Epilogue::kMostTerms ||
          !keeps_shape(node, *input, group))
        continue;
      if (!best || group->time > best->time) best = group;
    }
    return best;
  }

  void replace(const Group& group) {
    const std::vector<Node*>& members = group.members;
    const auto member_index = [&](const Node* node) {
      return static_cast<size_t>(std::ranges::find(members, node) - members.begin());
    };
    const auto is_outside = [&](const Node* node) { return member_index(node) == members.size(); };

    // A core's inputs are listed apart from the operands, since only an operand may be overwritten.
    Wires inputs = members.front()->inputs();
    const size_t shared_from = takes_epilogue(*members.front()) ? inputs.size() : 0;
    const auto input_index = [&](const Wire* wire) {
      return static_cast<size_t>(
          std::find(inputs.begin() + static_cast<ptrdiff_t>(shared_from), inputs.end(), wire) -
          inputs.begin());
    };
    for (const Node* member : std::span(members).subspan(1)) {
      for (Wire* wire : member->inputs()) {
        if (wire && is_outside(wire->producer()) && input_index(wire) == inputs.size())
          inputs.push_back(wire);
      }
    }

    auto fused = std::make_shared<Fused>(Fused::of(*members.front()));
    fused->input_count = static_cast<int>(inputs.size());
    for (const Node* member : std::span(members).subspan(1)) {
      Fused::Term& term = fused->terms.emplace_back(Fused::Term{member->op});
      for (const Wire* wire : member->inputs()) {
        term.arguments.push_back(!wire ? Fused::kOmitted
                                 : is_outside(wire->producer())
                                     ? static_cast<int>(input_index(wire))
                                     : fused->result_of(member_index(wire->producer())));
      }
    }

    NodeInfo info{.op_type = shared_from == 0 ? "FusedElementwise" : "Fused" + members.front()->op_type,
                  .domain = std::string(kInternalDomain),
                  .op = fused};
    Wires outputs;
    fused->outputs.clear();
    for (size_t index = members.size(); index-- > 0;) {
      Wire* result = members[index]->output();
      const bool is_read_outside = std::ranges::any_of(result->uses(), is_outside, &Use::node);
      if (!outputs.empty() && !is_read_outside && !result->is_graph_output()) continue;
      outputs.push_back(result);
      fused->outputs.push_back(fused->result_of(index));
    }
    for (const Node* member : members)
      std::ranges::copy(origins_of(*member), std::back_inserter(info.origins));

    // An empty node keeps the place while the members give up their results.
    Node* place = graph_.add_node({}, {}, {}, members.back());
    for (Node* member : members) graph_.erase(*member);
    graph_.add_node(std::move(info), inputs, outputs, place);
    graph_.erase(*place);
  }

  Graph& graph_;
  std::list<Group> groups_;
  std::unordered_map<const Wire*, Group*> group_by_result_;
};

}  // namespace

void fuse_elementwise(Graph& graph) { Fuser(graph).run(); }

}  // namespace sardonyx::cpu
