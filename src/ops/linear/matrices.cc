#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/convert.h"
#include "base/copy.h"
#include "base/interruption.h"
#include "base/short_vector.h"
#include "ops/core/registry.h"
#include "ops/linear/matmul.h"

// Operators on stacks of matrices.
namespace sardonyx {
namespace {

/// The steps of an elimination that are applied together, so that a row is loaded and stored less often.
constexpr int64_t kPivots = 4;

/// Takes `kCount` rows, from `tops` on, off `count` elements of a row, each times its ratio and in order.
template <int kCount>
void subtract_rows(const double* tops, int64_t pitch, const double* ratios, int64_t count, double* row) {
  std::array<double, kCount> factors{};
  std::copy_n(ratios, kCount, factors.begin());
  int64_t done = 0;
#pragma GCC unroll 2
  for (; done + kShortLanes<double> <= count; done += kShortLanes<double>) {
    ShortVector<double> rest = load_short(row + done);
#pragma GCC unroll 4
    for (int i = 0; i < kCount; ++i) rest -= factors[i] * load_short(tops + i * pitch + done);
    store_short(rest, row + done);
  }
  for (; done < count; ++done) {
    for (int i = 0; i < kCount; ++i) row[done] -= factors[i] * tops[i * pitch + done];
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
double determinant(double* matrix, int64_t side) {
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
    const double* tops = matrix + first * side + end;
    for (int64_t row = first + 1; row < end; ++row) {
      double* line = matrix + row * side;
      for (int64_t i = 0; i < row - first; ++i)
        subtract_rows<1>(tops + i * side, side, line + first + i, side - end, line + end);
    }
    for (double* line = matrix + end * side; line < matrix + side * side; line += side)
      subtract_rows<kPivots>(tops, side, line + first, side - end, line + end);
  }
  return std::scalbln(fraction, exponent);
}

class Det final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    const Dims& shape = context.shape(0);
    require(shape.size() >= 2 && may_equal(shape.back(), shape[shape.size() - 2]),
            "the input must hold square matrices, but its shape is {}", shape);
    context.set_shape(0, Dims(shape.begin(), shape.end() - 2));
  }

  void compute(KernelContext& context) const override {
    std::vector<double> matrices = to_doubles(context.input(0));
    const int64_t side = context.input(0).dim(-1);
    Tensor results(DType::kFloat64, context.output().shape());
    auto* out = results.data<double>();
    context.pool().for_ranges(results.size(), side * side * side, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) out[i] = determinant(matrices.data() + i * side * side, side);
    });
    convert_into(results, context.output());
  }
};

class GroupedMatMul final : public FloatOp {
 public:
  explicit GroupedMatMul(AttributeReader& attributes)
      : is_transposed_(attributes.get<bool>("transB", false)) {}

  void infer(ShapeContext& context) const override {
    const Dims rows = context.shape_of_rank(kRows, 2);
    const Dims weights = context.shape_of_rank(kWeights, 3);
    const Dims groups = context.shape_of_rank(kGroups, 2);
    const Dim& columns = weights[is_transposed_ ? 1 : 2];
    MatMul::result_shape(rows, {weights[is_transposed_ ? 2 : 1], columns});
    require(may_equal(rows[0], groups[0]), "there are {} rows, but group indices for {}", rows[0], groups[0]);
    if (context.has_input(kBias)) {
      const Dims expected = {weights[0], columns};
      require(may_equal(context.shape_of_rank(kBias, 2), expected), "the bias must have the shape {}",
              expected);
    }
    context.set_shape(0, {rows[0], groups[1], columns});
  }

  void compute(KernelContext& context) const override {
    const Ints groups = to_ints(context.input(kGroups));
    const int64_t group_count = context.input(kWeights).dim(0);
    std::map<int64_t, Ints> members;
    for (int64_t slot = 0; slot < std::ssize(groups); ++slot) {
      require(groups[slot] >= 0 && groups[slot] < group_count,
              "the group index {} is out of range for {} groups", groups[slot], group_count);
      members[groups[slot]].push_back(slot);
    }
    for (const auto& [group, slots] : members) multiply_group(context, group, slots);
  }

 private:
  enum Input : uint8_t { kRows, kWeights, kGroups, kBias };

  /// One product for all the rows of the output that chose this group.
  void multiply_group(const KernelContext& context, int64_t group, const Ints& slots) const {
    const Tensor& input = context.input(kRows);
    const Tensor& weights = context.input(kWeights);
    Tensor& output = context.output();
    const int64_t depth = input.dim(1);
    const int64_t columns = output.dim(2);
    Tensor rows(input.dtype(), {std::ssize(slots), depth});
    for (int64_t i = 0; i < std::ssize(slots); ++i)
      copy_elements(input, slots[i] / output.dim(1) * depth, rows, i * depth, depth);
    Tensor matrix(input.dtype(), {depth, columns});
    copy_strided(matrix.shape(), weights,
                 {group * depth * columns, is_transposed_ ? Ints{1, depth} : Ints{columns, 1}}, matrix,
                 {0, {columns, 1}});
    const Tensor product = matrix_product(rows, matrix, context.pool());

    dispatch_float(input.dtype(), [&]<class T>() {
      const T* bias = context.has_input(kBias) ? context.input(kBias).data<T>() + group * columns : nullptr;
      const T* from = product.data<T>();
      for (const int64_t slot : slots) {
        T* to = output.data<T>() + slot * columns;
        for (int64_t column = 0; column < columns; ++column)
          to[column] = bias ? from[column] + bias[column] : from[column];
        from += columns;
      }
    });
  }

  bool is_transposed_;
};

const OpRegistration kRegistration{
    {"Det", make_op<Det>, {PrecisionRole::kWidening}},
    {"GroupedMatMul", make_op<GroupedMatMul>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
