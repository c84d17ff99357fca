#include <algorithm>

#include "base/convert.h"
#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/microsoft/attributes.h"

// ONNX Runtime's own forms of operators that the standard has.
namespace sardonyx {
namespace {

using namespace formula;

/// An operator that the standard has adopted unchanged, or extended to more types.
class Adopted final : public CompositeOp {
 public:
  explicit Adopted(AttributeReader& attributes)
      : op_type_(attributes.node().op_type),
        attributes_(pass_on(attributes, {"align_corners", "axis", "mode", "padding_mode", "upper"})) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wires operands(inputs.size());
    for (size_t i = 0; i < operands.size(); ++i) operands[i] = inputs.optional(i);
    return {builder.add(op_type_, operands, attributes_)};
  }

 private:
  std::string op_type_;
  Attributes attributes_;
};

class Range final : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const override {
    // The step of 1 needs a type.
    if (inputs.dtype(0) == DType::kUndefined) throw NotKnownYet{};
    Wire* step = inputs.optional(2) ? inputs[2] : builder.scalar(inputs.dtype(0), 1);
    return {builder.add("Range", {inputs[0], inputs[1], step})};
  }
};

class GatherNd final : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return {builder.add("GatherND", {inputs[0], builder.cast(inputs[1], DType::kInt64)})};
  }
};

class ExpandDims final : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return {
        builder.add("Unsqueeze", {inputs[0], builder.reshape(builder.cast(inputs[1], DType::kInt64), {1})})};
  }
};

class Unique final : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const Wires results = builder.add_many("Unique", {inputs[0]}, {{"sorted", 0}}, 4);
    return {results[0], results[2], results[3]};
  }
};

class Pad final : public CompositeOp {
 public:
  explicit Pad(AttributeReader& attributes) : attributes_(pass_on(attributes, {"mode"})) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return {
        builder.add("Pad", {inputs[0], builder.reshape(inputs[1], {-1}), inputs.optional(2)}, attributes_)};
  }

 private:
  Attributes attributes_;
};

class MatMulInteger16 final : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return {builder.add("MatMul",
                        {builder.cast(inputs[0], DType::kInt32), builder.cast(inputs[1], DType::kInt32)})};
  }
};

class ConvTransposeWithDynamicPads final : public CompositeOp {
 public:
  explicit ConvTransposeWithDynamicPads(AttributeReader& attributes)
      : attributes_(pass_on(
            attributes, {"auto_pad", "dilations", "group", "kernel_shape", "output_padding", "strides"})) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    if (!inputs[2]->constant()) throw NotKnownYet{};
    Attributes attributes = attributes_;
    attributes.emplace_back("pads", to_ints(*inputs[2]->constant()));
    return {builder.add("ConvTranspose", {inputs[0], inputs[1], inputs.optional(3)}, std::move(attributes))};
  }

 private:
  Attributes attributes_;
};

/// PyTorch's unfold: windows along an axis, whose elements lie along a new last axis.
class UnfoldTensor final : public CompositeOp {
 public:
  explicit UnfoldTensor(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("dim", -1)),
        size_(attributes.get<int64_t>("size")),
        step_(attributes.get<int64_t>("step", 1)) {
    require(size_ > 0 && step_ > 0, "the size {} and the step {} must be positive", size_, step_);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const Dims& shape = inputs.shape(0);
    const auto axis = static_cast<int64_t>(normalize_axis(axis_, shape.size()));
    require(!shape[axis].is_known() || shape[axis].value() >= size_,
            "a window of {} does not fit a length of {}", size_, shape[axis]);
    Wire* end = builder.add("Sub", {length(builder, inputs[0], axis), builder.ints({size_ - 1})});
    Wire* starts = builder.add("Range", {builder.ints({0}), end, builder.ints({step_})});
    Wire* places =
        builder.add("Add", {unsqueeze(builder, starts, {1}), positions(builder, builder.ints({size_}))});
    Ints perm = iota(shape.size() + 1);
    std::rotate(perm.begin() + axis + 1, perm.begin() + axis + 2, perm.end());
    return {builder.transpose(builder.add("Gather", {inputs[0], places}, {{"axis", axis}}), perm)};
  }

 private:
  int64_t axis_;
  int64_t size_;
  int64_t step_;
};

const OpRegistration kRegistration{
    {"ConvTransposeWithDynamicPads",
     make_op<ConvTransposeWithDynamicPads>,
     {PrecisionRole::kPrecise},
     kMicrosoftDomain},
    {"DequantizeLinear", make_op<Adopted>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"ExpandDims", make_op<ExpandDims>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"GatherND", make_op<GatherNd>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"GridSample", make_op<Adopted>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"MatMulInteger16", make_op<MatMulInteger16>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"Pad", make_op<Pad>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QuantizeLinear", make_op<Adopted>, {PrecisionRole::kKept}, kMicrosoftDomain},
    {"Range", make_op<Range>, {PrecisionRole::kKept}, kMicrosoftDomain},
    {"Trilu", make_op<Adopted>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"UnfoldTensor", make_op<UnfoldTensor>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"Unique", make_op<Unique>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx
