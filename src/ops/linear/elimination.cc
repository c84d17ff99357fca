// Det, and ONNX Runtime's Inverse.

#include "ops/linear/elimination.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/convert.h"
#include "base/interruption.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

/// The steps of an elimination that are applied together, so that a row is loaded and stored less often.
constexpr int kPivots = RowSubtraction::kMostPivots;

void subtract_plainly(const RowSubtraction& job) {
  for (int64_t row = 0; row < job.row_count; ++row) {
    for (int pivot = 0; pivot < job.pivots; ++pivot) {
      const double ratio = job.ratios[row * job.pitch + pivot];
      for (int64_t i = 0; i < job.length; ++i)
        job.rows[row * job.pitch + i] -= ratio * job.pivot_rows[pivot * job.pitch + i];
    }
  }
}

/// Brings the pivot of a step to the top, and clears the column below it, which then holds the ratios. Only
/// the columns before `end` are updated. Returns the pivot, negated if rows were swapped.
double eliminate_column(double* matrix, int64_t side, int64_t step, int64_t end) {
  double* top = matrix + step * side;
  double* best = top;
  double largest = std::abs(top[step]);
  for (int64_t row = step + 1; row < side; ++row) {
    const double size = std::abs(matrix[row * side + step]);
    if (size > largest || std::isnan(size)) {
      best = matrix + row * side;
      largest = size;
    }
  }
  if (best != top) std::swap_ranges(top, top + side, best);
  const double pivot = top[step];
  for (int64_t row = step + 1; row < side; ++row) {
    double* below = matrix + row * side;
    const double ratio = below[step] = pivot == 0 ? 0 : below[step] / pivot;
    for (int64_t column = step + 1; column < end; ++column) below[column] -= ratio * top[column];
  }
  return best == top ? pivot : -pivot;
}

/// Gaussian elimination with partial pivoting, which overwrites the matrix.
double determinant(double* matrix, int64_t side, SubtractRows subtract) {
  // The exponent is kept apart, since the product may leave double's range and come back.
  double fraction = 1;
  int64_t exponent = 0;
  WorkMeter meter;
  for (int64_t first = 0; first < side; first += kPivots) {
    meter.count(side * side);
    const int64_t end = std::min(first + kPivots, side);
    for (int64_t step = first; step < end; ++step) {
      int shift = 0;
      fraction = std::frexp(fraction * eliminate_column(matrix, side, step, end), &shift);
      exponent += std::isfinite(fraction) ? shift : 0;
    }
    if (end == side) break;
    const auto take = [&](int64_t step, int pivots, int64_t row_count) {
      double* below = matrix + (step + pivots) * side;
      subtract({.pivot_rows = matrix + step * side + end,
                .pivots = pivots,
                .ratios = below + step,
                .rows = below + end,
                .row_count = row_count,
                .length = side - end,
                .pitch = side});
    };
    for (int64_t step = first; step + 1 < end; ++step) take(step, 1, end - step - 1);
    take(first, kPivots, side - end);
  }
  return std::scalbln(fraction, exponent);
}

/// Gauss-Jordan elimination with partial pivoting, in place. A singular matrix gives infinities and NaNs.
/// Each row ends with room for its ratio.
void invert(double* matrix, int64_t side, int64_t pitch, int64_t* pivots, SubtractRows subtract) {
  const auto row = [&](int64_t index) { return matrix + index * pitch; };
  WorkMeter meter;
  for (int64_t step = 0; step < side; ++step) {
    meter.count(side * side);
    int64_t best = step;
    for (int64_t i = step + 1; i < side; ++i) {
      if (std::abs(row(i)[step]) > std::abs(row(best)[step])) best = i;
    }
    pivots[step] = best;
    double* top = row(step);
    if (best != step) std::swap_ranges(top, top + side, row(best));
    // The column that is cleared makes room for one of the inverse.
    const double pivot = std::exchange(top[step], 1);
    for (int64_t j = 0; j < side; ++j) top[j] /= pivot;
    for (int64_t i = 0; i < side; ++i) {
      if (i != step) row(i)[side] = std::exchange(row(i)[step], 0);
    }
    for (const auto& [begin, end] : {std::pair{int64_t{0}, step}, {step + 1, side}}) {
      if (begin == end) continue;
      subtract({.pivot_rows = top,
                .pivots = 1,
                .ratios = row(begin) + side,
                .rows = row(begin),
                .row_count = end - begin,
                .length = side,
                .pitch = pitch});
    }
  }
  for (int64_t i = 0; i < side; ++i) {
    for (int64_t step = side; step-- > 0;) std::swap(row(i)[step], row(i)[pivots[step]]);
  }
}

class Det final : public Elimination {
 public:
  void infer(ShapeContext& context) const override {
    const Dims& shape = square_shape(context);
    context.set_shape(0, Dims(shape.begin(), shape.end() - 2));
  }

  void eliminate(KernelContext& context, SubtractRows subtract) const override {
    std::vector<double> matrices = to_doubles(context.input(0));
    const int64_t side = context.input(0).dim(-1);
    Tensor results(DType::kFloat64, context.output().shape());
    auto* out = results.data<double>();
    context.pool().for_ranges(results.size(), side * side * side, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        out[i] = determinant(matrices.data() + i * side * side, side, subtract);
    });
    convert_into(results, context.output());
  }
};

class Inverse final : public Elimination {
 public:
  void infer(ShapeContext& context) const override {
    context.require_outputs_at_most(1);
    require(is_float(context.dtype(0)) || context.dtype(0) == DType::kUndefined,
            "the input must be floats, but it is {}", context.dtype(0));
    context.set_shape(0, square_shape(context));
  }

  void eliminate(KernelContext& context, SubtractRows subtract) const override {
    Tensor matrices(DType::kFloat64, context.input(0).shape());
    convert_into(context.input(0), matrices);
    const int64_t side = matrices.dim(-1);
    const int64_t area = side * side;
    context.pool().for_ranges(matrices.size() / area, area * side, [&](int64_t begin, int64_t end) {
      // Rows start at whole vectors.
      const int64_t pitch = round_up(side + 1, 8);
      Tensor room(DType::kFloat64, {side, pitch});
      auto* padded = room.data<double>();
      Ints pivots(side);
      for (int64_t i = begin; i < end; ++i) {
        double* matrix = matrices.data<double>() + i * area;
        for (int64_t row = 0; row < side; ++row) std::copy_n(matrix + row * side, side, padded + row * pitch);
        invert(padded, side, pitch, pivots.data(), subtract);
        for (int64_t row = 0; row < side; ++row) std::copy_n(padded + row * pitch, side, matrix + row * side);
      }
    });
    convert_into(matrices, context.output());
  }
};

const OpRegistration kRegistration{
    {"Det", make_op<Det>, {PrecisionRole::kWidening}},
    {"Inverse", make_op<Inverse>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace

void Elimination::compute(KernelContext& context) const { eliminate(context, subtract_plainly); }

const Dims& Elimination::square_shape(const ShapeContext& context) {
  const Dims& shape = context.shape(0);
  require(shape.size() >= 2 && may_equal(shape.back(), shape[shape.size() - 2]),
          "the input must hold square matrices, but its shape is {}", shape);
  return shape;
}

}  // namespace sardonyx
