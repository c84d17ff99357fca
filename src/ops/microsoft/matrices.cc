#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"

// ONNX Runtime's distances between rows.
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

const OpRegistration kRegistration{
    {"CDist", make_op<CDist>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx
