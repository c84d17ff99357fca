// Operators that grow or crop a tensor at its borders.
#include "ops/shape/pad.h"

#include <algorithm>

#include "base/convert.h"
#include "ops/core/composite.h"
#include "ops/core/registry.h"
#include "ops/shape/movement.h"

namespace sardonyx {
namespace {

/// Turns the pads of some axes into those of all `rank` axes.
template <class Amount>
std::vector<Amount> for_every_axis(const std::vector<Amount>& pads, const Ints& axes, size_t rank) {
  require(pads.size() == 2 * axes.size(), "expected {} pads, two for each axis, but got {}", 2 * axes.size(),
          pads.size());
  std::vector<Amount> result(2 * rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    result[axes[i]] = pads[i];
    result[rank + axes[i]] = pads[axes.size() + i];
  }
  return result;
}

Ints padded_axes(const ShapeContext& context) {
  const size_t rank = context.rank(0);
  return context.has_input(3) ? normalize_axes(context.ints(3), rank) : iota(rank);
}

/// Copies the input into the middle of the output, then grows that box to the whole output one axis at a
/// time.
class Padder {
 public:
  /// `value` is used in the constant mode alone.
  Padder(Pad::Mode mode, Tensor value, Tensor& output, ThreadPool& pool)
      : mode_(mode),
        value_(std::move(value)),
        output_(output),
        pool_(pool),
        strides_(strides_of(output.shape())) {}

  void run(const Tensor& input, const Ints& pads) {
    const size_t rank = input.rank();
    Strided source{0, strides_of(input.shape())};
    for (size_t axis = 0; axis < rank; ++axis) {
      const int64_t cropped = std::max<int64_t>(-pads[axis], 0);
      const int64_t kept = input.shape()[axis] - cropped + std::min<int64_t>(pads[rank + axis], 0);
      if (kept <= 0) {
        require(mode_ == Pad::Mode::kConstant, "axis {} has no elements to repeat in its padding", axis);
        fill(output_, value_);
        return;
      }
      box_.push_back(kept);
      source.offset += cropped * source.strides[axis];
      corner_ += std::max<int64_t>(pads[axis], 0) * strides_[axis];
    }
    copy_box(pool_, box_, input, source, output_, {corner_, strides_});
    for (size_t axis = rank; axis-- > 0;) {
      const int64_t before = std::max<int64_t>(pads[axis], 0);
      grow(axis, corner_, -strides_[axis], before);
      grow(axis, corner_ + (box_[axis] - 1) * strides_[axis], strides_[axis], pads[rank + axis]);
      corner_ -= before * strides_[axis];
      box_[axis] = output_.shape()[axis];
    }
  }

 private:
  /// Writes `count` layers beyond the box's layer at `edge`; `outward` is the stride that leads away from it.
  void grow(size_t axis, int64_t edge, int64_t outward, int64_t count) {
    if (count <= 0) return;
    int64_t done = 0;
    // Writes the next layers from those that start `from` layers beyond the edge and go in `direction`.
    const auto write = [&](int64_t layers, int64_t from, int64_t direction) {
      Shape box = box_;
      box[axis] = layers;
      // Going up through memory on both sides lets segments merge.
      const int64_t lowest = outward < 0 ? layers - 1 : 0;
      const Strided target{edge + (done + 1 + lowest) * outward, strides_};
      Strided source{edge + (from + lowest * direction) * outward, strides_};
      source.strides[axis] *= direction;
      const bool is_constant = mode_ == Pad::Mode::kConstant;
      if (is_constant) source = {0, Ints(box.size(), 0)};
      copy_box(pool_, box, is_constant ? value_ : output_, source, output_, target);
      done += layers;
    };
    const int64_t length = box_[axis];
    if (mode_ == Pad::Mode::kConstant || mode_ == Pad::Mode::kEdge || length == 1) return write(count, 0, 0);
    int64_t period = length;
    if (mode_ == Pad::Mode::kReflect) {
      write(std::min(count, length - 1), -1, -1);
      period = 2 * (length - 1);
    }
    while (done < count) {
      const int64_t whole_periods = (length + done) / period * period;
      write(std::min(count - done, whole_periods), done + 1 - whole_periods, 1);
    }
  }

