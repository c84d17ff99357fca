#pragma once

#include "base/function_ref.h"
#include "base/platform/thread_pool.h"
#include "sardonyx/tensor.h"

namespace sardonyx {

/// Gives one row of a matrix as float32. It may decode the row into `buffer`, and return that.
using RowReader = FunctionRef<const float*(int64_t row, float* buffer)>;

/// Fills `result`, [..., count], with the product of each row of `left`, [..., depth], and each of the
/// `count` rows of a matrix that is never whole in memory. Both tensors are float32.
void multiply_by_rows(const Tensor& left, RowReader read_row, Tensor& result, ThreadPool& pool);

}  // namespace sardonyx
