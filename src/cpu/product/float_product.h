#pragma once

#include <string>

#include "cpu/epilogue.h"
#include "cpu/product/direct_product.h"

// Direct products from floats to floats, whose operands may be rounded to bfloat16 on the way.
namespace sardonyx::cpu {

/// Null unless a product with weights of this depth is to be rounded. A shallow one spends its time storing,
/// and is often arithmetic on positions or coordinates, which rounding would spoil.
inline const Bfloat16Kernels* bfloat16_for(const Kernels& kernels, int64_t depth) {
  return depth >= 24 ? kernels.bfloat16 : nullptr;
}

/// Rounds a matrix of floats, one of whose strides is 1, into half of `depth` times `columns` words at `out`.
MatrixSource pair_along_depth(const Bfloat16Kernels& kernels, const MatrixSource& floats, int64_t depth,
                              int64_t columns, Word* out);

/// The pixels of an input in pairs of bfloat16s, or as they are if `kernels` is null.
PixelFormat float_pixels(const Bfloat16Kernels* kernels, int64_t channels, int64_t groups = 1);

/// A step that multiplies input 0.
Step float_product_step(std::string description, const DirectProduct& product,
                        const Epilogue::Bound& epilogue);

}  // namespace sardonyx::cpu
