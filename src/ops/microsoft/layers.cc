#include <algorithm>

#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/linear/gemm.h"

// ONNX Runtime's fused activations, norms and products, as the formulas that they were fused from.
namespace sardonyx {
namespace {

using namespace formula;

enum class Curve : uint8_t { kErf, kTanh };

class BiasGelu final : public CompositeOp {
 public:
  explicit BiasGelu(Curve curve) : curve_(curve) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* sum = plus(builder, widen(builder, inputs[0]), inputs.optional(1));
    Wire* result =
        builder.add("Gelu", {sum}, {{"approximate", std::string(curve_ == Curve::kTanh ? "tanh" : "none")}});
    return {builder.cast(result, inputs.dtype(0))};
  }

 private:
  Curve curve_;
};

class QuickGelu final : public CompositeOp {
 public:
  explicit QuickGelu(AttributeReader& attributes) : alpha_(attributes.get<float>("alpha", 1.702F)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return {builder.add("Swish", {inputs[0]}, {{"alpha", alpha_}})};
  }

 private:
  float alpha_;
};

constexpr float kDefaultEpsilon = 1e-12F;

enum class Norm : uint8_t { kLayer, kRootMeanSquare };

class SkipLayerNormalization final : public CompositeOp {
 public:
  SkipLayerNormalization(AttributeReader& attributes, Norm norm)
      : norm_(norm),
        epsilon_(attributes.get<float>("epsilon", kDefaultEpsilon)),
        gives_statistics_(attributes.node().output(1) || attributes.node().output(2)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const bool is_centred = norm_ == Norm::kLayer;
    const auto operand = [&](size_t index) {
      return inputs.optional(index) ? widen(builder, inputs[index]) : nullptr;
    };
    // The bias goes first, next to the product that usually precedes it.
    Wire* sum =
        plus(builder, plus(builder, widen(builder, inputs[0]), operand(is_centred ? 4 : 3)), inputs[1]);
    Wire* gain = widen(builder, inputs[2]);
    const Attributes attributes = {{"epsilon", epsilon_}};
    Wires outputs = is_centred ? builder.add_many("LayerNormalization", {sum, gain, operand(3)}, attributes,
                                                  gives_statistics_ ? 3 : 1)
                               : Wires{builder.add("RMSNormalization", {sum, gain}, attributes)};
    outputs.resize(3);
    if (gives_statistics_ && !is_centred) {
      Wire* wide = builder.cast(sum, DType::kFloat32);
      Wire* mean_square = builder.add("ReduceMean", {builder.add("Mul", {wide, wide}), builder.ints({-1})});
      outputs[1] = builder.add("ConstantOfShape", {builder.add("Shape", {mean_square})});
      outputs[2] = builder.add(
          "Reciprocal",
          {builder.add("Sqrt", {plus(builder, mean_square, builder.scalar(DType::kFloat32, epsilon_))})});
    }
    return {builder.cast(outputs[0], inputs.dtype(0)), outputs[1], outputs[2],
            builder.cast(sum, inputs.dtype(0))};
  }

 private:
  Norm norm_;
  float epsilon_;
  bool gives_statistics_;
};

class EmbedLayerNormalization : public CompositeOp {
 public:
  explicit EmbedLayerNormalization(AttributeReader& attributes)
      : epsilon_(attributes.get<float>("epsilon", kDefaultEpsilon)) {
    // It only tells shape inference whether mask_index is there.
    attributes.ignore("mask_index_type");
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    require(!inputs.optional(kSegments) == !inputs.optional(kSegmentTable),
            "segment_ids and segment_embedding must be given together");
    const auto look_up = [&](Input table, Wire* rows) {
      return widen(builder, builder.add("Gather", {inputs[table], rows}));
    };
    Wire* places = inputs.optional(kPositions) ? inputs[kPositions]
                                               : positions(builder, length(builder, inputs[kWords], 1));
    Wire* sum = plus(builder, look_up(kWordTable, inputs[kWords]), look_up(kPositionTable, places));
    if (inputs.optional(kSegments)) sum = plus(builder, sum, look_up(kSegmentTable, inputs[kSegments]));
    Wire* normal = builder.add("LayerNormalization",
                               {sum, widen(builder, inputs[kGain]), widen(builder, inputs[kShift])},
                               {{"epsilon", epsilon_}});
    const DType dtype = inputs.dtype(kWordTable);
    return {builder.cast(normal, dtype), count_words(builder, inputs), builder.cast(sum, dtype)};
  }

 protected:
  enum Input : uint8_t {
    kWords,
    kSegments,
    kWordTable,
    kPositionTable,
    kSegmentTable,
    kGain,
    kShift,
    kMask,
    kPositions
  };

 private:
  static Wire* count_words(Builder& builder, const Arguments& inputs) {
    if (!inputs.optional(kMask))
      return builder.add("Expand", {builder.scalar(DType::kInt32, 0), length(builder, inputs[kWords], 0)});
    Wire* is_word = builder.add("Equal", {inputs[kMask], builder.scalar(inputs.dtype(kMask), 1)});
    return builder.add("ReduceSum", {builder.cast(is_word, DType::kInt32), builder.ints({1})},
                       {{"keepdims", 0}});
  }

