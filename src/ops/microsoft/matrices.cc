#include <algorithm>
#include <cmath>
#include <utility>

#include "base/convert.h"
#include "base/interruption.h"
#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"

// ONNX Runtime's distances between rows, and its inverse.
namespace sardonyx {
namespace {

using namespace formula;

/// The distance from each row of A to each of B, by |a - b|² = |a|² - 2 a·b + |b|².
class CDist final : public CompositeOp {
 public:
  explicit CDist(AttributeReader& attributes)
      : takes_root_(attributes.choice<bool>("metric", {{"sqeuclidean", false}, {"euclidean", true}})) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    require(inputs.shape(0).size() == 2, "A must be a matrix, but its shape is {}", inputs.shape(0));
    Wire* rows = inputs[0];
    Wire* columns = builder.transpose(inputs[1], {1, 0});
    const auto squared_norms = [&](Wire* matrix, int64_t axis) {
      return builder.add("ReduceSumSquare", {matrix, builder.ints({axis})});
    };
    require(may_equal(shape_of(rows)[1], shape_of(columns)[0]), "A has {} columns, but B has {}",
            shape_of(rows)[1], shape_of(columns)[0]);
    Wire* row_norms = squared_norms(rows, 1);
    Wire* column_norms = squared_norms(columns, 0);
    columns = times(builder, columns, -2);
    Wire* sum = nullptr;
    if (inputs.dtype(0) == DType::kFloat64) {
      // A product of these has no epilogue, so two more of its own terms add the norms.
      const auto ones_like = [&](Wire* norms) {
        return builder.add("Expand", {builder.scalar(DType::kFloat64, 1), builder.add("Shape", {norms})});
      };
      sum = builder.add("MatMul", {concat(builder, {rows, row_norms, ones_like(row_norms)}, 1),
                                   concat(builder, {columns, ones_like(column_norms), column_norms}, 0)});
    } else {
      sum = plus(builder, plus(builder, builder.add("MatMul", {rows, columns}), row_norms), column_norms);
    }
    // Rounding can take a square below zero.
    Wire* squares = builder.add("Relu", {sum});
    return {takes_root_ ? builder.add("Sqrt", {squares}) : squares};
  }

 private:
  bool takes_root_;
};

/// Gauss-Jordan elimination with partial pivoting, in place. A singular matrix gives infinities and NaNs.
void invert(double* matrix, int64_t side) {
  const auto row = [&](int64_t index) { return matrix + index * side; };
  Ints pivots(side);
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
      if (i == step) continue;
      double* other = row(i);
      const double ratio = std::exchange(other[step], 0);
      for (int64_t j = 0; j < side; ++j) other[j] -= ratio * top[j];
    }
  }
  for (int64_t i = 0; i < side; ++i) {
    for (int64_t step = side; step-- > 0;) std::swap(row(i)[step], row(i)[pivots[step]]);
  }
}

class Inverse final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    context.require_outputs_at_most(1);
    require(is_float(context.dtype(0)) || context.dtype(0) == DType::kUndefined,
            "the input must be floats, but it is {}", context.dtype(0));
    const Dims& shape = context.shape(0);
    require(shape.size() >= 2 && may_equal(shape.back(), shape[shape.size() - 2]),
            "the input must hold square matrices, but its shape is {}", shape);
    context.set_shape(0, shape);
  }

  void compute(KernelContext& context) const override {
    Tensor matrices(DType::kFloat64, context.input(0).shape());
    convert_into(context.input(0), matrices);
    const int64_t side = matrices.dim(-1);
    const int64_t area = side * side;
    context.pool().for_ranges(matrices.size() / area, area * side, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) invert(matrices.data<double>() + i * area, side);
    });
    convert_into(matrices, context.output());
  }
};

const OpRegistration kRegistration{
    {"CDist", make_op<CDist>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"Inverse", make_op<Inverse>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx
