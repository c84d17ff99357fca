// Operators that reorder or repeat all the elements of a tensor.
#include "ops/shape/transpose.h"

#include <algorithm>

#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/shape/movement.h"

namespace sardonyx {

Ints to_channels_last(size_t rank) {
  Ints perm = iota(rank);
  if (rank > 2) std::rotate(perm.begin() + 1, perm.begin() + 2, perm.end());
  return perm;
}

Ints to_channels_first(size_t rank) { return inverse_permutation(to_channels_last(rank)); }

Ints Transpose::perm(size_t rank) const {
  if (perm_) {
    require(perm_->size() == rank, "perm {} does not suit an input of rank {}", *perm_, rank);
    return normalize_axes(*perm_, rank);
  }
  Ints reversed = iota(rank);
  std::ranges::reverse(reversed);
  return reversed;
}

void Transpose::infer(ShapeContext& context) const {
  if (perm_ && !context.input(0).shape) context.set_shape(0, unknown_dims(perm_->size()));
  const Dims& shape = context.shape(0);
  context.set_shape(0, permuted(shape, perm(shape.size())));
  follow_elements(*this, context, shape);
}

void Transpose::compute(KernelContext& context) const {
  const Tensor& input = context.input(0);
  Tensor& output = context.output();
  copy_box(context.pool(), output.shape(), input,
           {0, permuted(strides_of(input.shape()), perm(input.rank()))}, output,
           {0, strides_of(output.shape())});
}

namespace {

/// DepthToSpace and its inverse, which pair a deep tensor [N, C * b * b, H, W] with a wide one [N, C, H * b,
/// W * b].
class BlockShuffle final : public Op {
 public:
  enum class Target { kSpace, kDepth };

  BlockShuffle(AttributeReader& attributes, Target target)
      : target_(target),
        block_(attributes.get<int64_t>("blocksize")),
        channel_is_outer_(attributes.choice<bool>("mode", {{"DCR", false}, {"CRD", true}})) {
    require(block_ > 0 && block_ < (int64_t{1} << 28), "blocksize {} is out of range", block_);
  }

  void infer(ShapeContext& context) const override {
    const Dims x = context.shape_of_rank(0, 4);
    const int64_t area = block_ * block_;
    if (target_ == Target::kSpace) {
      context.set_shape(0, {x[0], divided(x[1], area, "channel count"), x[2] * block_, x[3] * block_});
    } else {
      context.set_shape(0,
                        {x[0], x[1] * area, divided(x[2], block_, "height"), divided(x[3], block_, "width")});
    }
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    Tensor& output = context.output();
    const bool spreads = target_ == Target::kSpace;
    const Shape& deep = spreads ? input.shape() : output.shape();
    const int64_t area = block_ * block_;
    const int64_t channels = deep[1] / area;
    const int64_t width = deep[3];
    const int64_t plane = deep[2] * width;
    const int64_t channel_step = channel_is_outer_ ? area * plane : plane;
    const int64_t cell_step = channel_is_outer_ ? plane : channels * plane;
    Strided source{0, {deep[1] * plane, channel_step, width, block_ * cell_step, cell_step, 1}};
    Strided target{0, {deep[1] * plane, area * plane, area * width, block_ * width, 1, block_}};
    if (!spreads) std::swap(source, target);
    copy_box(context.pool(), {deep[0], channels, deep[2], block_, block_, width}, input, source, output,
             target);
  }

 private:
  static Dim divided(const Dim& length, int64_t divisor, std::string_view what) {
    const Dim quotient = floor_div(length, divisor);
    require(may_equal(quotient * divisor, length), "the {} {} is not a multiple of {}", what, length,
            divisor);
    return quotient;
  }

  Target target_;
  int64_t block_;
  bool channel_is_outer_;
};

class Expand final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    // ONNX Runtime reads the target flat, whatever its rank.
    const Dims shape = broadcast_shapes(context.shape(0), context.lengths(1));
    context.set_shape(0, shape);
    follow_elements(*this, context, shape);
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    Tensor& output = context.output();
    // The output can be sized without the target's values, and then the shape rule has not seen them.
    const Ints target = to_ints(context.input(1));
    for (size_t back = 1; back <= target.size(); ++back) {
      const int64_t length = target[target.size() - back];
      require(length == 1 || length == output.shape()[output.rank() - back],
              "the shapes {} and {} cannot be broadcast together", input.shape(), target);
    }
    copy_box(context.pool(), output.shape(), input, {0, broadcast_strides(input.shape(), output.shape())},
             output, {0, strides_of(output.shape())});
  }
};

class Tile final : public Op {
 public:
  explicit Tile(AttributeReader& attributes) {
    if (attributes.opset() < 6) fail(ErrorCode::kNotImplemented, "Tile is supported from opset 6");
  }

  void infer(ShapeContext& context) const override {
    const Dims repeats = shape_argument(context, 1);
    Dims shape = context.shape_of_rank(0, repeats.size());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      require(!repeats[axis].is_known() || repeats[axis].value() >= 0, "the repeats {} must not be negative",
              repeats);
      shape[axis] = shape[axis] * repeats[axis];
    }
    context.set_shape(0, shape);
    follow_elements(*this, context, shape);
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    Tensor& output = context.output();
    // Each axis becomes two: its repeats, along which the input is broadcast, and its own length.
    Shape box(2 * input.rank());
    Shape once(box.size(), 1);
    for (size_t axis = 0; axis < input.rank(); ++axis) {
      box[2 * axis] = output.shape()[axis] / input.shape()[axis];
      box[2 * axis + 1] = once[2 * axis + 1] = input.shape()[axis];
    }
    copy_box(context.pool(), box, input, {0, broadcast_strides(once, box)}, output, {0, strides_of(box)});
  }
};

class ReverseSequence final : public Op {
 public:
  explicit ReverseSequence(AttributeReader& attributes)
      : batch_axis_(attributes.get<int64_t>("batch_axis", 1)),
        time_axis_(attributes.get<int64_t>("time_axis", 0)) {
    require((batch_axis_ == 0 && time_axis_ == 1) || (batch_axis_ == 1 && time_axis_ == 0),
            "batch_axis and time_axis must be 0 and 1 in either order, but are {} and {}", batch_axis_,
            time_axis_);
  }

  void infer(ShapeContext& context) const override {
    const Dims& shape = context.shape(0);
    require(shape.size() >= 2, "the input needs a batch axis and a time axis");
    const Dim count = context.shape_of_rank(1, 1)[0];
    require(may_equal(count, shape[batch_axis_]), "there are {} sequence lengths for a batch of {}", count,
            shape[batch_axis_]);
    context.set_shape(0, shape);
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    Tensor& output = context.output();
    const Ints lengths = to_ints(context.input(1));
    const Ints strides = strides_of(input.shape());
    const int64_t steps = input.dim(time_axis_);
    const int64_t step = strides[time_axis_];
    for (const int64_t length : lengths)
      require(length >= 0 && length <= steps, "the sequence length {} is outside [0, {}]", length, steps);
    const auto reverse = [&](int64_t begin, int64_t end) {
      for (int64_t sample = begin; sample < end; ++sample) {
        const int64_t length = lengths[sample];
        const int64_t start = sample * strides[batch_axis_];
        const int64_t tail = start + length * step;
        if (length > 0)
          copy_plane(plane_of_rows(length, strides[1], input, {tail - step, -step}, output, {start, step}));
        if (length < steps)
          copy_plane(plane_of_rows(steps - length, strides[1], input, {tail, step}, output, {tail, step}));
      }
    };
    context.pool().for_ranges(std::ssize(lengths), steps * cost_of_run(strides[1] * unit_of(input).bytes),
                              reverse);
  }

 private:
  int64_t batch_axis_;
  int64_t time_axis_;
};

const OpRegistration kRegistration{
    {"Transpose", make_op<Transpose>, {PrecisionRole::kMovement}},
    {"DepthToSpace", make_op<BlockShuffle, BlockShuffle::Target::kSpace>, {PrecisionRole::kMovement}},
    {"SpaceToDepth", make_op<BlockShuffle, BlockShuffle::Target::kDepth>, {PrecisionRole::kMovement}},
    {"Expand", make_op<Expand>, {PrecisionRole::kMovement}},
    {"Tile", make_op<Tile>, {PrecisionRole::kMovement}},
    {"ReverseSequence", make_op<ReverseSequence>, {PrecisionRole::kMovement}},
};

}  // namespace
}  // namespace sardonyx
