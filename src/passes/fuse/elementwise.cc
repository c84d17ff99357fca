#include "passes/fuse/elementwise.h"

#include <algorithm>
#include <list>
#include <unordered_map>

#include "ops/elementwise/binary.h"
#include "ops/fused/channels_last.h"
#include "ops/fused/integer_product.h"
#include "ops/linear/matmul.h"
#include "ops/nn/conv.h"
#include "ops/quantize/linear.h"
#include "ops/quantize/matmul_nbits.h"
#include "passes/core/rule.h"

namespace sardonyx {
namespace {

/// Nodes whose results all have one shape. They become one node, in the place of the last.
struct Group {
  std::vector<Node*> members;
  /// Once another node has read one of its results, a later member would move that result past its reader.
  bool is_closed = false;
  /// When its last member was seen.
  size_t time = 0;
};

bool is_main_op(const Node& node) {
  if (!node.output()) return false;
  if (as_integer_product(node.op.get())) return true;
  if (channels_last<Conv>(node.op.get()) || channels_last<ConvTranspose>(node.op.get())) return true;
  if (const auto* blocked = node.as<MatMulNBits>()) return blocked->has_plain_weights(node);
  return node.as<MatMul>() && node.input(1)->fact.shape && node.input(1)->fact.shape->size() >= 2;
}

class Fuser {
 public:
  Fuser(Graph& graph, const FusionPolicy& policy) : graph_(graph), policy_(policy) {}

  void run() {
    size_t time = 0;
    for (Node& node : graph_.nodes()) {
      if (waits_for_reader(&node)) continue;
      const bool is_elementwise = policy_.is_elementwise(node);
      Group* joined = is_elementwise ? group_to_join(node) : nullptr;
      for (const Wire* input : node.inputs()) {
        if (Group* group = group_of(source_of(input)); group && group != joined) group->is_closed = true;
      }
      if (!joined && (is_elementwise || (is_main_op(node) && policy_.takes_epilogue(node))))
        joined = &groups_.emplace_back();
      if (!joined) continue;
      std::ranges::copy(waiting_for(node), std::back_inserter(joined->members));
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

  bool waits_for_reader(const Node* node) const {
    if (!node || !node->as<DequantizeLinear>() || !policy_.is_elementwise(*node) ||
        !node->output()->has_one_use())
      return false;
    const Node& reader = *node->output()->uses().front().node;
    const std::optional<Dims>& shape = node->output()->fact.shape;
    return policy_.is_elementwise(reader) && shape && shape == reader.output()->fact.shape;
  }

  std::vector<Node*> waiting_for(const Node& reader) const {
    std::vector<Node*> nodes;
    for (const Wire* input : reader.inputs()) {
      if (input && waits_for_reader(input->producer())) nodes.push_back(input->producer());
    }
    return nodes;
  }

  /// What a node reads, in effect, through one of its inputs.
  const Wire* source_of(const Wire* input) const {
    return input && waits_for_reader(input->producer()) ? input->producer()->input(0) : input;
  }

  bool keeps_shape(const Node& node, const Wire& member_result, const Group* group) const {
    if (member_result.fact.shape && member_result.fact.shape == node.output()->fact.shape) return true;
    return std::ranges::all_of(node.inputs(), [&](const Wire* input) {
      return !input || group_of(input) == group || (input->fact.shape && input->fact.shape->empty());
    });
  }

  Group* group_to_join(const Node& node) const {
    const size_t terms = 1 + waiting_for(node).size();
    const bool has_codes = terms > 1 || node.as<QuantizeLinear>();
    Group* best = nullptr;
    for (const Wire* input : node.inputs()) {
      Group* group = group_of(source_of(input));
      if (!group || group->is_closed || group->members.size() + terms > policy_.most_terms ||
          !keeps_shape(node, *input, group))
        continue;
      // The kernels of float products know nothing of codes.
      const Node& first = *group->members.front();
      if (has_codes && is_main_op(first) && !as_integer_product(first.op.get())) continue;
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

    // A main operator's inputs are listed apart from the operands, since only an operand may be overwritten.
    Wires inputs = members.front()->inputs();
    const size_t shared_from = is_main_op(*members.front()) ? inputs.size() : 0;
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
    // Otherwise a main operator writes to the memory of output 0.
    const Fact& first_result = members.front()->output()->fact;
    fused->has_workspace =
        shared_from != 0 && element_size(first_result.dtype) != element_size(outputs[0]->fact.dtype);
    if (fused->has_workspace) outputs.emplace_back(graph_.add_wire())->fact = first_result;
    for (const Node* member : members) {
      // Several members may come from one node of the file, as a Gemm's product and bias do.
      for (const std::string& origin : origins_of(*member)) {
        if (std::ranges::count(info.origins, origin) == 0) info.origins.push_back(origin);
      }
    }

    // An empty node keeps the place while the members give up their results.
    Node* place = graph_.add_node({}, {}, {}, members.back());
    for (Node* member : members) graph_.erase(*member);
    graph_.add_node(std::move(info), inputs, outputs, place);
    graph_.erase(*place);
  }

  Graph& graph_;
  const FusionPolicy& policy_;
  std::list<Group> groups_;
  std::unordered_map<const Wire*, Group*> group_by_result_;
};

bool is_row_of(const Wire& operand, const Wire& result) {
  if (!operand.constant() || operand.constant()->rank() == 0 || !result.fact.shape ||
      result.fact.shape->empty())
    return false;
  const Tensor& row = *operand.constant();
  return row.size() == row.shape().back() && result.fact.shape->back() == row.size();
}

}  // namespace

void fuse_elementwise(Graph& graph, const FusionPolicy& policy) { Fuser(graph, policy).run(); }

int64_t reader_count(const Fused& fused, int value) {
  int64_t readers = std::ranges::count(fused.outputs, value);
  for (const Fused::Term& term : fused.terms) readers += std::ranges::count(term.arguments, value);
  return readers;
}

bool continues_alone(const Fused& fused, size_t term) {
  if (term >= fused.terms.size()) return false;
  const int source = fused.result_of(term - 1);
  return reader_count(fused, source) == 1 && std::ranges::count(fused.terms[term].arguments, source) == 1;
}

LeadingSums find_leading_sums(const Node& node, const Fused& fused, std::optional<size_t> own_bias,
                              bool takes_addend) {
  const Wire& output = *node.output();
  LeadingSums sums{own_bias, std::nullopt, 1};
  for (; !sums.addend_input && continues_alone(fused, sums.next_term); ++sums.next_term) {
    const Fused::Term& term = fused.terms[sums.next_term];
    const auto* binary = dynamic_cast<const BinaryOp*>(term.op.get());
    if (!binary || binary->function != Opcode::kAdd) break;
    const int earlier_sum = fused.result_of(sums.next_term - 1);
    const size_t input =
        term.arguments.front() == earlier_sum ? term.arguments.back() : term.arguments.front();
    const Wire& operand = *node.input(input);
    if (!sums.bias_input && is_row_of(operand, output)) {
      sums.bias_input = input;
    } else if (takes_addend && !operand.constant() && output.fact.shape &&
               operand.fact.shape == output.fact.shape) {
      sums.addend_input = input;
    } else {
      break;
    }
  }
  return sums;
}

}  // namespace sardonyx
