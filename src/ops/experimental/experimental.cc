// Operators that the standard had as experimental and dropped at opset 10. Files from Caffe2, Core ML and
// early PyTorch use them.
#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

using formula::times;

constexpr int kDroppedAt = 10;

/// These have no schema, so nothing else checks their opset or counts their inputs.
template <class T, size_t kMostInputs, auto... kArgs>
std::shared_ptr<const Op> make_experimental(AttributeReader& attributes) {
  require(attributes.opset() < kDroppedAt, "the operator was dropped at opset {}, and the model has opset {}",
          kDroppedAt, attributes.opset());
  const size_t count = attributes.node().inputs().size();
  require(count <= kMostInputs, "it has {} inputs, but takes at most {}", count, kMostInputs);
  return make_op<T, kArgs...>(attributes);
}

Wire* floats(Wire* input) {
  require(is_float(input->fact.dtype), "the input must hold floats, not {}", input->fact.dtype);
  return input;
}

const Dims& batch_shape(const CompositeOp::Arguments& inputs) {
  const Dims& shape = inputs.shape(0);
  require(shape.size() == 4, "the input must be a batch of images, but its shape is {}", shape);
  return shape;
}

class Scale final : public CompositeOp {
 public:
  explicit Scale(AttributeReader& attributes) : scale_(attributes.get<float>("scale", 1)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return {builder.add("Mul", {floats(inputs[0]), builder.scalar(inputs.dtype(0), scale_)})};
  }

 private:
  float scale_;
};

class Affine final : public CompositeOp {
 public:
  explicit Affine(AttributeReader& attributes)
      : alpha_(attributes.get<float>("alpha", 1)), beta_(attributes.get<float>("beta", 0)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* scaled = times(builder, floats(inputs[0]), alpha_);
    return {builder.add("Add", {scaled, builder.scalar(inputs.dtype(0), beta_)})};
  }

 private:
  float alpha_;
  float beta_;
};

enum class Activation : uint8_t { kTanh, kSoftplus };

/// alpha * activation(beta * x)
class ScaledActivation final : public CompositeOp {
 public:
  ScaledActivation(AttributeReader& attributes, Activation activation)
      : activation_(activation),
        alpha_(attributes.get<float>("alpha")),
        beta_(attributes.get<float>("beta")) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* scaled = times(builder, floats(inputs[0]), beta_);
    return {times(builder, builder.add(activation_ == Activation::kTanh ? "Tanh" : "Softplus", {scaled}),
                  alpha_)};
  }

 private:
  Activation activation_;
  float alpha_;
  float beta_;
};

/// scale * x + bias, with a bias for each channel.
class ImageScaler final : public CompositeOp {
 public:
  explicit ImageScaler(AttributeReader& attributes)
      : scale_(attributes.get<float>("scale", 1)), bias_(attributes.get<std::vector<float>>("bias")) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const Dim channels = batch_shape(inputs)[1];
    require(may_equal(channels, std::ssize(bias_)), "there are {} channels, but {} biases", channels,
            bias_.size());
    Wire* scaled = times(builder, floats(inputs[0]), scale_);
    Wire* bias = builder.constant(Tensor::of({std::ssize(bias_), 1, 1}, bias_));
    return {builder.add("Add", {scaled, builder.cast(bias, inputs.dtype(0))})};
  }

 private:
  float scale_;
  std::vector<float> bias_;
};

/// Cuts off a border of (left, top, right, bottom). A 'scale' of (height, width) overrules the last two.
class Crop final : public CompositeOp {
 public:
  explicit Crop(AttributeReader& attributes)
      : border_(attributes.get<Ints>("border")), size_(attributes.get<Ints>("scale", {})) {
    const auto is_length = [](int64_t value) { return value >= 0 && value <= INT32_MAX / 2; };
    require(border_.size() == 4 && std::ranges::all_of(border_, is_length),
            "the attribute 'border' is {}, but must be four lengths", border_);
    require(size_.empty() || (size_.size() == 2 && std::ranges::all_of(size_, is_length)),
            "the attribute 'scale' is {}, but must be a height and a width", size_);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const Dims shape = batch_shape(inputs);
    Ints starts;
    Ints ends;
    for (const int64_t side : {0, 1}) {
      const int64_t axis = 2 + side;
      const int64_t before = border_[1 - side];
      const int64_t after = border_[3 - side];
      const int64_t needed = before + (size_.empty() ? after : size_[side]);
      require(!shape[axis].is_known() || shape[axis].value() >= needed,
              "the crop needs {} elements of axis {}, but the input's shape is {}", needed, axis, shape);
      const int64_t from_end = after == 0 ? std::numeric_limits<int64_t>::max() : -after;
      starts.push_back(before);
      ends.push_back(size_.empty() ? from_end : needed);
    }
    return {
        builder.add("Slice", {inputs[0], builder.ints(starts), builder.ints(ends), builder.ints({2, 3})})};
  }

 private:
  Ints border_;
  Ints size_;
};

class DynamicSlice final : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return {builder.add("Slice", {inputs[0], inputs[1], inputs[2], inputs.optional(3)})};
  }
};

/// The shape is an attribute, or else the input's shape or values followed by 'extra_shape'.
class ConstantFill final : public CompositeOp {
 public:
  explicit ConstantFill(AttributeReader& attributes)
      : dtype_(attributes.get<DType>("dtype", DType::kFloat32)),
        value_(attributes.get<float>("value", 0)),
        input_is_shape_(attributes.get<bool>("input_as_shape", false)),
        shape_(attributes.get<Ints>("shape", {})),
        extra_shape_(attributes.get<Ints>("extra_shape", {})) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return {builder.add("Expand", {builder.scalar(dtype_, value_), shape(builder, inputs.optional(0))})};
  }

 private:
  Wire* shape(Builder& builder, Wire* input) const {
    if (!input) {
      require(!input_is_shape_ && extra_shape_.empty(), "'input_as_shape' and 'extra_shape' need an input");
      return builder.ints(shape_);
    }
    require(shape_.empty(), "the attribute 'shape' cannot be combined with an input");
    Wire* start = input_is_shape_ ? builder.cast(input, DType::kInt64) : builder.add("Shape", {input});
    return formula::concat(builder, {start, builder.ints(extra_shape_)}, 0);
  }

  DType dtype_;
  float value_;
  bool input_is_shape_;
  Ints shape_;
  Ints extra_shape_;
};

const OpRegistration kRegistration{
    {"Affine", make_experimental<Affine, 1>, {PrecisionRole::kKept}},
    {"ConstantFill", make_experimental<ConstantFill, 1>, {PrecisionRole::kKept}},
    {"Crop", make_experimental<Crop, 1>, {PrecisionRole::kKept}},
    {"DynamicSlice", make_experimental<DynamicSlice, 4>, {PrecisionRole::kKept}},
    {"ImageScaler", make_experimental<ImageScaler, 1>, {PrecisionRole::kKept}},
    {"ParametricSoftplus",
     make_experimental<ScaledActivation, 1, Activation::kSoftplus>,
     {PrecisionRole::kKept}},
    {"Scale", make_experimental<Scale, 1>, {PrecisionRole::kKept}},
    {"ScaledTanh", make_experimental<ScaledActivation, 1, Activation::kTanh>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