  float epsilon_;
};

class QEmbedLayerNormalization final : public EmbedLayerNormalization {
 public:
  using EmbedLayerNormalization::EmbedLayerNormalization;

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    // After the mask come a scale for each of the five weights, and then their zero points.
    constexpr size_t kWeights = kMask - kWordTable;
    Wires plain(kMask + 1);
    for (size_t i = 0; i < plain.size(); ++i) plain[i] = inputs.optional(i);
    for (size_t i = kWordTable; i < kMask; ++i) {
      if (!plain[i]) continue;
      const size_t scale = kMask + 1 + i - kWordTable;
      plain[i] =
          builder.add("DequantizeLinear", {plain[i], inputs[scale], inputs.optional(scale + kWeights)});
    }
    return EmbedLayerNormalization::expand(builder, {plain, inputs.output_count()});
  }
};

class FusedMatMul final : public CompositeOp {
 public:
  explicit FusedMatMul(AttributeReader& attributes)
      : alpha_(attributes.get<float>("alpha", 1)),
        left_{attributes.get<bool>("transA", false), attributes.get<bool>("transBatchA", false)},
        right_{attributes.get<bool>("transB", false), attributes.get<bool>("transBatchB", false)} {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* product =
        builder.add("MatMul", {left_.arrange(builder, inputs[0]), right_.arrange(builder, inputs[1])});
    return {builder.cast(times(builder, product, alpha_), inputs.dtype(0))};
  }

 private:
  struct Storage {
    Wire* arrange(Builder& builder, Wire* factor) const {
      if (has_batch_inside && shape_of(factor).size() > 2) {
        Ints perm = iota(shape_of(factor).size());
        std::rotate(perm.begin(), perm.begin() + 1, perm.end() - 1);
        factor = builder.transpose(factor, perm);
      }
      return widen(builder, is_transposed ? transpose_matrices(builder, factor) : factor);
    }

    bool is_transposed;
    /// Whether the batch axes lie between the two axes of the matrix.
    bool has_batch_inside;
  };

  float alpha_;
  Storage left_;
  Storage right_;
};

/// A standard operator named by the attribute "activation".
class Activation {
 public:
  /// `parameters` are its alpha and beta, as many as it has; for Clip, its bounds.
  Activation(AttributeReader& attributes, std::vector<float> parameters)
      : name_(attributes.get<std::string>("activation", "")), parameters_(std::move(parameters)) {
    if (!name_.empty() && !find_op("", name_))
      fail(ErrorCode::kNotImplemented, "the activation '{}' is not supported", name_);
    require(parameters_.size() <= 2, "the activation has {} parameters, but at most two are possible",
            parameters_.size());
  }

  Wire* apply(Builder& builder, Wire* input) const {
    if (name_.empty()) return input;
    Wires inputs = {input};
    Attributes attributes;
    for (const float parameter : parameters_) {
      if (name_ == "Clip") {
        inputs.push_back(builder.scalar(input->fact.dtype, parameter));
      } else {
        attributes.emplace_back(attributes.empty() ? "alpha" : (name_ == "Selu" ? "gamma" : "beta"),
                                parameter);
      }
    }
    return builder.add(name_, inputs, std::move(attributes));
  }

 private:
  std::string name_;
  std::vector<float> parameters_;
};

class FusedConv final : public CompositeOp {
 public:
  explicit FusedConv(AttributeReader& attributes)
      : activation_(attributes, attributes.get<std::vector<float>>("activation_params", {})) {
    for (const Attribute& attribute : attributes.node().attributes) {
      if (attribute.name.starts_with("activation")) continue;
      // Conv will read it.
      attributes.ignore(attribute.name);
      convolution_.push_back(attribute);
    }
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    Wire* result = builder.add("Conv", {inputs[0], inputs[1], inputs.optional(2)}, convolution_);
    return {activation_.apply(builder, plus(builder, result, inputs.optional(3)))};
  }

 private:
  Activation activation_;
  Attributes convolution_;
};

class FusedGemm final : public Gemm {
 public:
  explicit FusedGemm(AttributeReader& attributes)
      : Gemm(attributes), activation_(attributes, read_parameters(attributes)) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    return {activation_.apply(builder, Gemm::expand(builder, inputs).front())};
  }

 private:
  static std::vector<float> read_parameters(AttributeReader& attributes) {
    std::vector<float> parameters;
    for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"}) {
      const std::optional<float> value = attributes.find<float>(name);
      if (!value) continue;
      require(!parameters.empty() || std::string_view(name) == "activation_alpha",
              "'{}' needs 'activation_alpha'", name);
      parameters.push_back(*value);
    }
    return parameters;
  }

  Activation activation_;
};

const OpRegistration kRegistration{
    {"Gelu", make_op<BiasGelu, Curve::kErf>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"BiasGelu", make_op<BiasGelu, Curve::kErf>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"FastGelu", make_op<BiasGelu, Curve::kTanh>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QuickGelu", make_op<QuickGelu>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"SkipLayerNormalization",
     make_op<SkipLayerNormalization, Norm::kLayer>,
     {PrecisionRole::kPrecise},
     kMicrosoftDomain},
    {"SkipSimplifiedLayerNormalization",
     make_op<SkipLayerNormalization, Norm::kRootMeanSquare>,
     {PrecisionRole::kPrecise},
     kMicrosoftDomain},
    // It widens what it has gathered, so that its tables stay narrow.
    {"EmbedLayerNormalization", make_op<EmbedLayerNormalization>, {PrecisionRole::kKept}, kMicrosoftDomain},
    {"QEmbedLayerNormalization",
     make_op<QEmbedLayerNormalization>,
     {PrecisionRole::kPrecise},
     kMicrosoftDomain},
    {"FusedMatMul", make_op<FusedMatMul>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"TransposeMatMul", make_op<FusedMatMul>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"FusedConv", make_op<FusedConv>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"FusedGemm", make_op<FusedGemm>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx
