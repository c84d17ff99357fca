#include "ops/linear/matmul.h"

#include "cpu/product/float_product.h"

namespace sardonyx::cpu {
namespace {

DirectWeights pack(const Lowering& lowering, const Tensor& right, const Bfloat16Kernels* bfloat16) {
  const float* source = right.data<float>();
  const int64_t depth = right.dim(0);
  const int64_t columns = right.dim(1);
  if (!bfloat16) {
    return DirectWeights::of_matrix(lowering.kernels, lowering.kernels.float_tiles, {source, columns, 1},
                                    depth, columns, lowering.pool, &lowering.memory);
  }
  const std::shared_ptr<Word> pairs = allocate_floats(ceil_div(depth, 2) * columns);
  return DirectWeights::of_matrix(
      lowering.kernels, bfloat16->tiles,
      pair_along_depth(*bfloat16, {source, columns, 1}, depth, columns, pairs.get()), ceil_div(depth, 2),
      columns, lowering.pool, &lowering.memory);
}

Step plan_with_weights(const DirectWeights& weights, const Epilogue::Bound& epilogue, int threads) {
  const Grid grid(weights.layout, epilogue.rows(), threads);
  return epilogue.step("gemm", [&weights, epilogue, grid](KernelContext& context) {
    const float* left = floats(context, 0);
    const int64_t depth = weights.layout.depth();
    const Destination out = epilogue.destination(context);
    context.pool().for_each(grid.size(), [&](int64_t block, int /*thread*/) {
      const Range rows = grid.rows(block);
      weights.layout.multiply(left + rows.begin * depth, depth, rows.size(), weights.data.get(),
                              grid.columns(block), out.at(rows.begin, 0));
      epilogue.finish(context, rows, grid.columns(block));
    });
  });
}

/// Packs the right operand in each run: one matrix for all threads to share, or one matrix for each task.
Step plan_with_packing(const Kernels& kernels, const Epilogue::Bound& epilogue, const StepShapes& shapes) {
  MatMul::Geometry geometry(shapes.input(0), shapes.input(1));
  if (element_count(shapes.input(1)) == geometry.depth * geometry.columns) {
    geometry = MatMul::Geometry({geometry.count * geometry.rows, geometry.depth},
                                {geometry.depth, geometry.columns});
  }
  const PanelLayout layout(kernels, geometry.depth, geometry.columns);
  const bool shares = geometry.count < int64_t{2} * shapes.threads;
  const Grid grid(layout, geometry.rows, shares ? shapes.threads : 1);
  const int64_t slice = in_whole_lines(layout.size());
  const auto run = [=](KernelContext& context) {
    const Destination out = epilogue.destination(context);
    const auto multiply = [&](int64_t index, float* packed, ThreadPool& pool) {
      layout.pack({floats(context, 1) + geometry.right_offset(index), geometry.columns, 1}, packed, pool);
      const float* left = floats(context, 0) + geometry.left_offset(index);
      const int64_t first = index * geometry.rows;
      pool.for_each(grid.size(), [&](int64_t block, int /*thread*/) {
        const Range rows = grid.rows(block);
        layout.multiply(left + rows.begin * geometry.depth, geometry.depth, rows.size(), packed,
                        grid.columns(block), out.at(first + rows.begin, 0));
        epilogue.finish(context, {first + rows.begin, first + rows.end}, grid.columns(block));
      });
    };
    ThreadPool& across_matrices = shares ? ThreadPool::serial() : context.pool();
    ThreadPool& within_matrix = shares ? context.pool() : ThreadPool::serial();
    across_matrices.for_each(geometry.count, [&](int64_t index, int thread) {
      multiply(index, scratch_floats(context) + thread * slice, within_matrix);
    });
  };
  return epilogue.step("gemm with packing", run, slice * (shares ? 1 : shapes.threads));
}

/// A product with a vector on the right is never fused, since its result has no axis of columns.
Step plan_with_vector(const Kernels& kernels, const StepShapes& shapes) {
  return {"matrix-vector", [&kernels, depth = shapes.input(1).front()](KernelContext& context) {
            float* out = context.output().data<float>();
            context.pool().for_ranges(context.output().size(), depth, [&](int64_t begin, int64_t end) {
              kernels.dot_rows(floats(context, 1), floats(context, 0) + begin * depth, depth, end - begin,
                               depth, out + begin);
            });
          }};
}

std::unique_ptr<Kernel> lower_matmul(const Lowering& lowering) {
  if (!lowering.as<MatMul>()) return nullptr;
  const Epilogue epilogue(lowering, Epilogue::MainOp{});
  const Tensor* right = lowering.weights(1);
  if (!right || right->rank() != 2) {
    return make_kernel([epilogue, &kernels = lowering.kernels](const StepShapes& shapes) {
      if (shapes.input(1).size() == 1) return plan_with_vector(kernels, shapes);
      return plan_with_packing(kernels, epilogue.bind(shapes), shapes);
    });
  }
  const Bfloat16Kernels* bfloat16 = bfloat16_for(lowering.kernels, right->dim(0));
  return make_kernel(
      [epilogue, weights = pack(lowering, *right, bfloat16), bfloat16,
       depth = right->dim(0)](const StepShapes& shapes) {
        const Epilogue::Bound bound = epilogue.bind(shapes);
        if (!bfloat16) return plan_with_weights(weights, bound, shapes.threads);
        return float_product_step(
            "gemm bf16", {weights, float_pixels(bfloat16, depth), bound.rows(), shapes.threads}, bound);
      },
      {1});
}

const KernelRegistration kRegistration{lower_matmul};

}  // namespace
}  // namespace sardonyx::cpu
