#include "ops/shape/slice.h"

#include <algorithm>

#include "base/convert.h"
#include "graph/assumptions.h"
#include "ops/core/composite.h"
#include "ops/core/registry.h"
#include "ops/shape/movement.h"

namespace sardonyx {
namespace {

// Longer than any axis, yet safe to add and subtract.
constexpr int64_t kBeyondAnyAxis = int64_t{1} << 57;

/// A bound counted from the start of the axis. It may still lie outside it, on either side.
Dim from_start(const Dim& bound, const Dim& length) {
  if (!bound.is_known()) {
    if (bound == length || bound.is_nonnegative()) return bound;
    const Dim one_if_negative = min(max(0 - bound, 0), 1);
    return bound + one_if_negative * length;
  }
  // The standard's way to say "as far as it goes" for an axis of unknown length is an extreme integer.
  const int64_t reach = bound.value() < 0 ? -std::max(bound.value(), -kBeyondAnyAxis) : bound.value();
  if (reach >= kBeyondAnyAxis || (reach >= INT32_MAX && assume_nonnegative(reach - 1 - length)))
    return bound.value() < 0 ? -1 : length;
  return bound.value() < 0 ? bound + length : bound;
}

/// The axes and steps, with their defaults filled in.
struct Directions {
  Ints axes;
  Ints steps;
};

Directions directions(const Tensor* axes, const Tensor* steps, size_t count, size_t rank) {
  Directions result{normalize_axes(axes ? to_ints(*axes) : iota(count), rank),
                    steps ? to_ints(*steps) : Ints(count, 1)};
  require(result.axes.size() == count && result.steps.size() == count,
          "there are {} starts, but {} axes and {} steps", count, result.axes.size(), result.steps.size());
  return result;
}

Strided locate(const Shape& shape, const Ints& starts, const Ints& ends, const Tensor* given_axes,
               const Tensor* given_steps) {
  const auto [axes, steps] = directions(given_axes, given_steps, starts.size(), shape.size());
  Strided source{0, strides_of(shape)};
  for (size_t i = 0; i < axes.size(); ++i) {
    const SliceRange range = slice_range(starts[i], ends[i], steps[i], shape[axes[i]]);
    int64_t& stride = source.strides[axes[i]];
    source.offset += range.first.value() * stride;
    // A step that is never taken may be large enough to overflow.
    if (range.count != 1) stride *= steps[i];
  }
  return source;
}

class SliceByAttributes final : public CompositeOp {
 public:
  explicit SliceByAttributes(AttributeReader& attributes)
      : starts_(attributes.get<Ints>("starts")),
        ends_(attributes.get<Ints>("ends")),
        axes_(attributes.get<Ints>("axes", iota(starts_.size()))) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return {builder.add("Slice", {inputs[0], builder.ints(starts_), builder.ints(ends_), builder.ints(axes_),
                                  builder.ints(Ints(starts_.size(), 1))})};
  }

 private:
  Ints starts_;
  Ints ends_;
  Ints axes_;
};

std::shared_ptr<const Op> make_slice(AttributeReader& attributes) {
  return attributes.opset() < 10 ? make_op<SliceByAttributes>(attributes) : make_op<Slice>(attributes);
}

const OpRegistration kRegistration{{"Slice", make_slice, {PrecisionRole::kMovement}}};

}  // namespace

SliceRange slice_range(const Dim& start, const Dim& end, int64_t step, const Dim& length) {
  require(step != 0, "a step must not be 0");
  step = std::clamp(step, -kBeyondAnyAxis, kBeyondAnyAxis);
  const Dim from = from_start(start, length);
  // As in ONNX Runtime, these two ends also mean "as far as it goes" backwards.
  const bool runs_to_start = step < 0 && (end == INT32_MAX || end == INT64_MAX);
  const Dim to = runs_to_start ? -1 : from_start(end, length);
  Dim first;
  Dim distance;
  if (step > 0) {
    first = max(from, 0);
    distance = min(to, length) - first;
  } else {
    first = from == length || from == length - 1 ? length - 1 : min(max(from, 0), length - 1);
    distance = first - max(to, -1);
  }
  // A length is never negative, even when its polynomial does not show it.
  if (distance != length) distance = max(distance, 0);
  return {first, ceil_div(distance, Dim(std::abs(step)))};
}

void Slice::infer(ShapeContext& context) const {
  Dims shape = context.shape(0);
  const auto is_open = [&](size_t index) {
    return context.has_input(index) && !context.input(index).constant;
  };
  if (is_open(3) || !context.input(1).is_sized() || !context.input(2).is_sized()) {
    context.set_shape(0, unknown_dims(shape.size()));
    return;
  }
  const Dims starts = context.lengths(1);
  const Dims ends = context.lengths(2);
  require(starts.size() == ends.size(), "there are {} starts, but {} ends", starts.size(), ends.size());
  const auto given = [&](size_t index) {
    return context.has_input(index) && !is_open(index) ? &context.constant(index) : nullptr;
  };
  const auto [axes, steps] = directions(given(3), given(4), starts.size(), shape.size());
  // The fresh symbols of lengths() are never negative, so they cannot stand for bounds that depend on data.
  const auto is_opaque = [&](size_t index) { return is_open(index) && !context.input(index).elements; };
  const bool depends_on_data = is_opaque(1) || is_opaque(2) || is_open(4);
  for (size_t i = 0; i < axes.size(); ++i) {
    Dim& length = shape[axes[i]];
    length = depends_on_data ? Dim::unknown() : slice_range(starts[i], ends[i], steps[i], length).count;
  }
  context.set_shape(0, std::move(shape));
  follow_elements(*this, context, context.shape(0));
}

Strided Slice::source(const ShapeContext& context) {
  const auto given = [&](size_t index) {
    return context.has_input(index) ? &context.constant(index) : nullptr;
  };
  return locate(to_shape(context.shape(0)), context.ints(1), context.ints(2), given(3), given(4));
}

void Slice::compute(KernelContext& context) const {
  const Tensor& input = context.input(0);
  Tensor& output = context.output();
  const Strided source = locate(input.shape(), to_ints(context.input(1)), to_ints(context.input(2)),
                                context.optional_input(3), context.optional_input(4));
  copy_box(context.pool(), output.shape(), input, source, output, {0, strides_of(output.shape())});
}

}  // namespace sardonyx
