#pragma once

#include "base/function_ref.h"
#include "ops/core/op.h"
#include "ops/linear/row_block.h"

// Products with a matrix that is decoded a few rows at a time, and so is never whole in memory.
namespace sardonyx {

/// Gives adjacent rows of a matrix as float32. It may decode them into `buffer`, and return that.
using RowReader = FunctionRef<const float*(int64_t first, int64_t count, float* buffer)>;

/// Fills `result`, [..., count], with the product of each row of `left`, [..., depth], and each of the
/// `count` rows of a matrix. Both tensors are float32.
void multiply_by_rows(const Tensor& left, RowReader read_rows, const RowArithmetic& arithmetic,
                      Tensor& result, ThreadPool& pool);

/// The loops of the portable kernels.
RowArithmetic plain_row_arithmetic();

}  // namespace sardonyx
