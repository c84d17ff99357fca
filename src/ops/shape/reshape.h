#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// The target shape is always input 1: the attribute of opset 1 is expanded into it. Squeeze and Unsqueeze
/// are not expanded and may hold their axes as an attribute, so passes should read their facts instead.
class Reshape final : public ViewOp {
 public:
  explicit Reshape(AttributeReader& attributes) : allow_zero(attributes.get<bool>("allowzero", false)) {}

  void infer(ShapeContext& context) const override;

  /// Whether a 0 in the target is a length, rather than a copy of the input's.
  const bool allow_zero;
};

}  // namespace sardonyx
