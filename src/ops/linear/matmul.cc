#include "ops/linear/matmul.h"

#include <algorithm>

#include "ops/core/registry.h"
#include "ops/linear/weighted_rows.h"

namespace sardonyx {
namespace {

template <class T>
std::span<const T> batch_axes(const std::vector<T>& shape) {
  return std::span(shape).first(shape.size() - std::min<size_t>(shape.size(), 2));
}

template <class T>
void multiply(const MatMul::Geometry& geometry, const T* left, const T* right, T* result, ThreadPool& pool) {
  const int64_t rows = geometry.rows;
  const int64_t depth = geometry.depth;
  const int64_t columns = geometry.columns;
  // Sums that stay in registers read the matrix in strips, which is slow from main memory.
  const bool is_in_cache = columns >= kRowBlock && depth * columns * sizeof(T) <= size_t{1} << 20;
  pool.for_ranges(geometry.count * rows, depth * columns, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const T* factors = left + geometry.left_offset(row / rows) + row % rows * depth;
      const T* matrix = right + geometry.right_offset(row / rows);
      T* __restrict sums = result + row * columns;
      if (is_in_cache) {
        sum_weighted_rows(factors, 1, matrix, depth, columns, sums);
        continue;
      }
      std::fill_n(sums, columns, T{0});
      for (int64_t k = 0; k < depth; ++k) {
        const T factor = factors[k];
        for (int64_t column = 0; column < columns; ++column)
          sums[column] += factor * matrix[k * columns + column];
      }
    }
  });
}

void multiply(const Tensor& left, const Tensor& right, Tensor& result, ThreadPool& pool) {
  const MatMul::Geometry geometry(left.shape(), right.shape());
  dispatch_numeric(left.dtype(), [&]<class T>() {
    // Unsigned arithmetic wraps, and has the bits that signed arithmetic should.
    using U = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    multiply(geometry, reinterpret_cast<const U*>(left.data<T>()),
             reinterpret_cast<const U*>(right.data<T>()), reinterpret_cast<U*>(result.data<T>()), pool);
  });
}

const OpRegistration kRegistration{{"MatMul", make_op<MatMul>, {PrecisionRole::kLayer}}};

}  // namespace

MatMul::Geometry::Geometry(const Shape& left, const Shape& right)
    : rows(left.size() > 1 ? left[left.size() - 2] : 1),
      depth(left.back()),
      columns(right.size() > 1 ? right.back() : 1),
      batch(to_shape(broadcast_shapes(to_dims(batch_axes(left)), to_dims(batch_axes(right))))),
      left_strides(broadcast_strides(batch_axes(left), batch)),
      right_strides(broadcast_strides(batch_axes(right), batch)) {
  count = element_count(batch);
}

int64_t MatMul::Geometry::offset(int64_t index, const Ints& strides) const {
  int64_t sum = 0;
  for (size_t axis = batch.size(); axis-- > 0; index /= batch[axis])
    sum += index % batch[axis] * strides[axis];
  return sum;
}

Dims MatMul::result_shape(const Dims& left, const Dims& right) {
  require(!left.empty() && !right.empty(), "a scalar cannot be a factor of a matrix product");
  const Dim& depth = right[right.size() - std::min<size_t>(right.size(), 2)];
  require(may_equal(left.back(), depth), "the left factor has {} columns, but the right one has {} rows",
          left.back(), depth);
  Dims shape = broadcast_shapes(batch_axes(left), batch_axes(right));
  if (left.size() > 1) shape.push_back(left[left.size() - 2]);
  if (right.size() > 1) shape.push_back(right.back());
  return shape;
}

void MatMul::infer(ShapeContext& context) const {
  context.set_shape(0, result_shape(context.shape(0), context.shape(1)));
}

void MatMul::compute(KernelContext& context) const {
  multiply(context.input(0), context.input(1), context.output(), context.pool());
}

Tensor matrix_product(const Tensor& left, const Tensor& right, ThreadPool& pool) {
  Tensor result(left.dtype(), to_shape(MatMul::result_shape(to_dims(left.shape()), to_dims(right.shape()))));
  if (result.size() > 0) multiply(left, right, result, pool);
  return result;
}

}  // namespace sardonyx
