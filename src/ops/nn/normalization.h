#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// LayerNormalization, and RMSNormalization, which subtracts no mean. Inputs: X, scale, optional bias; the
/// last two broadcast to X. Further outputs: the mean (not for RMS), and the inverse standard deviation.
class LayerNorm : public FloatOp {
 public:
  LayerNorm(AttributeReader& attributes, bool is_rms);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  /// The first of the axes that are normalised together. It may be negative.
  const int64_t axis;
  const float epsilon;
  const bool is_rms;
  /// The element type of the further outputs.
  const DType stash_type;
};

/// GroupNormalization and InstanceNormalization. Inputs: X, and a scale and a bias for each channel.
class GroupNorm : public FloatOp {
 public:
  GroupNorm(int64_t groups, float epsilon) : groups(groups), epsilon(epsilon) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  /// Zero for one group per channel.
  const int64_t groups;
  const float epsilon;
};

/// y = x / (bias + alpha / size * s) ^ beta, where s sums the squares of channels c - (size - 1) / 2 to
/// c + size / 2.
class Lrn : public FloatOp {
 public:
  explicit Lrn(AttributeReader& attributes);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const int64_t size;
  const float alpha;
  const float beta;
  const float bias;
};

}  // namespace sardonyx
