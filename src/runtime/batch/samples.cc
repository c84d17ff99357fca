// Shapes do most of the proof: only the first axis of each operand and result may differ between the whole
// and a part. What is left is to know that the operator does not work along that axis.

#include "runtime/batch/samples.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "ops/attention/fused_attention.h"
#include "ops/core/registry.h"
#include "ops/fused/channels_last.h"
#include "ops/fused/fused.h"
#include "ops/fused/integer_product.h"
#include "ops/image/resize.h"
#include "ops/index/gather.h"
#include "ops/linear/matmul.h"
#include "ops/nn/conv.h"
#include "ops/nn/normalization.h"
#include "ops/nn/pool.h"
#include "ops/quantize/matmul_nbits.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/softmax.h"
#include "ops/shape/pad.h"
#include "ops/shape/slice.h"

namespace sardonyx {
namespace {

template <class... Kinds>
bool is_one_of(const Op& op) {
  return (... || (dynamic_cast<const Kinds*>(&op) != nullptr));
}

bool is_named(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return node.is(name); });
}

/// The operator that does a node's main work, without its epilogue and its layout.
const Op& main_op_of(const Node& node) {
  const auto* fused = node.as<Fused>();
  const Op& op = fused ? *fused->terms.front().op : *node.op;
  const auto* wrapper = dynamic_cast<const ChannelsLast*>(&op);
  return wrapper ? *wrapper->inner : op;
}

/// Whether the input only states the result's shape.
bool is_target_shape(const Node& node, size_t input) {
  constexpr size_t kSizesOfResize = 3;
  if (is_one_of<Resize>(main_op_of(node))) return input == kSizesOfResize;
  return input > 0 && (node.op->is_view() || node.is("Expand"));
}

bool repeats(const Tensor& whole, const Tensor& part) {
  if (whole.bytes() == part.bytes() && whole.size() == part.size()) return true;
  if (whole.dtype() == DType::kString) return false;
  for (size_t offset = 0; offset < whole.byte_size(); offset += part.byte_size()) {
    if (std::memcmp(whole.bytes() + offset, part.bytes(), part.byte_size()) != 0) return false;
  }
  return true;
}

/// What follows from shapes alone is worked out anew for a part, and may then be something else.
bool has_same_elements(const Fact& whole, const Fact& part) {
  return whole.constant && part.constant ? repeats(*whole.constant, *part.constant)
                                         : !whole.constant && !part.constant;
}

std::vector<const Fact*> inputs_of(const ScheduledNode& node, std::span<const Fact* const> facts) {
  std::vector<const Fact*> inputs;
  for (const Slot slot : node.inputs) inputs.push_back(slot == kNoSlot ? nullptr : facts[slot]);
  return inputs;
}

bool copies_first_axis(const Resize& resize, const Node& node, std::span<const Fact* const> inputs) {
  const ShapeContext context(inputs, {});
  if (!node.as<ChannelsLast>()) return resize.sampling(context).front().is_unchanged;
  return resize.sampling({ChannelsLast::InnerInputs(context).facts(), {}}).front().is_unchanged;
}

bool has_batch_first(const FusedAttention::Settings& settings) {
  return std::ranges::all_of(
      std::array{&settings.query.axes, &settings.key.axes, &settings.value.axes, &settings.output_axes},
      [](const Ints* axes) { return axes->front() == 0; });
}

}  // namespace

bool BatchFacts::is_sliced(Slot slot) const {
  const Fact& whole = *whole_[slot];
  const Fact& part = *part_[slot];
  if (!whole.is_sized() || !part.is_sized() || part.shape->empty() || part.size() == 0 ||
      whole.dtype == DType::kString)
    return false;
  Dims joined = *part.shape;
  joined.front() = joined.front() * parts_;
  return joined == *whole.shape && has_same_elements(whole, part);
}

bool BatchFacts::is_shared(Slot slot) const {
  const Fact& whole = *whole_[slot];
  const Fact& part = *part_[slot];
  return whole.is_sized() && part.is_sized() && whole.shape == part.shape && has_same_elements(whole, part);
}

bool BatchFacts::keeps_samples_apart(const ScheduledNode& node) const {
  const auto is_computed_in_slices = [&](Slot slot) {
    return slot == kNoSlot || (is_sliced(slot) && !whole_[slot]->constant);
  };
  if (node.outputs.empty() || node.outputs[0] == kNoSlot || !node.subprograms.empty() ||
      !std::ranges::all_of(node.outputs, is_computed_in_slices))
    return false;
  const Op& op = main_op_of(*node.node);
  // Broadcasting would lay the first axis of an operand of lower rank along another axis of the result.
  const bool may_change_rank =
      op.is_view() || is_one_of<Reduce, Gather>(op) || is_named(*node.node, {"ArgMax", "ArgMin"});
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Slot slot = node.inputs[i];
    if (slot == kNoSlot || is_shared(slot)) continue;
    if (is_target_shape(*node.node, i) && whole_[slot]->constant && part_[slot]->constant) continue;
    if (!is_sliced(slot)) return false;
    if (!may_change_rank && whole_[slot]->shape->size() != whole_[node.outputs[0]]->shape->size())
      return false;
  }
  try {
    return is_uncut_along_batch(node, op);
  } catch (const NotKnownYet&) {
    return false;
  }
}

bool BatchFacts::is_uncut_along_batch(const ScheduledNode& scheduled, const Op& op) const {
  const Node& node = *scheduled.node;
  if (op.is_view() || traits_of(node).ignores_layout ||
      is_one_of<Conv, ConvTranspose, GroupNorm, Lrn, MatMul, IntegerProduct, MatMulNBits, Reduce>(op) ||
      is_named(node, {"FusedElementwise", "BandedConv", "GatedConv", "LookUp", "Transpose", "Expand",
                      "ArgMax", "ArgMin", "DepthToSpace", "SpaceToDepth"}))
    return true;
  // The positions of maxima count through the whole batch.
  if (is_one_of<Pool>(op)) return !node.output(1);
  if (const auto* attention = node.as<FusedAttention>()) return has_batch_first(attention->settings);
  if (scheduled.inputs.empty() || scheduled.inputs[0] == kNoSlot) return false;

  const Dims& input = *whole_[scheduled.inputs[0]]->shape;
  const auto is_first = [&](int64_t axis) { return normalize_axis(axis, input.size()) == 0; };
  if (const auto* gather = node.as<Gather>())
    return !is_first(gather->axis) || is_shared(scheduled.inputs[0]);
  if (input.empty() || input.front() != whole_[scheduled.outputs[0]]->shape->front()) return false;
  if (is_named(node, {"Concat", "Split"})) return true;
  if (const auto* softmax = node.as<Softmax>()) return !is_first(softmax->axis);
  if (const auto* norm = node.as<LayerNorm>()) return !is_first(norm->axis);

  const auto is_setting = [&](Slot slot) { return slot == kNoSlot || !is_sliced(slot); };
  if (!std::all_of(scheduled.inputs.begin() + 1, scheduled.inputs.end(), is_setting)) return false;
  const std::vector<const Fact*> inputs = inputs_of(scheduled, whole_);
  if (node.as<Slice>()) return Slice::source({inputs, {}}).strides.front() > 0;
  if (const auto* pad = node.as<Pad>()) return pad->pads({inputs, {}}).front() == 0;
  if (const auto* resize = dynamic_cast<const Resize*>(&op))
    return copies_first_axis(*resize, node, inputs) &&
           copies_first_axis(*resize, node, inputs_of(scheduled, part_));
  return is_named(node, {"QuantizeLinear", "DequantizeLinear"});
}

}  // namespace sardonyx
