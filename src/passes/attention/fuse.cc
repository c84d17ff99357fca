// The rule that recovers attention from its pattern:
//
//   guard(Softmax(masks(softcap(scale * MatMul(Q, K))))) @ V
//
// The operands stay as they are; the rules of operands.cc and masks.cc then simplify
// them.

#include "passes/attention/fuse.h"

#include <algorithm>
#include <limits>
#include <unordered_set>

#include "base/convert.h"
#include "ops/attention/attention_builder.h"
#include "ops/reduce/softmax.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/core/views.h"

namespace sardonyx {
namespace {

/// Bounds the search, which tries both sides of every sum.
constexpr int kMostMaskSteps = 6;

struct Mask {
  Wire* wire;
  /// Whether it applies to scores that are [batch * head, query, key].
  bool is_flat;
};

struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  double softcap = 0;
  std::vector<Mask> biases;
  std::optional<Mask> condition;
  /// Whether the condition is true for the scores to replace, and not for those to keep.
  bool is_inverted = false;
  double fill = 0;
  /// Set if flat scores are masked with their heads apart.
  std::optional<int64_t> heads;
};

Wire* strip_scales(Wire* wire, double& scale) {
  while (wire->has_one_use()) {
    Wire* inner = unscaled(wire, scale);
    if (!inner) break;
    wire = inner;
  }
  return wire;
}

std::optional<Scores> read_product(Wire* wire) {
  Scores scores;
  wire = strip_scales(wire, scores.scale);
  if (const Node* tanh = produced_by(wire, "Tanh"); tanh && wire->has_one_use() && scores.scale > 0) {
    scores.softcap = scores.scale;
    wire = strip_scales(tanh->input(0), scores.scale);
  }
  scores.product = produced_by(wire, "MatMul");
  return scores.product && wire->has_one_use() ? std::optional(scores) : std::nullopt;
}

std::optional<Scores> read_scores(Wire* wire, int steps_left);

/// The scores that a masking node reads, unless the mask adds axes to them.
std::optional<Scores> read_masked(const Node& node, size_t input, int steps_left) {
  return rank_of(node.input(input)) == rank_of(node.output()) ? read_scores(node.input(input), steps_left)
                                                              : std::nullopt;
}

std::optional<Scores> read_sum(const Node& add, int steps_left) {
  for (const size_t side : {0, 1}) {
    std::optional<Scores> scores = read_masked(add, side, steps_left);
    if (!scores) continue;
    scores->biases.push_back({add.input(1 - side), rank_of(add.output()) == 3});
    return scores;
  }
  return std::nullopt;
}

std::optional<Scores> read_choice(const Node& where, int steps_left) {
  const bool is_inverted = scalar_value(where.input(1)).has_value();
  const std::optional<double> fill = scalar_value(where.input(is_inverted ? 1 : 2));
  std::optional<Scores> scores = fill ? read_masked(where, is_inverted ? 2 : 1, steps_left) : std::nullopt;
  if (!scores || scores->condition) return std::nullopt;
  // FusedAttention adds the bias after filling. Only minus infinity does not notice, and only a lesser bias.
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const auto is_unnoticed = [&](const Mask& bias) {
    const Tensor* values = bias.wire->constant();
    return *fill == -kInfinity && values &&
           std::ranges::all_of(converted(*values, DType::kFloat32).values<float>(),
                               [](float value) { return value < kInfinity; });
  };
  if (!std::ranges::all_of(scores->biases, is_unnoticed)) return std::nullopt;
  scores->condition = {where.input(0), rank_of(where.output()) == 3};
  scores->is_inverted = is_inverted;
  scores->fill = *fill;
  return scores;
}

/// Flat scores whose heads are taken apart for a mask, or put together again.
std::optional<Scores> read_view(const Node& view, int steps_left) {
  std::optional<Scores> scores = read_scores(view.input(0), steps_left);
  if (!scores) return std::nullopt;
  const Dims& flat = shape_of(scores->product->output());
  const Dims& shape = shape_of(view.output());
  if (flat.size() == 3 && shape == flat) return scores;
  if (scores->heads || shape.size() != 4 || !shape[1].is_known() ||
      flat != Dims{shape[0] * shape[1], shape[2], shape[3]})
    return std::nullopt;
  scores->heads = shape[1].value();
  return scores;
}

std::optional<Scores> read_scores(Wire* wire, int steps_left) {
  const Node* node = wire->producer();
  if (!node || !wire->has_one_use() || steps_left == 0) return std::nullopt;
  if (node->op->is_view()) return read_view(*node, steps_left - 1);
  if (node->is("Cast") && is_16_bit_float(node->input(0)->fact.dtype) && wire->fact.dtype == DType::kFloat32)
    return read_scores(node->input(0), steps_left - 1);
  if (node->is("Add")) return read_sum(*node, steps_left - 1);
  if (node->is("Where")) return read_choice(*node, steps_left - 1);
  return read_product(wire);
}

/// How many heads the first axis of a flat query seems to hold. Any divisor of that axis gives the right
/// result, but the true one lets the Transposes around the attention be absorbed.
int64_t guess_heads(const Wire* query) {
  const Dim features = shape_of(query).back();
  for (const Wire* wire = query; wire;) {
    if (const Node* view = view_producer(wire); view && rank_of(view->input(0)) >= 2) {
      const Dims& source = shape_of(view->input(0));
      const std::optional<Dim> heads =
          source.size() == 4 ? source[1] : exact_quotient(source.back(), features);
      return heads && heads->is_known() ? heads->value() : 1;
    }
    double scale = 1;
    const Node* transpose = produced_by(wire, "Transpose");
    wire = transpose ? transpose->input(0) : unscaled(wire, scale);
  }
  return 1;
}

/// Takes apart the first axis of flat operands and masks.
class HeadSplitter {
 public:
  HeadSplitter(Builder& builder, int64_t heads) : builder_(builder), heads_(heads) {}

  bool accepts(const Wire* wire) const {
    return is_shared(wire) || exact_quotient(shape_of(wire)[0], heads_);
  }

  Wire* operand(Wire* wire) const {
    const Dims& shape = shape_of(wire);
    if (!accepts(wire)) throw NotKnownYet{};
    const int64_t heads = is_shared(wire) ? 1 : heads_;
    return regrouped(builder_, wire, {floor_div(shape[0], heads), heads, shape[1], shape[2]});
  }

  Wire* mask(const Mask& mask) const {
    return mask.is_flat && !is_shared(mask.wire) ? operand(mask.wire) : mask.wire;
  }

 private:
  static bool is_shared(const Wire* wire) { return rank_of(wire) < 3 || shape_of(wire)[0] == 1; }

  Builder& builder_;
  int64_t heads_;
};

int64_t choose_heads(const Scores& scores, Wires flat, Builder& builder) {
  if (scores.heads) return *scores.heads;
  for (const Mask& bias : scores.biases) flat.push_back(bias.wire);
  if (scores.condition) flat.push_back(scores.condition->wire);
  const int64_t heads = guess_heads(flat.front());
  const HeadSplitter splitter(builder, heads);
  return heads > 0 && std::ranges::all_of(flat, [&](const Wire* wire) { return splitter.accepts(wire); })
             ? heads
             : 1;
}

Wire* build_attention(Builder& builder, const Scores& scores, Wire* value,
                      FusedAttention::Undefined undefined) {
  Wires inputs = {scores.product->input(0), scores.product->input(1), value};
  const bool is_flat = rank_of(value) == 3;
  const HeadSplitter splitter(builder, is_flat ? choose_heads(scores, inputs, builder) : 1);
  if (is_flat) {
    for (Wire*& operand : inputs) operand = splitter.operand(operand);
  }
  inputs.resize(FusedAttention::kKeep + 1);
  for (const Mask& mask : scores.biases) {
    Wire*& bias = inputs[FusedAttention::kBias];
    Wire* term = splitter.mask(mask);
    // The masks that were added after a Cast come last, and are the wider.
    bias = bias ? builder.add("Add", {builder.cast(bias, term->fact.dtype), term}) : term;
  }
  for (Wire*& input : inputs) input = input ? builder.cast(input, DType::kFloat32) : nullptr;
  if (scores.condition) {
    Wire* condition = splitter.mask(*scores.condition);
    inputs[FusedAttention::kKeep] = scores.is_inverted ? builder.add("Not", {condition}) : condition;
  }
  FusedAttention::Settings settings{
      .scale = scores.scale, .softcap = scores.softcap, .fill = scores.fill, .undefined = undefined};
  settings.key.axes = {0, 1, 3, 2};
  // Heads broadcast here, which tells more than the rule for sharing them does.
  const Dim heads = broadcast_shapes(Dims{shape_of(inputs[0])[1]}, Dims{shape_of(inputs[1])[1]}).front();
  if (heads.is_known() && heads != 0) settings.heads = heads.value();
  Wire* output = builder.cast(add_attention(builder, settings, inputs), value->fact.dtype);
  const Dims& shape = shape_of(output);
  return is_flat ? regrouped(builder, output, {shape[0] * shape[1], shape[2], shape[3]}) : output;
}

/// The values from the result of a MatMul up to `wire`, along operators that attention has between its two
/// products. Empty if there is no such path.
std::vector<const Wire*> path_from_product(const Wire* wire, int steps_left,
                                           std::unordered_set<const Wire*>& seen) {
  const Node* node = wire ? wire->producer() : nullptr;
  if (!node || steps_left == 0 || !seen.insert(wire).second) return {};
  if (node->is("MatMul")) return {wire};
  const bool is_between = node->op->is_view() || node->is("Add") || node->is("Mul") || node->is("Div") ||
                          node->is("Where") || node->is("Tanh");
  if (!is_between) return {};
  for (const Wire* input : node->inputs()) {
    std::vector<const Wire*> path = path_from_product(input, steps_left - 1, seen);
    if (path.empty()) continue;
    path.push_back(wire);
    return path;
  }
  return {};
}

/// Why read_scores() failed. There is no reason if the Softmax is not one of scores at all.
Decline explain_scores(const Wire* masked) {
  std::unordered_set<const Wire*> seen;
  const std::vector<const Wire*> path = path_from_product(masked, 2 * kMostMaskSteps, seen);
  if (path.empty()) return {};
  for (const Wire* wire : path) {
    if (!wire->has_one_use()) return has_another_reader(*wire);
  }
  return {"its scores are scaled, masked or reshaped in a way that the fused operator does not have"};
}

/// A narrower type would round and overflow between the steps, which a mask of its lowest number shows. So
/// it is left to the provider whether to fuse that.
Proposal fuse_wide_attention(const Node& node, Builder& builder) {
  return is_16_bit_float(node.output()->fact.dtype) ? Proposal{} : fuse_attention(node, builder);
}

const RuleRegistration kRegistration{
    Stage::kAttention, Priority{10}, {{"fuse_attention", {"MatMul"}, fuse_wide_attention}}};

}  // namespace

