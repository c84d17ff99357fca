// Shapes do most of the proof: only one axis of each operand and result may differ between the whole and a
// part. What is left is to know that the operator does not work along that axis.

#include "runtime/batch/samples.h"

#include <algorithm>
#include <utility>

#include "ops/attention/cached_attention.h"
#include "ops/attention/fused_attention.h"
#include "ops/core/inference.h"
#include "ops/core/registry.h"
#include "ops/fused/channels_last.h"
#include "ops/fused/fused.h"
#include "ops/fused/integer_product.h"
#include "ops/image/resize.h"
#include "ops/index/gather.h"
#include "ops/linear/matmul.h"
#include "ops/nn/conv.h"
#include "ops/nn/lp_norm.h"
#include "ops/nn/normalization.h"
#include "ops/nn/pool.h"
#include "ops/quantize/gather_block_quantized.h"
#include "ops/quantize/matmul_nbits.h"
#include "ops/recurrent/recurrent.h"
#include "ops/reduce/cumulative.h"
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

/// The operator that does a node's main work, without its epilogue and its layout.
const Op& main_op_of(const Node& node) {
  const auto* fused = node.as<Fused>();
  const Op& op = fused ? *fused->terms.front().op : *node.op;
  const auto* wrapper = dynamic_cast<const ChannelsLast*>(&op);
  return wrapper ? *wrapper->inner : op;
}

/// A node whose results all have a batch axis. An operand that has one too is called cut.
class NodeInBatch {
 public:
  NodeInBatch(const BatchFacts& facts, const ScheduledNode& scheduled, Slot result)
      : facts_(facts),
        scheduled_(scheduled),
        node_(*scheduled.node),
        op_(main_op_of(node_)),
        result_(*facts.whole(result).shape),
        axis_(facts.batch_axis(result).value_or(0)) {
    for (size_t input = 0; input < scheduled.inputs.size(); ++input) {
      if (scheduled.inputs[input] == kNoSlot || facts.is_target_shape(scheduled, input)) continue;
      if (const auto axis = facts.batch_axis(scheduled.inputs[input])) cuts_.push_back({input, *axis});
    }
    // The operands of an epilogue are broadcast.
    if (const auto* fused = node_.as<Fused>()) {
      is_epilogue_aligned_ = are_cuts_aligned();
      std::erase_if(cuts_, [&](Cut cut) { return cut.input >= fused->terms.front().arguments.size(); });
    }
  }

  bool keeps_samples_apart() const {
    return is_epilogue_aligned_ && (is_elementwise() || moves_within_samples() || picks_within_samples() ||
                                    works_along_other_axes() || is_layer_of_samples());
  }

 private:
  struct Cut {
    size_t input;
    size_t axis;
  };

  bool is_named(std::initializer_list<std::string_view> names) const {
    return std::ranges::any_of(names, [&](std::string_view name) { return node_.is(name); });
  }
  const Dims& shape(size_t input) const { return *facts_.whole(scheduled_.inputs[input]).shape; }
  template <class Test>
  bool all_cuts(const Test& test) const {
    return std::ranges::all_of(cuts_, test);
  }
  /// Whether it is the only operand that is cut.
  bool cuts_only(size_t input) const { return cuts_.size() == 1 && cuts_.front().input == input; }
  /// Whether broadcasting lays each operand's batch axis along the result's.
  bool are_cuts_aligned() const {
    return all_cuts([&](Cut cut) { return shape(cut.input).size() - cut.axis == result_.size() - axis_; });
  }
  /// Whether each operand's batch axis is the result's, in place and in length.
  bool are_cuts_kept() const {
    return all_cuts([&](Cut cut) { return cut.axis == axis_ && shape(cut.input)[axis_] == result_[axis_]; });
  }
  size_t axis_attribute(int64_t fallback) const {
    const Attribute* axis = find_attribute(node_.attributes, "axis");
    return normalize_axis(axis ? std::get<int64_t>(axis->content) : fallback, result_.size());
  }
  std::vector<const Fact*> inputs(const Fact& (BatchFacts::*fact_of)(Slot) const = &BatchFacts::whole) const {
    std::vector<const Fact*> facts;
    for (const Slot slot : scheduled_.inputs)
      facts.push_back(slot == kNoSlot ? nullptr : &(facts_.*fact_of)(slot));
    return facts;
  }

  bool is_elementwise() const {
    if (is_named({"QuantizeLinear", "DequantizeLinear"})) return cuts_only(0);
    return (traits_of(node_).ignores_layout ||
            is_named({"FusedElementwise", "LookUp", "IsNaN", "IsInf", "Identity"})) &&
           are_cuts_aligned();
  }