  Pad::Mode mode_;
  Tensor value_;
  Tensor& output_;
  ThreadPool& pool_;
  Ints strides_;
  /// The part of the output that is written so far.
  Shape box_;
  int64_t corner_ = 0;
};

class PadByAttributes final : public CompositeOp {
 public:
  explicit PadByAttributes(AttributeReader& attributes)
      : pads_(attributes.get<Ints>(attributes.opset() < 2 ? "paddings" : "pads")),
        mode_(attributes.get<std::string>("mode", "constant")),
        value_(attributes.get<float>("value", 0)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    if (inputs.dtype(0) == DType::kUndefined) throw NotKnownYet{};
    return {builder.add("Pad", {inputs[0], builder.ints(pads_), builder.scalar(inputs.dtype(0), value_)},
                        {{"mode", mode_}})};
  }

 private:
  Ints pads_;
  std::string mode_;
  float value_;
};

std::shared_ptr<const Op> make_pad(AttributeReader& attributes) {
  return attributes.opset() < 11 ? make_op<PadByAttributes>(attributes) : make_op<Pad>(attributes);
}

class CenterCropPad final : public Op {
 public:
  explicit CenterCropPad(AttributeReader& attributes) : axes_(attributes.find<Ints>("axes")) {}

  void infer(ShapeContext& context) const override {
    Dims shape = context.shape(0);
    const Ints axes = axes_ ? normalize_axes(*axes_, shape.size()) : iota(shape.size());
    const Dims target = shape_argument(context, 1);
    require(target.size() == axes.size(), "there are {} lengths for {} axes", target.size(), axes.size());
    for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = target[i];
    context.set_shape(0, std::move(shape));
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    Tensor& output = context.output();
    const size_t rank = input.rank();
    Ints pads(2 * rank);
    for (size_t axis = 0; axis < rank; ++axis) {
      const int64_t growth = output.shape()[axis] - input.shape()[axis];
      pads[axis] = growth / 2;
      pads[rank + axis] = growth - pads[axis];
    }
    Padder(Pad::Mode::kConstant, zeros(input.dtype(), {}), output, context.pool()).run(input, pads);
  }

 private:
  std::optional<Ints> axes_;
};

const OpRegistration kRegistration{
    {"Pad", make_pad, {PrecisionRole::kMovement}},
    {"CenterCropPad", make_op<CenterCropPad>, {PrecisionRole::kMovement}},
};

}  // namespace

Pad::Pad(AttributeReader& attributes)
    : mode(attributes.choice<Mode>("mode", {{"constant", Mode::kConstant},
                                            {"reflect", Mode::kReflect},
                                            {"edge", Mode::kEdge},
                                            {"wrap", Mode::kWrap}})) {}

Ints Pad::pads(const ShapeContext& context) const {
  return for_every_axis(context.ints(1), padded_axes(context), context.rank(0));
}

void Pad::infer(ShapeContext& context) const {
  Dims shape = context.shape(0);
  const size_t rank = shape.size();
  if (context.has_input(2) && context.input(2).shape && mode == Mode::kConstant) {
    require(may_equal(product(context.shape(2)), 1),
            "the constant value must be a scalar, but its shape is {}", context.shape(2));
  }
  if (context.has_input(3) && !context.input(3).constant) context.set_shape(0, unknown_dims(rank));
  const Ints axes = padded_axes(context);
  if (context.input(1).constant || context.input(1).elements) {
    const Dims amounts = for_every_axis(context.lengths(1), axes, rank);
    for (const Dim& amount : amounts) {
      constexpr int64_t kLimit = int64_t{1} << 56;
      require(!amount.is_known() || (amount.value() > -kLimit && amount.value() < kLimit),
              "the pad {} is out of range", amount);
    }
    for (size_t axis = 0; axis < rank; ++axis)
      shape[axis] = shape[axis] + amounts[axis] + amounts[rank + axis];
  } else {
    for (const int64_t axis : axes) shape[axis] = Dim::unknown();
  }
  context.set_shape(0, std::move(shape));
}

void Pad::compute(KernelContext& context) const {
  const Tensor& input = context.input(0);
  const size_t rank = input.rank();
  const Ints axes = context.has_input(3) ? normalize_axes(to_ints(context.input(3)), rank) : iota(rank);
  Padder(mode, context.has_input(2) ? context.input(2) : zeros(input.dtype(), {}), context.output(),
         context.pool())
      .run(input, for_every_axis(to_ints(context.input(1)), axes, rank));
}

}  // namespace sardonyx
