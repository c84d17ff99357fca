#include "ops/linear/gemm.h"

#include <algorithm>
#include <cmath>

#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/linear/quantized_formulas.h"

// The products that are formulas over MatMul.
namespace sardonyx {
namespace {

using namespace formula;

void check_addend(const Wire& addend, const Wire& product) {
  if (!addend.fact.shape || !product.fact.shape) return;
  const Dims& from = *addend.fact.shape;
  const Dims& to = *product.fact.shape;
  const auto fits = [](const Dim& a, const Dim& b) { return may_equal(a, 1) || may_equal(a, b); };
  require(from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits),
          "C has the shape {}, which cannot be broadcast to the product's {}", from, to);
}

bool is_whole(float factor) { return std::trunc(factor) == factor && std::abs(factor) < 0x1p62F; }

/// Scales integers by a whole number as they scale each other: wrapping, and without rounding.
Wire* scaled(Builder& builder, Wire* input, float factor) {
  const DType dtype = input->fact.dtype;
  if (is_float(dtype) || factor == 1) return times(builder, input, factor);
  return builder.add("Mul", {input, builder.cast(builder.scalar(DType::kInt64, factor), dtype)});
}

class QLinearMatMul final : public CompositeOp {
 public:
  void infer(ShapeContext& context) const override {
    context.set_dtype(0, context.dtype(kYZero));
    CompositeOp::infer(context);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const auto real = [&](Wire* wire) { return builder.cast(wire, DType::kFloat32); };
    const auto per_row = [&](size_t index) {
      return inputs.shape(index).size() == 1 && inputs.shape(kA).size() > 1
                 ? unsqueeze(builder, inputs[index], {1})
                 : inputs[index];
    };
    // The scales need the rows and columns that a product of vectors drops.
    const bool has_rows = inputs.shape(kA).size() > 1;
    const bool has_columns = inputs.shape(kB).size() > 1;
    Wire* a = has_rows ? inputs[kA] : unsqueeze(builder, inputs[kA], {0});
    Wire* b = has_columns ? inputs[kB] : unsqueeze(builder, inputs[kB], {1});

    Wire* product = nullptr;
    if (is_integer(inputs.dtype(kA)) && is_integer(inputs.dtype(kB))) {
      product = builder.add("MatMulInteger", {a, b, inputs[kAZero], inputs[kBZero]});
    } else {
      product = builder.add("MatMul", {builder.add("Sub", {real(a), real(per_row(kAZero))}),
                                       builder.add("Sub", {real(b), real(inputs[kBZero])})});
    }
    Wire* scale = builder.add("Mul", {real(per_row(kAScale)), real(inputs[kBScale])});
    Wire* result = requantized(builder, product, scale, inputs[kYScale], inputs[kYZero]);
    if (!has_rows) result = builder.add("Squeeze", {result, builder.ints({-2})});
    if (!has_columns) result = builder.add("Squeeze", {result, builder.ints({-1})});
    return {result};
  }

 private:
  enum Input : uint8_t { kA, kAScale, kAZero, kB, kBScale, kBZero, kYScale, kYZero };
};

const OpRegistration kRegistration{
    {"Gemm", make_op<Gemm>, {PrecisionRole::kLayer}},
    {"QLinearMatMul",
     make_op<QLinearMatMul>,
     {.role = PrecisionRole::kKept, .exact_inputs = InputSet::kAllButFirst}},
};

}  // namespace

Gemm::Gemm(AttributeReader& attributes)
    : alpha_(attributes.get<float>("alpha", 1)),
      beta_(attributes.get<float>("beta", 1)),
      transposes_a_(attributes.get<bool>("transA", false)),
      transposes_b_(attributes.get<bool>("transB", false)),
      takes_any_rank_(attributes.opset() >= 29) {
  // It only said whether C's shape might differ from the result's.
  if (attributes.opset() < 7) attributes.ignore("broadcast");
}

Wires Gemm::expand(Builder& builder, const Arguments& inputs) const {
  const auto matrix = [&](std::string_view name, Wire* input, bool transposes) {
    const std::optional<Dims>& shape = input->fact.shape;
    if (shape) require(shape->size() == 2, "{} must be a matrix, but its shape is {}", name, *shape);
    return transposes ? builder.transpose(input, {1, 0}) : input;
  };
  Wire* a = !takes_any_rank_ ? matrix("A", vector_as_row(builder, inputs[0]), transposes_a_)
                             : (transposes_a_ ? transpose_matrices(builder, inputs[0]) : inputs[0]);
  Wire* b = matrix("B", inputs[1], transposes_b_);
  Wire* result = builder.add("MatMul", {widen(builder, a), widen(builder, b)});

  Wire* c = inputs.optional(2);
  if (c) check_addend(*c, *result);
  if (beta_ == 0) c = nullptr;
  if (is_integer(inputs.dtype(0)) && !(is_whole(alpha_) && (!c || is_whole(beta_))))
    result = builder.cast(result, DType::kFloat64);
  result = scaled(builder, result, alpha_);
  if (c) result = plus(builder, result, scaled(builder, builder.cast(c, result->fact.dtype), beta_));
  return {builder.cast(result, inputs.dtype(0))};
}

Wire* vector_as_row(Builder& builder, Wire* input) {
  // This suits any rank, and copies nothing if the input turns out to be a matrix.
  if (!input->fact.shape) return builder.add("Expand", {input, builder.ints({1, 1})});
  return input->fact.shape->size() == 1 ? unsqueeze(builder, input, {0}) : input;
}

Wire* transpose_matrices(Builder& builder, Wire* input) {
  Ints perm = iota(shape_of(input).size());
  if (perm.size() < 2) return input;
  std::swap(perm.back(), perm[perm.size() - 2]);
  return builder.transpose(input, perm);
}

}  // namespace sardonyx
