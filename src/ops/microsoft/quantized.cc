#include <utility>

#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/fused/channels_last.h"
#include "ops/linear/gemm.h"
#include "ops/linear/quantized_formulas.h"
#include "ops/microsoft/attributes.h"
#include "ops/recurrent/integer_lstm.h"

// ONNX Runtime's operators on 8-bit codes, as formulas over the standard's.
namespace sardonyx {
namespace {

using namespace formula;

/// An operator that dequantises its operands, applies one of the standard's, and quantises the result.
class OnCodes : public CompositeOp {
 protected:
  /// Inputs `first` and on are codes, a scale and optionally a zero point.
  static Wire* decode(Builder& builder, const Arguments& inputs, size_t first) {
    check_bytes(inputs[first], format_text("input {}", first));
    return builder.add("DequantizeLinear", {inputs[first], single(builder, inputs[first + 1]),
                                            single(builder, inputs.optional(first + 2))});
  }

  /// Inputs `scale` and on are a scale and optionally a zero point. The codes have the type of `like`.
  static Wires encode(Builder& builder, Wire* value, const Arguments& inputs, size_t scale, size_t like = 0) {
    Wire* zero = inputs.optional(scale + 1);
    check_bytes(zero, format_text("input {}", scale + 1));
    return {builder.add("QuantizeLinear",
                        {value, single(builder, inputs[scale]),
                         zero ? single(builder, zero) : builder.scalar(inputs.dtype(like), 0)})};
  }

 private:
  static Wire* single(Builder& builder, Wire* parameter) {
    if (!parameter) return nullptr;
    const std::optional<Dims>& shape = parameter->fact.shape;
    if (shape)
      require(may_equal(product(*shape), 1), "a scale or zero point must be a single value, not {}", *shape);
    return shape && shape->empty() ? parameter : builder.reshape(parameter, {});
  }
};

/// The standard's operator is named as the node's is after "QLinear".
std::string standard_name(const AttributeReader& attributes) {
  return attributes.node().op_type.substr(std::string_view("QLinear").size());
}

class QLinearBinary final : public OnCodes {
 public:
  explicit QLinearBinary(AttributeReader& attributes) : op_type_(standard_name(attributes)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return encode(builder, builder.add(op_type_, {decode(builder, inputs, 0), decode(builder, inputs, 3)}),
                  inputs, 6);
  }

 private:
  std::string op_type_;
};

class QLinearUnary final : public OnCodes {
 public:
  explicit QLinearUnary(AttributeReader& attributes)
      : op_type_(standard_name(attributes)),
        is_channels_last_(op_type_.ends_with("Pool") && attributes.get<bool>("channels_last", false)),
        attributes_(pass_on(attributes, {"alpha", "auto_pad", "ceil_mode", "count_include_pad",
                                         "kernel_shape", "pads", "strides"})) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* value = decode(builder, inputs, 0);
    if (is_channels_last_) value = builder.transpose(value, to_channels_first(inputs.shape(0).size()));
    value = encode(builder, builder.add(op_type_, {value}, attributes_), inputs, 3).front();
    return {is_channels_last_ ? builder.transpose(value, to_channels_last(inputs.shape(0).size())) : value};
  }

 private:
  std::string op_type_;
  bool is_channels_last_;
  Attributes attributes_;
};

/// ONNX Runtime writes this when it saves a quantised model that it has optimised.
class NhwcMaxPool final : public CompositeOp {
 public:
  explicit NhwcMaxPool(AttributeReader& attributes)
      : attributes_(
            pass_on(attributes, {"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"})) {
    // It orders the indices of MaxPool, which this does not give.
    attributes.ignore("storage_order");
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const size_t rank = inputs.shape(0).size();
    require(rank >= 3, "the input must have a batch, positions and channels, but its shape is {}",
            inputs.shape(0));
    Wire* pooled =
        builder.add("MaxPool", {builder.transpose(inputs[0], to_channels_first(rank))}, attributes_);
    return {builder.transpose(pooled, to_channels_last(rank))};
  }

 private:
  Attributes attributes_;
};

class QLinearSoftmax final : public OnCodes {
 public:
  explicit QLinearSoftmax(AttributeReader& attributes)
      : flattens_(attributes.get<int64_t>("opset") < 13), axis_(attributes.get<int64_t>("axis", -1)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* value = decode(builder, inputs, 0);
    if (!flattens_) return encode(builder, builder.add("Softmax", {value}, {{"axis", axis_}}), inputs, 3);
    Wire* rows = builder.add("Softmax", {builder.add("Flatten", {value}, {{"axis", axis_}})});
    return encode(builder, builder.add("Reshape", {rows, builder.add("Shape", {inputs[0]})}), inputs, 3);
  }

 private:
  bool flattens_;
  int64_t axis_;
};

class QLinearConcat final : public OnCodes {
 public:
  explicit QLinearConcat(AttributeReader& attributes) : axis_(attributes.get<int64_t>("axis")) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, context.dtype(1));
    CompositeOp::infer(context);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    require(inputs.size() >= 5 && inputs.size() % 3 == 2,
            "it takes two inputs and then three for each part, but has {}", inputs.size());
    Wires parts;
    for (size_t first = 2; first < inputs.size(); first += 3) parts.push_back(decode(builder, inputs, first));
    return encode(builder, concat(builder, parts, axis_), inputs, 0, 2);
  }

 private:
  int64_t axis_;
};

class QLinearWhere final : public OnCodes {
 public:
  void infer(ShapeContext& context) const override {
    context.set_dtype(0, context.dtype(1));
    CompositeOp::infer(context);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* chosen = builder.add("Where", {inputs[0], decode(builder, inputs, 1), decode(builder, inputs, 4)});
    return encode(builder, chosen, inputs, 7, 1);
  }
};

