// The operators that come down to BinaryOp, and their older and longer forms.

#include <algorithm>
#include <string>

#include "ops/core/composite.h"
#include "ops/core/registry.h"
#include "ops/elementwise/binary.h"

namespace sardonyx {
namespace {

Wire* append_unit_axes(Builder& builder, Wire* input, size_t count) {
  if (count == 0) return input;
  Ints axes = iota(count);
  for (int64_t& axis : axes) axis -= static_cast<int64_t>(count);
  return builder.add("Unsqueeze", {input, builder.ints(axes)});
}

/// The type in which a formula of several steps is computed, so that its result is rounded only once.
DType formula_type(DType dtype) {
  if (dtype == DType::kUndefined) throw NotKnownYet{};
  return is_float(dtype) && bit_width(dtype) < 32 ? DType::kFloat32 : dtype;
}

/// Before opset 7, the second input could be aligned with any axis of the first.
class AlignedBinary final : public CompositeOp {
 public:
  AlignedBinary(std::string op_type, bool gives_bool, int64_t axis)
      : op_type_(std::move(op_type)), gives_bool_(gives_bool), axis_(axis) {}

  void infer(ShapeContext& context) const override {
    if (gives_bool_) context.set_dtype(0, DType::kBool);
    CompositeOp::infer(context);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const Dims& a = inputs.shape(0);
    const Dims& b = inputs.shape(1);
    if (product(b) == 1) return {builder.add(op_type_, {inputs[0], inputs[1]})};
    const size_t end = normalize_axis(axis_, a.size()) + b.size();
    require(end <= a.size(), "the shape {} does not fit in {} at axis {}", b, a, axis_);
    return {builder.add(op_type_, {inputs[0], append_unit_axes(builder, inputs[1], a.size() - end)})};
  }

 private:
  std::string op_type_;
  bool gives_bool_;
  int64_t axis_;
};

/// Before opset 7, a list of slopes had one for each channel.
class ChannelPRelu final : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const Dims& x = inputs.shape(0);
    const Dims& slope = inputs.shape(1);
    const bool is_per_channel = x.size() > 2 && slope.size() == 1 && may_equal(slope[0], x[1]);
    return {builder.add(
        "PRelu", {inputs[0], append_unit_axes(builder, inputs[1], is_per_channel ? x.size() - 2 : 0)})};
  }
};

/// Sum, Mean, Max or Min of any number of inputs.
class Chain final : public CompositeOp {
 public:
  Chain(std::string_view step, bool averages) : step_(step), averages_(averages) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    if (inputs.size() == 1) return {inputs[0]};
    const DType dtype = step_ == "Add" ? formula_type(inputs.dtype(0)) : inputs.dtype(0);
    Wire* result = builder.cast(inputs[0], dtype);
    for (size_t i = 1; i < inputs.size(); ++i) {
      result =
          builder.add(step_, {result, dtype == inputs.dtype(0) ? inputs[i] : builder.cast(inputs[i], dtype)});
    }
    if (averages_)
      result = builder.add("Div", {result, builder.scalar(dtype, static_cast<double>(inputs.size()))});
    return {builder.cast(result, inputs.dtype(0))};
  }

 private:
  std::string_view step_;
  bool averages_;
};

/// activation(A) * B
class GatedUnit final : public CompositeOp {
 public:
  GatedUnit(std::string_view activation, Attribute attribute)
      : activation_(activation), attribute_(std::move(attribute)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const std::optional<Dims>& a = inputs[0]->fact.shape;
    const std::optional<Dims>& b = inputs[1]->fact.shape;
    if (a && b)
      require(may_equal(*a, *b), "both inputs must have one shape, but they have {} and {}", *a, *b);
    const DType dtype = formula_type(inputs.dtype(0));
    Wire* gate = builder.add(activation_, {builder.cast(inputs[0], dtype)}, {attribute_});
    return {builder.cast(builder.add("Mul", {gate, builder.cast(inputs[1], dtype)}), inputs.dtype(0))};
  }

 private:
  std::string_view activation_;
  Attribute attribute_;
};

std::shared_ptr<const Op> make_binary(AttributeReader& attributes, Opcode function) {
  if (attributes.opset() < 6) attributes.ignore("consumed_inputs");
  if (attributes.opset() >= 7) return share(new BinaryOp(function));
  if (function == Opcode::kPRelu) return share(new ChannelPRelu);
  // Without an axis the last axes are aligned, as in NumPy.
  const std::optional<int64_t> axis = attributes.find<int64_t>("axis");
  if (!attributes.get<bool>("broadcast", false) || !axis) return share(new BinaryOp(function));
  return share(new AlignedBinary(attributes.node().op_type, BinaryOp(function).gives_bool(), *axis));
}

template <Opcode kFunction>
std::shared_ptr<const Op> binary(AttributeReader& attributes) {
  return make_binary(attributes, kFunction);
}

