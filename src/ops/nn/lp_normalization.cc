#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/blocked_loop.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

/// For a line whose plain sum is zero, not finite, or near an end of a double's range.
template <class T>
void normalize_carefully(bool squares, const T* x, int64_t count, int64_t step, T* y) {
  // Dividing by the largest element first keeps the squares from overflowing or vanishing.
  double largest = 0;
  for (int64_t i = 0; i < count; ++i) largest = std::max<double>(largest, std::abs(x[i * step]));
  if (largest == 0 || std::isinf(largest)) largest = 1;
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = x[i * step] / largest;
    sum += squares ? value * value : std::abs(value);
  }
  const double norm = squares ? std::sqrt(sum) : sum;
  for (int64_t i = 0; i < count; ++i)
    y[i * step] = static_cast<T>(norm == 0 ? 0 : x[i * step] / largest / norm);
}

/// Whether a norm is a normal number of any float type, and lost nothing by squares that vanished.
bool is_ordinary_norm(double norm) { return norm > 0x1p-120 && norm < 0x1p120; }

/// The lines of a tensor, whose sums are taken in float64.
template <class T, bool kSquares>
class NormalizedLines {
 public:
  static void run(const AxisSplit& split, const T* x, T* y, ThreadPool& pool) {
    if (split.inner < kChains && (split.inner > 1 || split.length < kChains)) {
      return pool.for_ranges(split.outer * split.inner, 4 * split.length + 16,
                             [&](int64_t begin, int64_t end) {
                               for (; begin < end; begin += kShortBatch)
                                 normalize_batch(x, split, begin, std::min(kShortBatch, end - begin), y);
                             });
    }
    if (split.inner == 1) {
      return pool.for_ranges(split.outer, 2 * split.length, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row)
          normalize_row(x + row * split.length, split.length, y + row * split.length);
      });
    }
    const int64_t bands = ceil_div(split.inner, kBand);
    const int64_t cost = 2 * split.length * std::min(split.inner, kBand);
    pool.for_ranges(split.outer * bands, cost, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t column = task % bands * kBand;
        const int64_t first = task / bands * split.length * split.inner + column;
        normalize_columns(x + first, split, std::min(kBand, split.inner - column), y + first);
      }
    });
  }

 private:
  static constexpr int64_t kBand = 128;
  static constexpr int64_t kShortBatch = 32;
  static constexpr int kChains = 8;

  static double term(double value) { return kSquares ? value * value : std::abs(value); }
  static double norm_of(double sum) { return kSquares ? std::sqrt(sum) : sum; }

  static void add_terms(const T* __restrict x, double* __restrict sums) {
#pragma GCC unroll 8
    for (int i = 0; i < kChains; ++i) sums[i] += term(x[i]);
  }

  /// For lines that cannot fill vectors. They advance together, so that none waits for its own sum.
  static void normalize_batch(const T* x, const AxisSplit& split, int64_t first, int64_t count, T* y) {
    const int64_t step = split.inner;
    const int64_t area = split.length * step;
    // NOLINTBEGIN(*-member-init): they are written before they are read.
    std::array<int64_t, kShortBatch> starts;
    std::array<double, kShortBatch> factors;
    // NOLINTEND(*-member-init)
    std::array<double, kShortBatch> norms{};
    for (int64_t line = 0, corner = first / step * area, column = first % step; line < count; ++line) {
      starts[line] = corner + column;
      if (++column < step) continue;
      column = 0;
      corner += area;
    }
    for (int64_t place = 0; place < area; place += step) {
#pragma GCC unroll 4
      for (int64_t line = 0; line < count; ++line) norms[line] += term(x[starts[line] + place]);
    }
    for (int64_t line = 0; line < kShortBatch; ++line) {
      norms[line] = norm_of(norms[line]);
      factors[line] = 1 / norms[line];
    }
    for (int64_t place = 0; place < area; place += step) {
#pragma GCC unroll 4
      for (int64_t line = 0; line < count; ++line) {
        const T value = x[starts[line] + place];
        // A double's reciprocal has bits to spare only for floats.
        y[starts[line] + place] =
            static_cast<T>(std::is_same_v<T, float> ? value * factors[line] : value / norms[line]);
      }
    }
    for (int64_t line = 0; line < count; ++line) {
      if (!is_ordinary_norm(norms[line]))
        normalize_carefully(kSquares, x + starts[line], split.length, step, y + starts[line]);
    }
  }

  static void normalize_row(const T* x, int64_t count, T* y) {
    std::array<double, kChains> sums{};
    int64_t done = 0;
    for (; done + kChains <= count; done += kChains) add_terms(x + done, sums.data());
    double sum = std::accumulate(sums.begin(), sums.end(), 0.0);
    for (; done < count; ++done) sum += term(x[done]);
    const double norm = norm_of(sum);
    if (!is_ordinary_norm(norm)) return normalize_carefully(kSquares, x, count, 1, y);
    generate_blocked(y, count, [x, divisor = static_cast<T>(norm)](int64_t i) { return x[i] / divisor; });
  }

  static void normalize_columns(const T* x, const AxisSplit& split, int64_t width, T* y) {
    std::array<double, kBand> norms;  // NOLINT(*-member-init): only `width` of them are used.
    std::array<T, kBand> divisors;    // NOLINT(*-member-init)
    std::fill_n(norms.begin(), width, 0);
    for (int64_t row = 0; row < split.length; ++row) {
      const T* in = x + row * split.inner;
      int64_t done = 0;
      for (; done + kChains <= width; done += kChains) add_terms(in + done, norms.data() + done);
      for (; done < width; ++done) norms[done] += term(in[done]);
    }
    for (int64_t i = 0; i < width; ++i) {
      norms[i] = norm_of(norms[i]);
      divisors[i] = is_ordinary_norm(norms[i]) ? static_cast<T>(norms[i]) : 1;
    }
    for (int64_t row = 0; row < split.length; ++row) {
      const T* in = x + row * split.inner;
      generate_blocked(y + row * split.inner, width, [&](int64_t i) { return in[i] / divisors[i]; });
    }
    for (int64_t i = 0; i < width; ++i) {
      if (!is_ordinary_norm(norms[i])) normalize_carefully(kSquares, x + i, split.length, split.inner, y + i);
    }
  }
};

class LpNormalization final : public FloatOp {
 public:
  explicit LpNormalization(AttributeReader& attributes)
      : axis_(attributes.get<int64_t>("axis", -1)), p_(attributes.get<int64_t>("p", 2)) {
    require(p_ == 1 || p_ == 2, "the attribute 'p' is {}, but must be 1 or 2", p_);
  }

  void infer(ShapeContext& context) const override {
    normalize_axis(axis_, context.rank(0));
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    const Tensor& x = context.input(0);
    const AxisSplit split = split_at_axis(x.shape(), normalize_axis(axis_, x.rank()));
    dispatch_float(x.dtype(), [&]<class T>() {
      const auto run = p_ == 1 ? NormalizedLines<T, false>::run : NormalizedLines<T, true>::run;
      run(split, x.data<T>(), context.output().data<T>(), context.pool());
    });
  }

 private:
  int64_t axis_;
  int64_t p_;
};

const OpRegistration kRegistration{{"LpNormalization",
                                    make_op<LpNormalization>,
                                    {.role = PrecisionRole::kLayer, .features = FeatureRole::kRescales}}};

}  // namespace
}  // namespace sardonyx
