#include "passes/precision/constants.h"

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "passes/precision/roles.h"

namespace sardonyx {
namespace {

constexpr float kNearTheEnd = 1e38F;

float largest_finite(DType target) { return target == DType::kFloat16 ? 0x1.FFCp15F : 0x1.FEp127F; }

/// Whether a value is so far among the subnormal numbers that little or nothing is left of it.
bool vanishes(float value, DType target) {
  constexpr double kMostError = 0.01;
  return std::abs(to_double(scalar_tensor(target, value)) - value) > kMostError * std::abs(value);
}

/// Which of a constant's elements must not vanish.
enum class Needed { kNone, kLargest, kAll };

Needed needed_of(const Node& node, size_t input) {
  if (node.is("Div") && input == 1) return Needed::kAll;
  const bool is_bias = precision_role(node) == PrecisionRole::kLayer && input >= 2;
  // Among many weights a few are always next to nothing, and are not missed.
  return is_bias ? Needed::kNone : Needed::kLargest;
}

ConstantFit worse_of(ConstantFit a, ConstantFit b) {
  if (a == ConstantFit::kIsLost || b == ConstantFit::kFits) return a;
  return b;
}

class Judge {
 public:
  Judge(const Node& node, DType target, bool feeds_softmax, Masks masks)
      : target_(target),
        may_mask_(!node.is("Div") && (precision_role(node) != PrecisionRole::kLayer || is_attention(node))),
        feeds_softmax_(feeds_softmax || is_attention(node)),
        keeps_masks_(masks == Masks::kKeep && !node.is("Clip") && !node.is("Max") && !node.is("Min")) {}

  ConstantFit fit(std::span<const float> values, Needed needed) const {
    const float limit = largest_finite(target_);
    ConstantFit fit = ConstantFit::kFits;
    float largest = 0;
    float smallest = limit;
    for (const float value : values) {
      const float size = std::abs(value);
      if (size <= limit) {
        if (size > largest) largest = size;
        if (size < smallest && size > 0) smallest = size;
      } else if (std::isfinite(value)) {
        if (!stands_for_infinity(value)) return ConstantFit::kIsLost;
        fit = ConstantFit::kSaturates;
      }
    }
    // Even a mask that fits leaves too few bits for the scores that it is added to.
    constexpr float kLeastMask = 1000;
    if (keeps_masks_ &&
        (fit == ConstantFit::kSaturates || (may_mask_ && feeds_softmax_ && largest >= kLeastMask)))
      return ConstantFit::kIsLost;
    const bool is_lost =
        needed != Needed::kNone && vanishes(needed == Needed::kAll ? smallest : largest, target_);
    return is_lost ? ConstantFit::kIsLost : fit;
  }

 private:
  static bool is_attention(const Node& node) { return node.is("Attention") || node.is("FusedAttention"); }

  bool stands_for_infinity(float value) const {
    constexpr float kMildestMask = -1e9F;
    return may_mask_ && (std::abs(value) >= kNearTheEnd || (feeds_softmax_ && value <= kMildestMask));
  }

  DType target_;
  bool may_mask_;
  bool feeds_softmax_;
  bool keeps_masks_;
};

}  // namespace

ConstantFit fit_of_constants(const Node& node, DType target, bool feeds_softmax, Masks masks) {
  const Judge judge(node, target, feeds_softmax, masks);
  if (node.is("ConstantOfShape")) {
    const Tensor value = fill_value(node);
    return judge.fit(value.values<float>(), Needed::kAll);
  }
  ConstantFit worst = ConstantFit::kFits;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (is_lowered_input(node, i) && node.input(i)->constant())
      worst = worse_of(worst, judge.fit(node.input(i)->constant()->values<float>(), needed_of(node, i)));
  }
  if (!node.is("Clip") && !node.is("Pad")) return worst;
  // Before opset 11 these have their operands as attributes.
  for (const Attribute& attribute : node.attributes) {
    if (const float* value = std::get_if<float>(&attribute.content))
      worst = worse_of(worst, judge.fit({value, 1}, Needed::kAll));
  }
  return worst;
}

Tensor saturated(const Tensor& tensor, DType target) {
  const float limit = largest_finite(target);
  const auto overflows = [limit](float value) { return std::abs(value) > limit && std::isfinite(value); };
  if (std::ranges::none_of(tensor.values<float>(), overflows)) return converted(tensor, target);
  constexpr float kMostSummedMasks = 4;
  Tensor clamped = tensor.clone();
  for (float& value : clamped.values<float>()) {
    if (overflows(value))
      value = std::copysign(std::abs(value) < kNearTheEnd ? limit / kMostSummedMasks : limit, value);
  }
  return converted(clamped, target);
}

Tensor fill_value(const Node& node) {
  const Attribute* value = find_attribute(node.attributes, "value");
  return value ? std::get<Tensor>(value->content) : Tensor::of<float>({1}, {0.0F});
}

}  // namespace sardonyx