template <Opcode kFunction, bool kAverages = false>
std::shared_ptr<const Op> variadic(AttributeReader& attributes) {
  if (attributes.opset() < 6) attributes.ignore("consumed_inputs");
  if (attributes.node().inputs().size() == 2 && !kAverages) return share(new BinaryOp(kFunction));
  return share(new Chain(kFunction == Opcode::kAdd   ? "Add"
                         : kFunction == Opcode::kMax ? "Max"
                                                     : "Min",
                         kAverages));
}

std::shared_ptr<const Op> make_mod(AttributeReader& attributes) {
  const auto fmod = attributes.get<int64_t>("fmod", 0);
  require(fmod == 0 || fmod == 1, "the attribute 'fmod' is {}, but must be 0 or 1", fmod);
  return share(new BinaryOp(fmod == 1 ? Opcode::kFmod : Opcode::kMod));
}

std::shared_ptr<const Op> make_shift(AttributeReader& attributes) {
  attributes.get<std::string>("direction");  // It has no default.
  return share(new BinaryOp(attributes.choice<Opcode>(
      "direction", {{"LEFT", Opcode::kShiftLeft}, {"RIGHT", Opcode::kShiftRight}})));
}

std::shared_ptr<const Op> make_geglu(AttributeReader& attributes) {
  return share(new GatedUnit("Gelu", {"approximate", attributes.get<std::string>("approximate", "none")}));
}

std::shared_ptr<const Op> make_swiglu(AttributeReader& attributes) {
  return share(new GatedUnit("Swish", {"alpha", attributes.get<float>("alpha", 1)}));
}

const OpRegistration kRegistration{
    {"Add", binary<Opcode::kAdd>, {.role = PrecisionRole::kPlain, .ignores_layout = true}},
    {"And", binary<Opcode::kAnd>, {.role = PrecisionRole::kKept, .ignores_layout = true}},
    {"BitShift", make_shift, {.role = PrecisionRole::kKept, .ignores_layout = true}},
    {"BitwiseAnd", binary<Opcode::kBitwiseAnd>, {.role = PrecisionRole::kKept, .ignores_layout = true}},
    {"BitwiseOr", binary<Opcode::kBitwiseOr>, {.role = PrecisionRole::kKept, .ignores_layout = true}},
    {"BitwiseXor", binary<Opcode::kBitwiseXor>, {.role = PrecisionRole::kKept, .ignores_layout = true}},
    {"Div", binary<Opcode::kDiv>, {.role = PrecisionRole::kPlain, .ignores_layout = true}},
    {"Equal", binary<Opcode::kEqual>, {.role = PrecisionRole::kComparison, .ignores_layout = true}},
    {"GeGLU", make_geglu, {PrecisionRole::kPlain}},
    {"Greater", binary<Opcode::kGreater>, {.role = PrecisionRole::kComparison, .ignores_layout = true}},
    {"GreaterOrEqual",
     binary<Opcode::kGreaterOrEqual>,
     {.role = PrecisionRole::kComparison, .ignores_layout = true}},
    {"Less", binary<Opcode::kLess>, {.role = PrecisionRole::kComparison, .ignores_layout = true}},
    {"LessOrEqual",
     binary<Opcode::kLessOrEqual>,
     {.role = PrecisionRole::kComparison, .ignores_layout = true}},
    {"Max", variadic<Opcode::kMax>, {.role = PrecisionRole::kPlain, .ignores_layout = true}},
    {"Mean", variadic<Opcode::kAdd, true>, {.role = PrecisionRole::kPlain, .ignores_layout = true}},
    {"Min", variadic<Opcode::kMin>, {.role = PrecisionRole::kPlain, .ignores_layout = true}},
    {"Mod", make_mod, {.role = PrecisionRole::kKept, .exact_inputs = InputSet::kAll, .ignores_layout = true}},
    {"Mul", binary<Opcode::kMul>, {.role = PrecisionRole::kPlain, .ignores_layout = true}},
    {"Or", binary<Opcode::kOr>, {.role = PrecisionRole::kKept, .ignores_layout = true}},
    {"PRelu", binary<Opcode::kPRelu>, {.role = PrecisionRole::kPlain, .ignores_layout = true}},
    {"Pow", binary<Opcode::kPow>, {.role = PrecisionRole::kWidening, .ignores_layout = true}},
    {"Sub", binary<Opcode::kSub>, {.role = PrecisionRole::kPlain, .ignores_layout = true}},
    {"Sum", variadic<Opcode::kAdd>, {.role = PrecisionRole::kPlain, .ignores_layout = true}},
    {"SwiGLU", make_swiglu, {PrecisionRole::kPlain}},
    {"Xor", binary<Opcode::kXor>, {.role = PrecisionRole::kKept, .ignores_layout = true}},
};

}  // namespace
}  // namespace sardonyx
