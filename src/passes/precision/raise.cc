#include "passes/precision/raise.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "base/convert.h"
#include "base/error.h"
#include "ops/core/builder.h"
#include "ops/core/inference.h"
#include "ops/core/registry.h"
#include "ops/elementwise/clip.h"
#include "passes/precision/roles.h"

namespace sardonyx {
namespace {

bool is_narrow(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }
bool is_narrow(const Wire* wire) { return wire && wire->fact.is_tensor() && is_narrow(wire->fact.dtype); }
bool is_wide(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat64; }

bool moves_data(const Node& node) {
  return operator_role(node) == PrecisionRole::kMovement && !node.is("CastLike");
}

bool is_narrow_cache(const Wire* wire) {
  return is_narrow(wire) && wire->fact.shape && wire->fact.shape->size() == 4;
}

/// Whether the wire is a KV cache to which the node appends. Raising would convert all of it twice in each
/// run.
bool is_past_of(const Node& node, const Wire* wire) {
  if (!is_narrow_cache(wire) || !wire->is_graph_input()) return false;
  const bool is_attention = node.op_type.ends_with("Attention");
  const Wire* present = node.output(is_attention ? 1 : 0);
  return (is_attention || node.is("Concat") || node.is("TensorScatter")) && is_narrow_cache(present) &&
         present->is_graph_output();
}

bool only_extends_cache(const Node& node) { return moves_data(node) && is_past_of(node, node.input(0)); }

/// What a Cast has widened, or else the wire itself.
Wire* before_widening(Wire* wire) {
  const Node* cast = wire->producer();
  return cast && cast->is("Cast") && is_wide(wire->fact.dtype) && is_narrow(cast->input(0)) ? cast->input(0)
                                                                                            : wire;
}

/// Removes the casts between floats that change no value, and writes the others as Cast rather than CastLike.
void simplify_casts(Graph& graph) {
  for (Node& node : graph.nodes()) {
    const bool is_cast = node.is("Cast") || node.is("CastLike");
    if (!is_cast || !node.output() || node.input(0)->fact.is_blank()) continue;
    const DType to = node.output()->fact.dtype;
    if (!is_narrow(to) && !is_wide(to)) continue;
    Wire* source =
        before_widening(node.input(0))->fact.dtype == to ? before_widening(node.input(0)) : node.input(0);
    if (node.is("Cast") && source->fact.dtype != to) continue;
    Wire* result = Builder(graph, &node).cast(source, to);
    move_names(*node.output(), *result);
    graph.replace_uses(node.output(), result);
  }
  graph.remove_unused();
}

class Raiser {
 public:
  explicit Raiser(Graph& graph) : graph_(graph) {}

  void raise() {
    std::vector<Node*> nodes;
    for (Node& node : graph_.nodes()) nodes.push_back(&node);
    for (const Node* node : std::views::reverse(nodes)) {
      if (serves_arithmetic(*node)) wanted_.insert(node->inputs().begin(), node->inputs().end());
    }
    for (Node* node : nodes) {
      if (should_raise(*node) && try_to_raise(*node)) continue;
      restore_inputs(*node);
      if (operator_role(*node) == PrecisionRole::kComparison) widen_operands(*node);
    }
    for (GraphOutput& output : graph_.take_outputs()) {
      output.wire = as_in_file(output.wire, nullptr);
      graph_.add_output(std::move(output));
    }
  }

 private:
  /// Data is moved in float32 on its way to arithmetic, so that no Cast splits a pattern. But a table stays
  /// narrow, and only what is gathered from it is converted.
  bool serves_arithmetic(const Node& node) const {
    if (only_extends_cache(node)) return false;
    return gains_by_raising(node) || (moves_data(node) && !traits_of(node).reads_table &&
                                      std::ranges::any_of(node.outputs(), [&](const Wire* wire) {
                                        return is_narrow(wire) && wanted_.contains(wire);
                                      }));
  }

  bool should_raise(const Node& node) const {
    const auto is_raised = [&](const Wire* wire) { return file_types_.contains(wire); };
    const auto is_typed = [](const Wire* wire) {
      return !wire || (wire->fact.is_tensor() && !wire->fact.is_blank());
    };
    const auto is_constant = [](const Wire* wire) { return !wire || wire->constant(); };
    if (!std::ranges::all_of(node.inputs(), is_typed) || std::ranges::all_of(node.outputs(), is_constant))
      return false;
    if (only_extends_cache(node)) return false;
    if (std::ranges::any_of(node.inputs(), is_raised)) return gains_by_raising(node) || moves_data(node);
    return serves_arithmetic(node) &&
           std::ranges::any_of(node.inputs(), [](const Wire* wire) { return is_narrow(wire); });
  }

