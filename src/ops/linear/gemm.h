#pragma once

#include "ops/core/composite.h"

namespace sardonyx {

/// alpha * A * B + beta * C, where A and B may be given transposed.
class Gemm : public CompositeOp {
 public:
  explicit Gemm(AttributeReader& attributes);

  Wires expand(Builder& builder, const Arguments& inputs) const override;

 private:
  float alpha_;
  float beta_;
  bool transposes_a_;
  bool transposes_b_;
  bool takes_any_rank_;
};

/// ONNX Runtime reads a vector on the left of a Gemm as one row, which a Squeeze of a batch of one relies on.
Wire* vector_as_row(Builder& builder, Wire* input);

/// Swaps the last two axes. A vector stays as it is.
Wire* transpose_matrices(Builder& builder, Wire* input);

}  // namespace sardonyx
