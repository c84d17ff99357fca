#include "ops/linear/matmul.h"

#include "gpu/library_step.h"

namespace sardonyx::gpu {
namespace {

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
  const auto routine = [&](const Finish& finish) {
    if (batch.size() > 1 || geometry.depth == 0) return std::shared_ptr<const Routine>();
    return planning.target.routine(ProductProblem{
        memory.type, planning.target.options.allows_tf32, geometry.count, geometry.rows, geometry.depth,
        geometry.columns, strides[0][0] * geometry.rows * geometry.depth,
        strides[1][0] * geometry.depth * geometry.columns, finish, planning.target.options.searches});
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
                         to_strides(strides[1])};
  return plan_with_library(planning, {.library = "cuBLASLt",
                                      .routine = routine,
                                      .fallback = plain_sums(planning, plain),
                                      .weights = [](const DeviceCall& call) { return call.inputs[1]; }});
}

const FamilyRegistration kRegistration{{has_main_op<MatMul>, plan, needs_one_float_result}};

}  // namespace
}  // namespace sardonyx::gpu
