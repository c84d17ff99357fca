#include <algorithm>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/core/registry.h"
#include "ops/linear/matmul.h"

namespace sardonyx {
namespace {

/// Rows are padded with zeros to a multiple of this, since compilers vectorise a loop of fixed length.
constexpr int64_t kBlock = 64;

enum Input : uint8_t { kLeft, kRight, kLeftZero, kRightZero };

/// A vector of zero points for the left factor goes down its rows.
template <class T>
std::vector<T> zero_point_shape(std::vector<T> shape, Input factor, size_t factor_rank) {
  if (factor == kLeft && shape.size() == 1 && factor_rank > 1) shape.emplace_back(1);
  return shape;
}

/// A factor less its zero point, with the summed axis last and padded.
Tensor centred_rows(const KernelContext& context, Input factor) {
  Tensor values = converted(context.input(factor), DType::kInt16);
  if (const Tensor* given = context.optional_input(factor + kLeftZero)) {
    const Shape shape =
        given->size() == 1 ? Shape{} : zero_point_shape(given->shape(), factor, values.rank());
    const Tensor zero_points = broadcast_to(converted(*given, DType::kInt16).reshaped(shape), values.shape());
    std::ranges::transform(values.values<int16_t>(), zero_points.values<int16_t>(), values.data<int16_t>(),
                           [](int16_t value, int16_t zero) { return static_cast<int16_t>(value - zero); });
  }
  Ints perm = iota(values.rank());
  if (factor == kRight && perm.size() > 1) std::swap(perm.back(), perm[perm.size() - 2]);
  const Shape box = permuted(values.shape(), perm);
  Shape padded = box;
  padded.back() = round_up(padded.back(), kBlock);
  Tensor rows = zeros(DType::kInt16, padded);
  copy_strided(box, values, {0, permuted(strides_of(values.shape()), perm)}, rows, {0, strides_of(padded)});
  return rows;
}

int32_t wrapping_dot(const int16_t* a, const int16_t* b, int64_t depth) {
  uint32_t total = 0;
  for (int64_t start = 0; start < depth; start += kBlock) {
    int32_t sum = 0;
    for (int64_t k = 0; k < kBlock; ++k) sum += a[start + k] * b[start + k];
    total += static_cast<uint32_t>(sum);
  }
  return static_cast<int32_t>(total);
}

class MatMulInteger final : public Op {
 public:
  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return MatMul().multiply_adds(inputs, output_size);
  }

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kInt32);
    context.set_shape(0, MatMul::result_shape(context.shape(kLeft), context.shape(kRight)));
    for (const Input factor : {kLeft, kRight}) {
      if (!context.has_input(factor + kLeftZero)) continue;
      const Dims& given = context.shape(factor + kLeftZero);
      if (may_equal(product(given), 1)) continue;
      const Dims& to = context.shape(factor);
      const Dims from = zero_point_shape(given, factor, to.size());
      const auto fits = [](const Dim& a, const Dim& b) { return may_equal(a, 1) || may_equal(a, b); };
      require(from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits),
              "zero points of shape {} do not fit a factor of shape {}", given, to);
    }
  }

  void compute(KernelContext& context) const override {
    const Tensor left = centred_rows(context, kLeft);
    const Tensor right = centred_rows(context, kRight);
    MatMul::Geometry geometry(context.input(kLeft).shape(), context.input(kRight).shape());
    geometry.depth = left.dim(-1);
    auto* result = context.output().data<int32_t>();
    context.pool().for_ranges(geometry.count * geometry.rows, geometry.depth * geometry.columns / 8,
                              [&](int64_t begin, int64_t end) {
                                for (int64_t row = begin; row < end; ++row) {
                                  const int64_t index = row / geometry.rows;
                                  const int16_t* a = left.data<int16_t>() + geometry.left_offset(index) +
                                                     row % geometry.rows * geometry.depth;
                                  const int16_t* b = right.data<int16_t>() + geometry.right_offset(index);
                                  for (int64_t column = 0; column < geometry.columns; ++column)
                                    result[row * geometry.columns + column] =
                                        wrapping_dot(a, b + column * geometry.depth, geometry.depth);
                                }
                              });
  }
};

const OpRegistration kRegistration{{"MatMulInteger", make_op<MatMulInteger>, {PrecisionRole::kKept}}};

}  // namespace
}  // namespace sardonyx
