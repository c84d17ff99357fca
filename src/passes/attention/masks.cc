// The rule that keeps attention's masks small. Exporters spread a padding mask over every query, which takes
// memory quadratic in the length, whereas FusedAttention can broadcast it.

#include <algorithm>
#include <cstring>
#include <map>

#include "ops/attention/fused_attention.h"
#include "passes/attention/mask_elements.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/core/views.h"

namespace sardonyx {
namespace {

constexpr int kMostDepth = 16;

/// Whether this is `positions >= 0`, the mask from which the transformers library starts.
bool is_always_true(const Node& node) {
  if (!node.is("GreaterOrEqual") || scalar_value(node.input(1)) != 0.0) return false;
  const Wire* positions = node.input(0);
  while (const Node* view = view_producer(positions)) positions = view->input(0);
  const Node* range = produced_by(positions, "Range");
  return range && scalar_value(range->input(0)) >= 0.0 && scalar_value(range->input(2)) > 0.0;
}

/// Rebuilds a mask without the repetition along those axes that the scores have anyway. The result is the
/// same once broadcast, since every node on the way is elementwise.
class Shrinker {
 public:
  Shrinker(Builder& builder, Dims scores) : builder_(builder), scores_(std::move(scores)) {}

  Wire* shrink(Wire* wire, int depth = 0) {
    if (!wire || depth == kMostDepth) return wire;
    if (!shrunk_.contains(wire)) {
      Wire* result = shrink_anew(wire, depth + 1);
      shrunk_[wire] = result;
    }
    return shrunk_[wire];
  }

 private:
  /// Whether broadcasting with this length, so many axes from the end, leaves the scores as they are.
  bool is_implied(const Dim& length, size_t axes_after) const {
    if (axes_after >= scores_.size()) return false;
    const Dim& own = scores_[scores_.size() - 1 - axes_after];
    return broadcast(own, length) == own;
  }

  bool is_implied(const Wire* wire) const {
    if (!wire->fact.shape) return false;
    const Dims& shape = *wire->fact.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!is_implied(shape[axis], shape.size() - 1 - axis)) return false;
    }
    return true;
  }

  Wire* shrink_anew(Wire* wire, int depth) {
    if (const Tensor* constant = wire->constant()) {
      if (constant->size() == 1 || !is_implied(wire) || !masks::is_uniform(*constant)) return wire;
      Tensor element(constant->dtype(), {});
      std::memcpy(element.bytes(), constant->bytes(), element.byte_size());
      return builder_.constant(element);
    }
    const Node* node = wire->producer();
    if (!node) return wire;
    if (node->is("Expand")) return shrink_expansion(*node, depth);
    if (is_always_true(*node) && is_implied(wire)) return builder_.scalar(DType::kBool, 1);
    if (!masks::is_elementwise(*node)) return wire;
    Wires inputs = node->inputs();
    for (Wire*& input : inputs) input = shrink(input, depth);
    return inputs == node->inputs() ? wire : builder_.add_copy(*node, inputs).front();
  }

  Wire* shrink_expansion(const Node& expand, int depth) {
    Wire* input = shrink(expand.input(0), depth);
    const std::optional<Dims> target = expand.input(1)->fact.known_elements();
    if (!target)
      return input == expand.input(0) ? expand.output()
                                      : builder_.add_copy(expand, {input, expand.input(1)}).front();
    Ints implied;
    bool drops_any = false;
    for (size_t axis = 0; axis < target->size(); ++axis) {
      if (!is_implied((*target)[axis], target->size() - 1 - axis)) continue;
      implied.push_back(static_cast<int64_t>(axis));
      drops_any |= (*target)[axis] != 1;
    }
    if (implied.size() == target->size()) return input;
    if (!drops_any && input == expand.input(0)) return expand.output();
    return builder_.add("Expand", {input, with_unit_lengths(builder_, expand.input(1), implied)});
  }

  Builder& builder_;
  /// [batch, head, query, key], as far as Q and K alone make them.
  Dims scores_;
  std::map<const Wire*, Wire*> shrunk_;
};

Wires shrink_attention_masks(const Node& node, Builder& builder) {
  const FusedAttention::Settings& settings = node.as<FusedAttention>()->settings;
  Dims scores = permuted(shape_of(node.input(FusedAttention::kQuery)), settings.query.axes);
  if (settings.query.head_count) scores[1] = *settings.query.head_count;
  scores[3] = shape_of(node.input(FusedAttention::kKey))[settings.key.axes[2]];
  Shrinker shrinker(builder, scores);

  Wires inputs = node.inputs();
  for (const auto& [input, neutral] : {std::pair{FusedAttention::kBias, 0.0}, {FusedAttention::kKeep, 1.0}}) {
    if (!node.input(input)) continue;
    inputs[input] = shrinker.shrink(inputs[input]);
    if (scalar_value(inputs[input]) == neutral) inputs[input] = nullptr;
  }
  return inputs == node.inputs() ? Wires{} : builder.add_op(node.op_type, node.op, inputs);
}

const RuleRegistration kRegistration{
    Stage::kAttention,
    Priority{10},
    {{"shrink_attention_masks", {"FusedAttention"}, shrink_attention_masks}}};

}  // namespace
}  // namespace sardonyx
