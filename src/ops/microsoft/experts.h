#pragma once

#include "ops/microsoft/expert_layer.h"

namespace sardonyx {

/// Replaces each value with 1 / (1 + exp(-value)).
using SigmoidLoop = FunctionRef<void(float* values, int64_t count)>;

/// What lies between an expert's two layers.
class ExpertActivation {
 public:
  explicit ExpertActivation(AttributeReader& attributes);

  int64_t inputs_for_each_output() const { return kind_ == Kind::kSwiglu ? 2 : 1; }
  Tensor apply(const Tensor& rows, SigmoidLoop sigmoid, ThreadPool& pool) const;

 private:
  enum class Kind : uint8_t { kRelu, kGelu, kSilu, kIdentity, kSwiglu };

  void apply(const float* in, int64_t count, SigmoidLoop sigmoid, float* out) const;

  Kind kind_;
  float alpha_;
  float beta_;
  float limit_;
};

/// MoE and QMoE: each token goes through the few two-layer networks that its scores choose.
class MixtureOfExperts final : public FloatOp {
 public:
  enum class Storage : uint8_t { kFloats, kCodes };

  /// What a provider may supply.
  struct Arithmetic {
    /// Gives layer 0 or 1 of an expert, with its bias, for rows of [tokens, inputs].
    FunctionRef<Tensor(size_t layer, int64_t expert, const Tensor& rows)> apply_layer;
    SigmoidLoop sigmoid;
  };

  MixtureOfExperts(AttributeReader& attributes, Storage storage);

  const ExpertLayer& layer(size_t index) const { return index == 0 ? first_ : second_; }
  /// The part of the shape rule that concerns the weights, for tokens of this size.
  void check_layers(const ShapeContext& context, const Dim& hidden) const;
  int64_t accuracy_level() const { return accuracy_level_; }
  /// As the attribute states it, or zero. The weights are read by the shape of their scales.
  int64_t stated_block_size() const { return stated_block_size_; }

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override;
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
  /// Reads the weights as the file has them.
  void compute_with(const RowArithmetic& products, SigmoidLoop sigmoid, KernelContext& context) const;
  /// Reads no weights itself.
  void compute_with(const Arithmetic& arithmetic, KernelContext& context) const;

 private:
  /// A token that an expert serves, and the expert's share in the token's result.
  struct Share {
    int64_t token;
    float weight;
  };

  static constexpr size_t kTokens = 0;
  static constexpr size_t kScores = 1;

  void read_quantization(AttributeReader& attributes);
  Dim inner_size(const Dims& second_weights, const Dim& hidden) const;
  std::vector<std::vector<Share>> route(const KernelContext& context) const;

  ExpertActivation activation_;
  int64_t chosen_;
  /// Whether the weights of the chosen experts add up to 1.
  bool normalizes_;
  int64_t accuracy_level_ = 0;
  int64_t stated_block_size_ = 0;
  ExpertLayer first_{.name = "fc1", .weights = 2, .bias = 3};
  ExpertLayer second_{.name = "fc2", .weights = 4, .bias = 5};
  /// The input that may give the weights, in place of the softmax of the scores.
  size_t given_weights_ = ExpertLayer::kNone;
};

}  // namespace sardonyx
