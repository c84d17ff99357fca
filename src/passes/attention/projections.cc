// Rules that compute attention's Q, K and V with one matrix product, whose parts it then reads in place.

#include <algorithm>

#include "base/copy.h"
#include "ops/attention/attention_builder.h"
#include "ops/core/formula.h"
#include "passes/attention/layout_trace.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/core/views.h"

namespace sardonyx {
namespace {

using Settings = FusedAttention::Settings;

/// Reshapes `input` to [..., heads, features], with the two leading lengths that the Reshape `model` gives.
Wire* reshape_like(const Node& model, Builder& builder, Wire* input, const Dim& heads, const Dim& features) {
  Wire* leading = formula::slice(builder, model.input(1), 0, 0, 2);
  Wire* target = formula::concat(builder, {leading, builder.ints({heads.value(), features.value()})}, 0);
  return builder.add("Reshape", {input, target}, model.attributes);
}

/// Exporters leave the number of heads as the -1 of a Reshape, which stays unknown if the other lengths are
/// taken from different inputs. The weights of the product after the attention then say what it has to be.
Wires count_attention_heads(const Node& node, Builder& builder) {
  const Node* merge = produced_by(node.input(0), "Reshape");
  const Node* attention = merge ? produced_by(sole_source(node.input(0)), "FusedAttention") : nullptr;
  if (!attention || merge->input(0) != attention->output() || rank_of(node.input(1)) != 2) return {};
  const Settings& settings = attention->as<FusedAttention>()->settings;
  const Dim& unknown = shape_of(attention->output())[settings.output_axes[1]];
  const Dim& features = shape_of(attention->output())[settings.output_axes[3]];
  const std::optional<Dim> heads = exact_quotient(shape_of(node.input(1))[0], features);
  if (unknown.is_known() || !heads || !heads->is_known() || *heads == 0 ||
      shape_of(node.input(0)).back() != unknown * features)
    return {};

  Wires inputs = attention->inputs();
  for (size_t operand = 0; operand < kLayouts.size(); ++operand) {
    const Node* split = produced_by(inputs[operand], "Reshape");
    const Dims& shape = shape_of(inputs[operand]);
    if (!split || shape[2] != unknown) return {};
    inputs[operand] = reshape_like(*split, builder, split->input(0), *heads, shape[3]);
  }
  Wire* merged =
      builder.add("Reshape", {add_attention(builder, settings, inputs), merge->input(1)}, merge->attributes);
  return {builder.add("MatMul", {merged, node.input(1)})};
}

/// An operand that is input @ weights + bias, seen as [..., head, feature], and read by nothing else.
struct Projection {
  size_t operand;
  Wire* input;
  Wire* weights;
  Wire* bias;
  Dims shape;
};

std::optional<Projection> find_projection(const Node& attention, size_t operand) {
  const FusedAttention::Layout& layout = attention.as<FusedAttention>()->settings.*kLayouts[operand];
  Wire* wire = sole_source(attention.input(operand));
  if (!wire || layout.head_count || layout.axes[1] != 2 || layout.axes[3] != 3) return std::nullopt;
  const Dims& shape = shape_of(attention.input(operand));
  const Dim columns = shape[2] * shape[3];
  Wire* bias = nullptr;
  if (const Node* add = produced_by(wire, "Add")) {
    const size_t side = add->input(0)->constant() ? 1 : 0;
    bias = add->input(1 - side);
    wire = add->input(side);
    if (!bias->constant() || shape_of(bias) != Dims{columns} || !wire->has_one_use()) return std::nullopt;
  }
  const Node* product = produced_by(wire, "MatMul");
  // Weights that several layers share would be copied for each.
  if (!product || !product->input(1)->constant() || !product->input(1)->has_one_use() ||
      product->input(1)->is_read_elsewhere)
    return std::nullopt;
  if (rank_of(product->input(1)) != 2 || shape_of(product->input(1))[1] != columns) return std::nullopt;
  return Projection{.operand = operand,
                    .input = product->input(0),
                    .weights = product->input(1),
                    .bias = bias,
                    .shape = shape};
}

bool can_merge(const Projection& a, const Projection& b) {
  return a.input == b.input && a.shape[0] == b.shape[0] && a.shape[1] == b.shape[1] &&
         a.shape[3] == b.shape[3];
}

Proposal merge_projections(const Node& node, Builder& builder, const std::vector<Projection>& parts) {
  Settings settings = node.as<FusedAttention>()->settings;
  const DType dtype = node.output()->fact.dtype;
  Wires weights;
  Wires biases;
  int64_t heads = 0;
  for (const Projection& part : parts) {
    weights.push_back(part.weights);
    biases.push_back(part.bias ? part.bias
                               : builder.constant(zeros(dtype, {part.weights->constant()->dim(1)})));
    FusedAttention::Layout& layout = settings.*kLayouts[part.operand];
    layout.first_head = heads;
    layout.head_count = part.shape[2].value();
    heads += *layout.head_count;
  }
  Wire* packed = builder.add("MatMul", {parts[0].input, formula::concat(builder, weights, 1)});
  if (std::ranges::any_of(parts, &Projection::bias))
    packed = builder.add("Add", {packed, formula::concat(builder, biases, 0)});
  Dims shape = parts[0].shape;
  shape[2] = heads;
  if (can_regroup(shape_of(packed), shape)) {
    packed = regrouped(builder, packed, shape);
  } else {
    const Node* split = produced_by(node.input(parts[0].operand), "Reshape");
    if (!split || view_producer(split->input(0)))
      return Decline{"the lengths of the merged product could not be worked out on loading"};
    packed = reshape_like(*split, builder, packed, heads, shape[3]);
  }
  Wires inputs = node.inputs();
  for (const Projection& part : parts) inputs[part.operand] = packed;
  return {add_attention(builder, settings, inputs)};
}

/// Computes with one product those of Q, K and V that are projections of one input.
Proposal merge_attention_projections(const Node& node, Builder& builder) {
  std::vector<Projection> projections;
  for (size_t operand = 0; operand < kLayouts.size(); ++operand) {
    if (std::optional<Projection> found = find_projection(node, operand)) projections.push_back(*found);
  }
  for (const Projection& first : projections) {
    std::vector<Projection> parts = projections;
    std::erase_if(parts, [&](const Projection& other) { return !can_merge(first, other); });
    if (parts.size() > 1) return merge_projections(node, builder, parts);
  }
  return {};
}

const RuleRegistration kRegistration{
    Stage::kAttention,
    Priority{20},
    {
        {"count_attention_heads", {"MatMul"}, count_attention_heads},
        {"merge_attention_projections", {"FusedAttention"}, merge_attention_projections},
    }};

}  // namespace
}  // namespace sardonyx
