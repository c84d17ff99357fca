#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// The matrix product as NumPy defines it: leading axes broadcast, and a vector is a row on the left and a
/// column on the right.
class MatMul final : public NumericOp {
 public:
  /// A product with concrete shapes, seen as `count` products of [rows, depth] by [depth, columns].
  struct Geometry {
    Geometry(const Shape& left, const Shape& right);

    /// Where the operands of one product start, in elements. Its result starts at index * rows * columns.
    int64_t left_offset(int64_t index) const { return offset(index, left_strides) * rows * depth; }
    int64_t right_offset(int64_t index) const { return offset(index, right_strides) * depth * columns; }

    int64_t rows;
    int64_t depth;
    int64_t columns;
    int64_t count;
    /// The broadcast leading axes, and each operand's strides along them, in matrices.
    Shape batch;
    Ints left_strides;
    Ints right_strides;

   private:
    int64_t offset(int64_t index, const Ints& strides) const;
  };

  /// Throws if the two cannot be multiplied.
  static Dims result_shape(const Dims& left, const Dims& right);

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return output_size * inputs[0]->shape->back().value();
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
};

/// The portable product, for kernels that need one along the way. Both tensors have one type: float32,
/// float64, int64 or uint64.
Tensor matrix_product(const Tensor& left, const Tensor& right, ThreadPool& pool);

}  // namespace sardonyx
