#include "cpu/product/matmul_plan.h"

#include <array>

namespace sardonyx::cpu {
namespace {

MatMul::Geometry simplest_geometry(const Shape& left, const Shape& right) {
  MatMul::Geometry geometry(left, right);
  if (element_count(right) == geometry.depth * geometry.columns) {
    geometry = MatMul::Geometry({geometry.count * geometry.rows, geometry.depth},
                                {geometry.depth, geometry.columns});
  }
  std::array strides{geometry.left_strides, geometry.right_strides};
  merge_axes(geometry.batch, strides);
  geometry.left_strides = std::move(strides[0]);
  geometry.right_strides = std::move(strides[1]);
  return geometry;
}

}  // namespace

MatMulPlan::MatMulPlan(const Kernels& kernels, const ProductKernels& products, const Epilogue* epilogue,
                       const StepShapes& shapes)
    : kernels(kernels),
      products(products),
      geometry(simplest_geometry(shapes.input(0), shapes.input(1))),
      threads(shapes.threads) {
  if (epilogue && shapes.input(1).size() > 1) epilogue_ = epilogue->bind(shapes);
}

Destination MatMulPlan::destination(const KernelContext& context) const {
  if (epilogue_) return epilogue_->destination(context);
  return {.data = reinterpret_cast<Word*>(context.output().bytes()), .pitch = in_words(geometry.columns)};
}

Step MatMulPlan::step(std::string description, std::function<void(KernelContext&)> run,
                      int64_t scratch_words) const {
  if (epilogue_) return epilogue_->step(std::move(description), std::move(run), scratch_words);
  return {.description = std::move(description),
          .run = std::move(run),
          .scratch_bytes = scratch_words * sizeof(Word)};
}

}  // namespace sardonyx::cpu