  /// The shape rule tells which results follow their operands' type. It may also refuse the new types.
  bool try_to_raise(Node& node) {
    if (node.is("Clip") && node.opset >= 11) state_bounds(node);
    const Wires inputs = node.inputs();
    std::vector<Fact> facts;
    for (const Wire* output : node.outputs()) facts.push_back(output ? output->fact : Fact{});
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (is_narrow(inputs[i]) && !is_past_of(node, inputs[i]))
        graph_.set_input(node, i, in_float32(inputs[i], node));
    }
    try {
      infer_node(node);
    } catch (const Error&) {
      for (size_t i = 0; i < inputs.size(); ++i) graph_.set_input(node, i, inputs[i]);
      return false;
    }
    for (size_t i = 0; i < facts.size(); ++i) {
      Wire* output = node.output(i);
      if (!output) continue;
      // Inferring again has made new symbols for unknown lengths, which later facts would not share.
      const DType raised = std::exchange(output->fact, facts[i]).dtype;
      if (raised == facts[i].dtype) continue;
      file_types_[output] = facts[i].dtype;
      output->fact = Fact::tensor(raised, facts[i].shape);
      output->declared.reset();
    }
    return true;
  }

  /// Those that a Clip omits depend on the type in the file.
  void state_bounds(Node& clip) {
    for (const size_t bound : {1, 2}) {
      if (!clip.input(bound))
        graph_.set_input(clip, bound,
                         graph_.add_constant(Clip::default_bound(bound, clip.output()->fact.dtype)));
    }
  }

  void restore_inputs(Node& node) {
    if (node.is("Cast") ? node.output() && is_wide(node.output()->fact.dtype) : reads_any_precision(node))
      return;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      if (file_types_.contains(node.input(i))) graph_.set_input(node, i, as_in_file(node.input(i), &node));
    }
  }

  /// They have been rounded as the file says, so this changes no result. It lets a comparison use a tuned
  /// kernel.
  void widen_operands(Node& node) {
    if (!std::ranges::all_of(node.inputs(), [](const Wire* wire) { return is_narrow(wire); })) return;
    for (size_t i = 0; i < node.inputs().size(); ++i)
      graph_.set_input(node, i, Builder(graph_, &node).cast(node.input(i), DType::kFloat32));
  }

  Wire* in_float32(Wire* wire, Node& reader) {
    Wire*& twin = twins_[wire];
    if (twin) return twin;
    if (wire->constant()) {
      twin = graph_.add_constant(converted(*wire->constant(), DType::kFloat32), wire->name);
      // Patterns allow for the rounding that a constant has had.
      twin->declared = wire->fact.without_values();
    } else {
      twin =
          Builder(graph_, &reader)
              .cast(is_idle_rounding(wire->producer()) ? wire->producer()->input(0) : wire, DType::kFloat32);
    }
    return twin;
  }

  /// Whether this is a Cast that changes no value, or one that only hands an attention's weights back from
  /// float32. Those cannot overflow.
  static bool is_idle_rounding(const Node* node) {
    if (!node || !node->is("Cast")) return false;
    const Wire& source = *node->input(0);
    return source.fact.dtype == DType::kBool || source.fact.dtype == DType::kUInt8 ||
           source.fact.dtype == DType::kInt8 || (source.producer() && source.producer()->is("Softmax"));
  }

  Wire* as_in_file(Wire* wire, Node* reader) {
    const auto found = file_types_.find(wire);
    if (found == file_types_.end()) return wire;
    Wire*& twin = twins_[wire];
    if (!twin) twin = Builder(graph_, reader).cast(wire, found->second);
    return twin;
  }

  Graph& graph_;
  /// The wires that arithmetic reads, perhaps after they have been moved.
  std::unordered_set<const Wire*> wanted_;
  /// Of the wires that have become float32.
  std::unordered_map<const Wire*, DType> file_types_;
  /// The same values in the other type.
  std::unordered_map<const Wire*, Wire*> twins_;
};

}  // namespace

void raise_precision(Graph& graph) {
  if (std::ranges::none_of(graph.wires(), [](const Wire& wire) { return is_narrow(&wire); })) return;
  simplify_casts(graph);
  Raiser(graph).raise();
  graph.remove_unused();
}

}  // namespace sardonyx
