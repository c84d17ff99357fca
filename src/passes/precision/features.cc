#include "passes/precision/features.h"

#include <algorithm>
#include <cmath>

#include "ops/core/registry.h"
#include "passes/core/arguments.h"
#include "passes/precision/roles.h"

namespace sardonyx {
namespace {

using Step = RawFeatures::Step;

// Bytes are exact in 16 bits, so the scale of an image is no reason. Nor is a small shift, unless a large
// factor after it shows that the spread is smaller still.
constexpr float kBeyondBytes = 256;
constexpr float kLeastShift = 4;
constexpr float kLeastStretching = 16;
constexpr float kMostStretching = 1e4;

bool has_magnitude(const Wire* wire, float from, float to) {
  const Tensor* constant = wire->constant();
  return constant && constant->dtype() == DType::kFloat32 &&
         std::ranges::any_of(constant->values<float>(),
                             [&](float value) { return std::abs(value) > from && std::abs(value) < to; });
}

bool is_shift(const Node* node) { return node && (node->is("Add") || node->is("Sub")); }

/// Whether all the weights for one feature are tiny, as when its scale has been folded into them.
bool shrinks_a_feature(const Node& layer) {
  constexpr float kTiny = 0x1p-12F;
  // Weight decay leaves less than this for a feature that is always zero.
  constexpr float kDead = 1e-12F;
  const Tensor* weights = layer.input(1)->constant();
  if (!weights || weights->dtype() != DType::kFloat32 || weights->size() == 0 || weights->rank() == 0)
    return false;
  const bool is_transposed = layer.is("Conv") || attribute_or<int64_t>(layer, "transB", 0) != 0;
  const size_t axis = weights->rank() < 2 ? 0 : is_transposed ? 1 : weights->rank() - 2;
  const size_t width = element_count(Shape(weights->shape().begin() + axis + 1, weights->shape().end()));
  std::vector<float> largest(weights->dim(axis));
  const std::span<const float> values = weights->values<float>();
  for (size_t start = 0; start < values.size(); start += width) {
    float& size = largest[start / width % largest.size()];
    for (const float value : values.subspan(start, width)) size = std::max(size, std::abs(value));
  }
  return std::ranges::any_of(largest, [](float size) { return size > kDead && size < kTiny; });
}

}  // namespace

RawFeatures::RawFeatures(const Graph& graph) {
  for (const Wire* input : graph.inputs()) {
    if (!input->default_value && !input->constant()) raw_.insert(input);
  }
  for (const Node& node : graph.nodes()) {
    const PrecisionRole role = operator_role(node);
    const bool prepares = traits_of(node).features == FeatureRole::kPrepares;
    if (role != PrecisionRole::kPlain && role != PrecisionRole::kMovement && !prepares) continue;
    bool reads_raw = false;
    bool reads_others = false;
    for (const Wire* wire : node.inputs()) {
      // Indices and conditions are not the data.
      const bool is_data =
          wire && node.output() && (prepares || wire->fact.dtype == node.output()->fact.dtype);
      if (!is_data || wire->constant()) continue;
      if (contains(wire)) {
        reads_raw = true;
      } else {
        reads_others = true;
      }
    }
    if (reads_raw && (!reads_others || node.is("Concat")))
      raw_.insert(node.outputs().begin(), node.outputs().end());
  }
  raw_.erase(nullptr);
}

Step RawFeatures::step_of(const Node& node) const {
  const bool rescales = traits_of(node).features == FeatureRole::kRescales;
  if (rescales && node.domain == kMlDomain) return Step::kAdjusts;
  const PrecisionRole role = precision_role(node);
  if (role == PrecisionRole::kLayer && contains(node.input(0))) {
    const bool is_product = node.is("MatMul") || node.is("Gemm") || node.is("Conv");
    const bool adjusts = is_product ? shrinks_a_feature(node) : rescales;
    return adjusts ? Step::kAdjusts : Step::kNone;
  }
  if (role != PrecisionRole::kPlain || !contains(node.output())) return Step::kNone;
  if (is_shift(&node)) return step_of_shift(node);
  return node.is("Mul") || (node.is("Div") && contains(node.input(0))) ? step_of_scale(node) : Step::kNone;
}

Step RawFeatures::step_of_shift(const Node& node) const {
  const Wire* other = node.input(contains(node.input(0)) ? 1 : 0);
  const bool is_difference = node.is("Sub") && contains(other);
  const bool is_statistic =
      is_difference && other->producer() && other->producer()->op_type.starts_with("Reduce");
  if (is_statistic || has_magnitude(other, kBeyondBytes, HUGE_VALF)) return Step::kCentres;
  return is_difference || has_magnitude(other, kLeastShift, HUGE_VALF) ? Step::kAdjusts : Step::kNone;
}

Step RawFeatures::step_of_scale(const Node& node) const {
  const size_t side = contains(node.input(0)) ? 0 : 1;
  const Wire* other = node.input(1 - side);
  if (!other->constant()) return node.is("Div") ? Step::kAdjusts : Step::kNone;
  const auto stretches = [&](float factor) {
    return node.is("Mul") ? has_magnitude(other, factor, HUGE_VALF) : has_magnitude(other, 0, 1 / factor);
  };
  const bool shrinks = node.is("Mul") ? has_magnitude(other, 0, 1 / kBeyondBytes)
                                      : has_magnitude(other, kBeyondBytes, HUGE_VALF);
  const Node* earlier = node.input(side)->producer();
  if (is_shift(earlier) && step_of(*earlier) == Step::kCentres && !stretches(kMostStretching))
    return Step::kStandardises;
  return shrinks || (is_shift(earlier) && stretches(kLeastStretching)) ? Step::kAdjusts : Step::kNone;
}

}  // namespace sardonyx