class QGemm final : public CompositeOp {
 public:
  explicit QGemm(AttributeReader& attributes)
      : alpha_(attributes.get<float>("alpha", 1)),
        transposes_a_(attributes.get<bool>("transA", false)),
        transposes_b_(attributes.get<bool>("transB", false)) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, context.has_input(kYZero) ? context.dtype(kYZero) : DType::kFloat32);
    CompositeOp::infer(context);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const auto matrix = [&](Input index, bool transposes) {
      Wire* input = index == kA ? vector_as_row(builder, inputs[kA]) : inputs[index];
      require(shape_of(input).size() == 2, "{} must be a matrix, but its shape is {}",
              index == kA ? "A" : "B", shape_of(input));
      return transposes ? builder.transpose(input, {1, 0}) : input;
    };
    Wire* sums = builder.add("MatMulInteger", {matrix(kA, transposes_a_), matrix(kB, transposes_b_),
                                               inputs.optional(kAZero), inputs.optional(kBZero)});
    sums = plus(builder, sums, inputs.optional(kBias));
    Wire* a_scale = times(builder, builder.reshape(inputs[kAScale], {}), alpha_);
    if (!inputs.optional(kYScale) && !inputs.optional(kYZero))
      return {scaled_sums(builder, sums, a_scale, inputs[kBScale])};
    return {requantized(builder, sums, builder.add("Mul", {a_scale, inputs[kBScale]}), inputs[kYScale],
                        inputs[kYZero])};
  }

 private:
  enum Input : uint8_t { kA, kAScale, kAZero, kB, kBScale, kBZero, kBias, kYScale, kYZero };

  float alpha_;
  bool transposes_a_;
  bool transposes_b_;
};

class MatMulIntegerToFloat final : public CompositeOp {
 public:
  void infer(ShapeContext& context) const override {
    context.set_dtype(0, context.dtype(kAScale));
    CompositeOp::infer(context);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* sums = builder.add("MatMulInteger",
                             {inputs[kA], inputs[kB], inputs.optional(kAZero), inputs.optional(kBZero)});
    Wire* result = scaled_sums(builder, sums, inputs[kAScale], inputs[kBScale]);
    return {plus(builder, builder.cast(result, inputs.dtype(kAScale)), inputs.optional(kBias))};
  }

 private:
  enum Input : uint8_t { kA, kB, kAScale, kBScale, kAZero, kBZero, kBias };
};

class DynamicQuantizeMatMul final : public CompositeOp {
 public:
  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const Wires a = builder.add_many("DynamicQuantizeLinear", {inputs[kA]}, {}, 3);
    Wire* sums = builder.add("MatMulInteger", {a[0], inputs[kB], a[2], inputs.optional(kBZero)});
    return {plus(builder, scaled_sums(builder, sums, a[1], inputs[kBScale]), inputs.optional(kBias))};
  }

 private:
  enum Input : uint8_t { kA, kB, kBScale, kBZero, kBias };
};

/// Weights that an IntegerLstm cannot take are turned into floats.
class DynamicQuantizeLstm final : public CompositeOp {
 public:
  explicit DynamicQuantizeLstm(AttributeReader& attributes)
      : attributes_(pass_on(attributes, {"activation_alpha", "activation_beta", "activations", "clip",
                                         "direction", "hidden_size", "input_forget"})),
        integer_lstm_(make_op<IntegerLstm>(attributes)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wires plain(IntegerLstm::kInputCount);
    for (size_t i = 0; i < plain.size(); ++i) plain[i] = i == Recurrent::kX ? inputs[i] : inputs.optional(i);
    for (const size_t weights : {1, 2}) check_bytes(inputs[weights], format_text("input {}", weights));
    if (static_cast<const IntegerLstm&>(*integer_lstm_).takes(plain))
      return builder.add_op("IntegerLSTM", integer_lstm_, plain, inputs.output_count());

    plain.resize(kLstmInputs);
    // Both weights are [direction, input, gate], with parameters for each direction or for each gate too.
    for (const size_t weights : {1, 2}) {
      const auto parameter = [&](size_t offset) {
        Wire* given = inputs[kLstmInputs + 2 * (weights - 1) + offset];
        return builder.reshape(builder.cast(given, DType::kFloat32), {0, 1, -1});
      };
      Wire* centred = builder.add("Sub", {builder.cast(inputs[weights], DType::kFloat32), parameter(1)});
      plain[weights] = builder.transpose(builder.add("Mul", {centred, parameter(0)}), {0, 2, 1});
    }
    return builder.add_many("LSTM", plain, attributes_, inputs.output_count());
  }

 private:
  static constexpr size_t kLstmInputs = IntegerLstm::kWeightScales;

  Attributes attributes_;
  std::shared_ptr<const Op> integer_lstm_;
};

const OpRegistration kRegistration{
    {"DynamicQuantizeLSTM", make_op<DynamicQuantizeLstm>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"DynamicQuantizeMatMul", make_op<DynamicQuantizeMatMul>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"MatMulIntegerToFloat", make_op<MatMulIntegerToFloat>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"NhwcMaxPool", make_op<NhwcMaxPool>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QGemm", make_op<QGemm>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QLinearAdd", make_op<QLinearBinary>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QLinearAveragePool", make_op<QLinearUnary>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QLinearConcat", make_op<QLinearConcat>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QLinearGlobalAveragePool", make_op<QLinearUnary>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QLinearLeakyRelu", make_op<QLinearUnary>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QLinearMul", make_op<QLinearBinary>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QLinearSigmoid", make_op<QLinearUnary>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QLinearSoftmax", make_op<QLinearSoftmax>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QLinearWhere", make_op<QLinearWhere>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx
