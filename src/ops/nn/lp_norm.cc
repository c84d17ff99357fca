#include "ops/nn/lp_norm.h"

#include <algorithm>
#include <cmath>

#include "ops/core/registry.h"

namespace sardonyx {
namespace {

template <class T>
void divide_carefully(const T* x, int64_t count, int64_t step, int64_t p, T* y) {
  // Dividing by the largest element first keeps the squares from overflowing or vanishing.
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max<double>(largest, std::abs(x[i * step]));
  if (largest == 0 || std::isinf(largest)) largest = 1;
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = x[i * step] / largest;
    sum += p == 1 ? std::abs(value) : value * value;
  }
  const double norm = p == 1 ? sum : std::sqrt(sum);
  for (int64_t i = 0; i < count; ++i)
    y[i * step] = static_cast<T>(norm == 0 ? 0 : x[i * step] / largest / norm);
}

template <class T>
void divide_by_norm(const T* x, int64_t count, int64_t step, int64_t p, T* y) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = x[i * step];
    sum += p == 1 ? std::abs(value) : value * value;
  }
  // Within these bounds, no term overflowed, and those that vanished do not count.
  if (!(sum > 0x1p-900 && sum < 0x1p900)) return divide_carefully(x, count, step, p, y);
  const double norm = p == 1 ? sum : std::sqrt(sum);
  for (int64_t i = 0; i < count; ++i) y[i * step] = static_cast<T>(x[i * step] / norm);
}

const OpRegistration kRegistration{{"LpNormalization",
                                    make_op<LpNorm>,
                                    {.role = PrecisionRole::kLayer, .features = FeatureRole::kRescales}}};

}  // namespace

LpNorm::LpNorm(AttributeReader& attributes)
    : axis(attributes.get<int64_t>("axis", -1)), p(attributes.get<int64_t>("p", 2)) {
  require(p == 1 || p == 2, "the attribute 'p' is {}, but must be 1 or 2", p);
}

void LpNorm::infer(ShapeContext& context) const {
  normalize_axis(axis, context.rank(0));
  context.set_shape(0, context.shape(0));
}

void LpNorm::compute(KernelContext& context) const {
  const Tensor& x = context.input(0);
  const AxisSplit split = split_at_axis(x.shape(), normalize_axis(axis, x.rank()));
  context.pool().for_ranges(split.outer * split.inner, 8 * split.length, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line) compute_line(context, split, line);
  });
}

void LpNorm::compute_line(const KernelContext& context, const AxisSplit& split, int64_t line) const {
  const Tensor& x = context.input(0);
  const int64_t first = line / split.inner * split.length * split.inner + line % split.inner;
  dispatch_float(x.dtype(), [&]<class T>() {
    divide_by_norm(x.data<T>() + first, split.length, split.inner, p, context.output().data<T>() + first);
  });
}

}  // namespace sardonyx