Proposal fuse_attention(const Node& node, Builder& builder) {
  static const Pattern masked;
  static const Pattern value;
  static const Pattern softmax = op("Softmax", {masked});
  // Exporters write a Softmax in float32 among narrow products in either of these ways.
  static const Pattern inner_cast = op("Cast", {softmax});
  static const Pattern weights = one_of({softmax, inner_cast, op("Cast", {inner_cast})});
  static const Pattern guarded = op("Where", {op("IsNaN", {weights}), 0.0, weights});
  static const Pattern attention = op("MatMul", {one_of({weights, guarded}), value});
  const MatchResult found = match(attention, node);
  if (!found) return found.decline;
  const std::optional<Scores> scores = read_scores((*found)[masked], kMostMaskSteps);
  if (!scores) return explain_scores((*found)[masked]);
  const DType dtype = node.output()->fact.dtype;
  if (dtype != DType::kFloat32 && !is_16_bit_float(dtype)) return is_not_float32(*node.output());
  const auto is_no_narrower = [&](const Wire* wire) {
    return !wire || wire->fact.dtype == dtype || wire->fact.dtype == DType::kFloat32;
  };
  if (scores->product->output()->fact.dtype != dtype || !is_no_narrower((*found)[softmax]) ||
      !is_no_narrower((*found)[inner_cast]))
    return Decline{"it changes its type between the two products"};
  const size_t rank = rank_of(node.output());
  if (rank != 3 && rank != 4) return Decline{format_text("its result has {} axes, and not 3 or 4", rank)};
  for (const Wire* operand :
       {scores->product->input(0), scores->product->input(1), (*found)[value], (*found)[masked]}) {
    if (rank_of(operand) != rank) return Decline{"its queries, keys, values and scores differ in rank"};
  }
  if (normalize_axis(found->node(softmax).as<Softmax>()->axis, rank) != rank - 1)
    return Decline{"its Softmax is not over the last axis"};
  using Undefined = FusedAttention::Undefined;
  return {build_attention(builder, *scores, (*found)[value],
                          (*found)[guarded] ? Undefined::kZeros : Undefined::kNaN)};
}

}  // namespace sardonyx