  bool moves_within_samples() const {
    if (is_named({"Expand", "ConstantOfShape"})) return are_cuts_aligned();
    if (is_named({"Concat"})) return are_cuts_kept();
    if (is_named({"Tile"}) && cuts_.empty()) return shape(0)[axis_] == 1;
    if (!cuts_only(0)) return false;
    const size_t axis = cuts_.front().axis;
    if (op_.is_view())
      return product(std::span(shape(0)).first(axis)) == product(std::span(result_).first(axis_));
    if (is_named({"Transpose"})) return true;
    if (!are_cuts_kept()) return false;
    if (is_named({"Split", "Tile"})) return true;
    if (is_named({"Trilu"})) return axis + 2 < result_.size();
    if (node_.as<Slice>()) return product(shape(0)) == 0 || Slice::source({inputs(), {}}).strides[axis] > 0;
    const auto* pad = node_.as<Pad>();
    return pad && pad->pads({inputs(), {}})[axis] == 0;
  }

  bool picks_within_samples() const {
    if (const auto* gather = node_.as<Gather>())
      return cuts_only(1) || (cuts_only(0) && cuts_[0].axis != normalize_axis(gather->axis, shape(0).size()));
    if (node_.as<GatherBlockQuantized>()) return cuts_only(GatherBlockQuantized::kIndices);
    if (is_named({"OneHot"})) return cuts_only(0);
    if (is_named({"GatherElements"}))
      return are_cuts_kept() && (axis_attribute(0) == axis_ ? cuts_only(1) : cuts_.size() == 2);
    const auto* gather = node_.as<GatherND>();
    if (!gather) return false;
    if (std::cmp_less(axis_, gather->batch_axes)) return cuts_.size() == 2 && are_cuts_kept();
    return cuts_only(1) && cuts_[0].axis + 1 < shape(1).size();
  }

  /// The order of a sum is independent of the batch size if the batch comes first, or the sum runs along
  /// rows.
  bool sums_within_samples(int64_t summed_axis) const {
    const size_t axis = normalize_axis(summed_axis, result_.size());
    return are_cuts_kept() && axis > axis_ && (axis_ == 0 || axis + 1 == result_.size());
  }

  bool works_along_other_axes() const {
    if (const auto* norm = node_.as<LayerNorm>())
      return are_cuts_aligned() && normalize_axis(norm->axis, result_.size()) > axis_;
    if (!cuts_only(0)) return false;
    // Had they reduced the batch axis, their results would have none.
    if (is_named({"ArgMax", "ArgMin"})) return true;
    if (is_one_of<Reduce>(op_)) return cuts_.front().axis == 0;
    if (is_named({"TopK"})) return axis_attribute(-1) != axis_;
    if (const auto* softmax = node_.as<Softmax>()) return sums_within_samples(softmax->axis);
    if (const auto* norm = node_.as<LpNorm>()) return sums_within_samples(norm->axis);
    return node_.as<Cumulative>() && sums_within_samples(ShapeContext(inputs(), {}).ints(1).at(0));
  }

  bool is_layer_of_samples() const {
    if (cuts_.empty()) return false;
    if (const auto* attention = node_.as<FusedAttention>())
      return attends_within_samples(attention->settings);
    if (const auto* cached = node_.as<CachedAttention>()) {
      return attends_within_samples(cached->attention.settings) &&
             all_cuts([](Cut cut) { return cut.input <= CachedAttention::kPastValue; });
    }
    if (const auto* recurrent = node_.as<Recurrent>()) return recurs_within_samples(*recurrent);
    const auto* integer = dynamic_cast<const IntegerProduct*>(&op_);
    if (is_one_of<MatMul, MatMulNBits>(op_) || (integer && !integer->conv()) || is_named({"MatMulInteger"}))
      return multiplies_within_samples();

    // The rest take the batch on the first axis.
    if (axis_ != 0 || !are_cuts_kept()) return false;
    if (is_named({"BandedConv", "GatedConv"})) return are_cuts_aligned();
    if (is_named({"GridSample"})) return cuts_.size() == 2;
    if (is_named({"RotaryEmbedding"}))
      return !node_.input(3) || all_cuts([](Cut cut) { return cut.input == 0 || cut.input == 3; });
    if (!cuts_only(0)) return false;
    // The positions of maxima count through the whole batch.
    if (is_one_of<Pool>(op_)) return !node_.output(1);
    if (const auto* resize = dynamic_cast<const Resize*>(&op_))
      return copies_first_axis(*resize, inputs()) && copies_first_axis(*resize, inputs(&BatchFacts::part));
    return integer || is_one_of<Conv, ConvTranspose, GroupNorm, Lrn>(op_) ||
           is_named({"ConvInteger", "DepthToSpace", "SpaceToDepth"});
  }

