#include "ops/linear/matmul.h"

#include "base/copy.h"
#include "gpu/library_step.h"

namespace sardonyx::gpu {
namespace {

/// A layer's 16-bit weights are kept as [columns, depth], which both the library and our tiles can read.
bool has_narrow_weights(const Node& node) {
  const Tensor* weights = has_main_op<MatMul>(node) ? node.input(1)->constant() : nullptr;
  return weights && (weights->dtype() == DType::kFloat16 || weights->dtype() == DType::kBFloat16) &&
         weights->rank() == 2 && weights->size() > 0 && weights->shape()[1] % kPack == 0 &&
         weights->shape()[0] % kPack == 0;
}

bool is_other_product(const Node& node) { return has_main_op<MatMul>(node) && !has_narrow_weights(node); }

Tensor pack_columns(const Tensor& weights) { return transposed(weights, Ints{1, 0}); }

ConvProblem as_pointwise(Type type, const MatMul::Geometry& geometry) {
  constexpr std::array<int64_t, 3> kOnes{1, 1, 1};
  return {.type = type,
          .batch = geometry.rows,
          .channels = geometry.depth,
          .filters = geometry.columns,
          .groups = 1,
          .spatial_rank = 2,
          .input = kOnes,
          .output = kOnes,
          .kernel = kOnes,
          .strides = kOnes,
          .dilations = kOnes};
}

Step plan(const Planning& planning) {
  const Shape right = planning.shapes.input(1);
  MatMul::Geometry geometry(planning.shapes.input(0), right);
  if (element_count(right, 0, std::max<size_t>(right.size(), 2) - 2) == 1)
    geometry = MatMul::Geometry({geometry.count * geometry.rows, geometry.depth},
                                {geometry.depth, geometry.columns});
  Shape batch = geometry.batch;
  std::array<Ints, 2> strides{geometry.left_strides, geometry.right_strides};
  merge_axes(batch, strides);

  const Memory memory = planning.output_memory();
  const bool is_transposed = planning.packed != nullptr;
  const auto routine = [&](const Finish& finish) {
    if (batch.size() > 1 || geometry.depth == 0) return std::shared_ptr<const Routine>();
    return planning.target.routine(
        ProductProblem{memory.type, planning.target.options.allows_tf32, geometry.count, geometry.rows,
                       geometry.depth, geometry.columns, strides[0][0] * geometry.rows * geometry.depth,
                       strides[1][0] * geometry.depth * geometry.columns, finish,
                       planning.target.options.searches, is_transposed});
  };
  const ProductJob plain{memory,
                         memory,
                         memory,
                         geometry.rows,
                         geometry.depth,
                         geometry.columns,
                         element_count(planning.shapes.output()),
                         to_axes(batch),
                         to_strides(strides[0]),
                         to_strides(strides[1]),
                         is_transposed};
  return plan_with_library(
      planning,
      {.library = "cuBLASLt",
       .routine = routine,
       .fallback = plain_sums(planning, plain),
       .weights = [packed =
                       planning.packed](const DeviceCall& call) { return packed ? packed : call.inputs[1]; },
       .as_convolution = is_transposed ? std::optional(as_pointwise(memory.type, geometry)) : std::nullopt,
       .takes_activation = true});
}

const FamilyRegistration kRegistration{{has_narrow_weights, plan, needs_one_float_result, {}, pack_columns},
                                       {is_other_product, plan, needs_one_float_result}};

}  // namespace
}  // namespace sardonyx::gpu
