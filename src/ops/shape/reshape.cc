// Operators that read or change a tensor's shape, and leave its elements alone.
#include "ops/shape/reshape.h"

#include <algorithm>

#include "ops/core/composite.h"
#include "ops/core/ints_argument.h"
#include "ops/core/registry.h"
#include "ops/shape/movement.h"
#include "ops/shape/reshape_target.h"

namespace sardonyx {

void Reshape::infer(ShapeContext& context) const {
  const Fact& target = context.input(1);
  Dims lengths = shape_argument(context, 1);
  // Lengths that depend on data are fresh symbols already.
  const bool is_opaque = !target.constant && !target.elements && !lengths.empty();
  context.set_shape(
      0, is_opaque ? std::move(lengths) : reshaped_shape(context.input(0).shape, lengths, allow_zero));
}

namespace {

class ReshapeByAttribute final : public CompositeOp {
 public:
  explicit ReshapeByAttribute(AttributeReader& attributes) : shape_(attributes.get<Ints>("shape")) {
    attributes.ignore("consumed_inputs");
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return {builder.reshape(inputs[0], shape_)};
  }

 private:
  Ints shape_;
};

std::shared_ptr<const Op> make_reshape(AttributeReader& attributes) {
  return attributes.opset() < 5 ? make_op<ReshapeByAttribute>(attributes) : make_op<Reshape>(attributes);
}

class Flatten final : public ViewOp {
 public:
  explicit Flatten(AttributeReader& attributes) : axis_(attributes.get<int64_t>("axis", 1)) {}

  void infer(ShapeContext& context) const override {
    if (!context.input(0).shape) context.set_shape(0, unknown_dims(2));
    const std::span<const Dim> shape = context.shape(0);
    const size_t axis = axis_ == std::ssize(shape) ? shape.size() : normalize_axis(axis_, shape.size());
    context.set_shape(0, {product(shape.first(axis)), product(shape.subspan(axis))});
  }

 private:
  int64_t axis_;
};

class Squeeze final : public ViewOp {
 public:
  explicit Squeeze(AttributeReader& attributes) : axes_(attributes, "axes", 1, 13) {}

  void infer(ShapeContext& context) const override {
    const Dims& input = context.shape(0);
    std::optional<Ints> axes = axes_.get(context);
    // As in ONNX Runtime, an empty list is no list, and an axis may be named twice.
    if (axes && axes->empty()) axes.reset();
    if (axes) {
      for (int64_t& axis : *axes) axis = static_cast<int64_t>(normalize_axis(axis, input.size()));
    }
    Dims shape;
    for (int64_t axis = 0; axis < std::ssize(input); ++axis) {
      if (axes ? std::ranges::count(*axes, axis) == 0 : input[axis].value() != 1) {
        shape.push_back(input[axis]);
      } else {
        require(may_equal(input[axis], 1), "cannot squeeze axis {}, whose length is {}", axis, input[axis]);
      }
    }
    context.set_shape(0, std::move(shape));
  }

 private:
  IntsArgument axes_;
};

class Unsqueeze final : public ViewOp {
 public:
  explicit Unsqueeze(AttributeReader& attributes) : axes_(attributes, "axes", 1, 13) {}

  void infer(ShapeContext& context) const override {
    Dims shape = context.shape(0);
    const std::optional<Ints> given = axes_.get(context);
    require(given.has_value(), "the axes are required");
    Ints axes = normalize_axes(*given, shape.size() + given->size());
    std::ranges::sort(axes);
    for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
    context.set_shape(0, std::move(shape));
  }

 private:
  IntsArgument axes_;
};

class Identity final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    context.set_output(0, context.input(0).without_values());
  }
  void compute(KernelContext& context) const override { context.set_output(0, context.input_value(0)); }
  bool is_view() const override { return true; }
};

class ShapeOf final : public Op {
 public:
  explicit ShapeOf(AttributeReader& attributes)
      : start_(attributes.get<int64_t>("start", 0)), end_(attributes.get<int64_t>("end", INT64_MAX)) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kInt64);
    if (!context.input(0).shape) context.set_shape(0, unknown_dims(1));
    const std::span<const Dim> lengths = selected<Dim>(context.shape(0));
    context.set_shape(0, {std::ssize(lengths)});
    context.set_elements(0, Dims(lengths.begin(), lengths.end()));
  }

  void compute(KernelContext& context) const override {
    std::ranges::copy(selected<int64_t>(context.input(0).shape()), context.output().data<int64_t>());
  }

 private:
  template <class Length>
  std::span<const Length> selected(std::span<const Length> shape) const {
    const int64_t rank = std::ssize(shape);
    const auto resolve = [&](int64_t axis) {
      return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    };
    return shape.subspan(resolve(start_), std::max<int64_t>(resolve(end_) - resolve(start_), 0));
  }

  int64_t start_;
  int64_t end_;
};

class Size final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    context.set_output(0, Fact::tensor(DType::kInt64, Dims{}));
    context.set_elements(0, Dims{product(context.shape(0))});
  }

  void compute(KernelContext& context) const override {
    *context.output().data<int64_t>() = context.input(0).size();
  }
};

const OpRegistration kRegistration{
    {"Reshape", make_reshape, {PrecisionRole::kMovement}},
    {"Flatten", make_op<Flatten>, {PrecisionRole::kMovement}},
    {"Squeeze", make_op<Squeeze>, {PrecisionRole::kMovement}},
    {"Unsqueeze", make_op<Unsqueeze>, {PrecisionRole::kMovement}},
    {"Identity", make_op<Identity>, {PrecisionRole::kMovement}},
    {"Shape", make_op<ShapeOf>, {.role = PrecisionRole::kKept, .reads_any_precision = true}},
    {"Size", make_op<Size>, {.role = PrecisionRole::kKept, .reads_any_precision = true}},
};

}  // namespace
}  // namespace sardonyx