  bool multiplies_within_samples() const {
    // A vector has no axis in the result, which would shift the others.
    if (shape(0).size() < 2 || shape(1).size() < 2) return shape(0).size() >= 2 && cuts_only(0);
    if (!is_one_of<MatMul>(op_) && !cuts_only(0)) return false;
    return are_cuts_aligned() &&
           all_cuts([&](Cut cut) { return shape(cut.input).size() - cut.axis > (cut.input == 0 ? 1 : 2); });
  }

  bool attends_within_samples(const FusedAttention::Settings& settings) const {
    const auto is_on_samples = [&](Cut cut) {
      const auto is_first_of = [&](const Ints& axes) { return std::cmp_equal(axes[0], cut.axis); };
      switch (cut.input) {
        case FusedAttention::kQuery: return is_first_of(settings.query.axes);
        case FusedAttention::kKey: return is_first_of(settings.key.axes);
        case FusedAttention::kValue: return is_first_of(settings.value.axes);
        case FusedAttention::kBias:
        case FusedAttention::kKeep: return cut.axis == 0 && shape(cut.input).size() == result_.size();
        default: return cut.axis == 0;
      }
    };
    return std::cmp_equal(settings.output_axes[0], axis_) && all_cuts(is_on_samples);
  }

  bool recurs_within_samples(const Recurrent& recurrent) const {
    return cuts_.front().input == Recurrent::kX && all_cuts([&](Cut cut) {
             if (cut.input == Recurrent::kLengths) return true;
             const bool is_state =
                 cut.input == Recurrent::kInitialHidden || cut.input == Recurrent::kInitialCell;
             return (is_state || cut.input == Recurrent::kX) && cut.axis == (recurrent.batch_first ? 0 : 1);
           });
  }

  bool copies_first_axis(const Resize& resize, std::span<const Fact* const> facts) const {
    const ShapeContext context(facts, {});
    if (!node_.as<ChannelsLast>()) return resize.sampling(context).front().is_unchanged;
    return resize.sampling({ChannelsLast::InnerInputs(context).facts(), {}}).front().is_unchanged;
  }

  const BatchFacts& facts_;
  const ScheduledNode& scheduled_;
  const Node& node_;
  const Op& op_;
  /// The shape of the first result for the whole batch, and its batch axis.
  const Dims& result_;
  size_t axis_;
  /// Of the main operator, in order.
  std::vector<Cut> cuts_;
  bool is_epilogue_aligned_ = true;
};

}  // namespace

std::optional<size_t> BatchFacts::batch_axis(Slot slot) const {
  if (!whole(slot).is_sized() || !part(slot).is_sized() || whole(slot).dtype == DType::kString)
    return std::nullopt;
  const Dims& all = *whole(slot).shape;
  const size_t axis = std::ranges::mismatch(all, *part(slot).shape).in1 - all.begin();
  if (axis == all.size() || all[axis].value() % whole_samples_ != 0) return std::nullopt;
  Dims expected = all;
  expected[axis] = all[axis].value() / whole_samples_ * part_samples_;
  return expected == *part(slot).shape ? std::optional(axis) : std::nullopt;
}

int64_t BatchFacts::length_of_sample(Slot slot) const {
  return whole(slot).shape->at(batch_axis(slot).value_or(SIZE_MAX)).value() / whole_samples_;
}

bool BatchFacts::has_same_shape(Slot slot) const {
  return whole(slot).is_sized() && part(slot).is_sized() && whole(slot).shape == part(slot).shape;
}

bool BatchFacts::is_target_shape(const ScheduledNode& scheduled, size_t input) const {
  constexpr size_t kSizesOfResize = 3;
  const Node& node = *scheduled.node;
  if (!whole(scheduled.inputs[input]).constant || !part(scheduled.inputs[input]).constant) return false;
  if (is_one_of<Resize>(main_op_of(node))) return input == kSizesOfResize;
  if (node.as<Slice>()) {
    // Bounds that take everything, as x[:batch] does.
    const Slot data = scheduled.inputs[0];
    const Slot result = scheduled.outputs[0];
    return (input == 1 || input == 2) && result != kNoSlot && whole(data).shape == whole(result).shape &&
           part(data).shape == part(result).shape;
  }
  return node.is("ConstantOfShape") ||
         (input > 0 && (node.op->is_view() || node.is("Expand") || node.is("Tile")));
}

bool BatchFacts::keeps_samples_apart(const ScheduledNode& node) const {
  const auto is_present = [](Slot slot) { return slot != kNoSlot; };
  const auto result = std::ranges::find_if(node.outputs, is_present);
  if (result == node.outputs.end() || !is_pure(*node.node) || node.node->is_sealed ||
      !std::ranges::all_of(node.outputs, [&](Slot slot) { return slot == kNoSlot || batch_axis(slot); }))
    return false;
  try {
    return NodeInBatch(*this, node, *result).keeps_samples_apart();
  } catch (const NotKnownYet&) {
    return false;
  }
}

}  // namespace sardonyx
