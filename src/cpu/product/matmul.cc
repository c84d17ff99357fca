// Chooses the algorithm for a MatMul, and computes those whose right operand is packed into panels.

#include <algorithm>

#include "cpu/product/float_product.h"
#include "cpu/product/narrow_weights.h"
#include "cpu/product/unpacked_products.h"

namespace sardonyx::cpu {
namespace {

/// Null for a type without tuned products.
const ProductKernels* products_for(const MatrixKernels& kernels, DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return &kernels.floats;
    case DType::kFloat64: return &kernels.doubles;
    case DType::kInt32:
    case DType::kUInt32: return &kernels.ints32;
    case DType::kInt64:
    case DType::kUInt64: return &kernels.ints64;
    default: return nullptr;
  }
}

DirectWeights pack(const Lowering& lowering, const ProductKernels& products, const Tensor& right,
                   const Bfloat16Kernels* bfloat16) {
  const auto* source = reinterpret_cast<const Word*>(right.bytes());
  const int64_t depth = right.dim(0);
  const int64_t columns = right.dim(1) * products.words;
  if (!bfloat16) {
    return DirectWeights::of_matrix(lowering.kernels, tiles_of(lowering.kernels, products),
                                    {source, columns, 1}, depth, columns, lowering.pool, &lowering.memory)
        .skipping_zeros(lowering.pool, lowering.memory);
  }
  const std::shared_ptr<Word> pairs = allocate_floats(ceil_div(depth, 2) * columns);
  return DirectWeights::of_matrix(
      lowering.kernels, bfloat16->tiles,
      pair_along_depth(*bfloat16, {source, columns, 1}, depth, columns, pairs.get()), ceil_div(depth, 2),
      columns, lowering.pool, &lowering.memory);
}

/// Computes the columns of product `index` that `layout` describes, which start at `first_column`.
void multiply_packed(const MatMulPlan& plan, const KernelContext& context, int64_t index,
                     const PanelLayout& layout, const Grid& grid, const Word* packed, int64_t first_column,
                     ThreadPool& pool) {
  const Word* left = plan.input(context, 0) + plan.in_words(plan.geometry.left_offset(index));
  const int64_t pitch = plan.in_words(plan.geometry.depth);
  const int64_t first_row = index * plan.geometry.rows;
  const Destination out = plan.destination(context).at(first_row, first_column);
  pool.for_each(grid.size(), [&](int64_t block, int /*thread*/) {
    const Range rows = grid.rows(block);
    const Range columns = grid.columns(block);
    layout.multiply(left + rows.begin * pitch, pitch, rows.size(), packed, columns, out.at(rows.begin, 0));
    plan.finish(context, {first_row + rows.begin, first_row + rows.end},
                {first_column + columns.begin, first_column + columns.end});
  });
}

Step plan_with_weights(const MatMulPlan& plan, const DirectWeights& weights) {
  const Grid grid(weights.layout, plan.geometry.rows, plan.threads);
  return plan.step("gemm", [plan, &weights, grid](KernelContext& context) {
    multiply_packed(plan, context, 0, weights.layout, grid, weights.data.get(), 0, context.pool());
  });
}

/// Some columns of a right operand, which are packed in each run.
struct ColumnBand {
  ColumnBand(const PanelLayout& whole, int64_t columns, int64_t rows, int threads)
      : layout(whole.with_columns(columns)), grid(layout, rows, threads) {}

  void multiply(const MatMulPlan& plan, const KernelContext& context, int64_t index, int64_t first_column,
                Word* packed, ThreadPool& pool) const {
    const Word* right = plan.input(context, 1) + plan.in_words(plan.geometry.right_offset(index));
    layout.pack({right + first_column, plan.in_words(plan.geometry.columns), 1}, packed, pool);
    multiply_packed(plan, context, index, layout, grid, packed, first_column, pool);
  }

  PanelLayout layout;
  Grid grid;
};

/// The width of the bands that tasks pack for themselves. A band that stays in the cache is the cheapest, but
/// each reads the left operand again.
int64_t choose_band_width(const MatMulPlan& plan, const PanelLayout& layout) {
  if (plan.geometry.rows > PanelLayout::kMostRows) return layout.columns();
  // Shorter pieces of rows are slow to fetch.
  constexpr int64_t kLeastWords = 96;
  const int64_t panel_bytes = layout.depth() * layout.panel_width() * int64_t{sizeof(Word)};
  const int64_t cached_panels = l2_cache_bytes() / 4 / std::max<int64_t>(panel_bytes, 1);
  const int64_t least_bands =
      plan.threads == 1 ? 1 : ceil_div(int64_t{4} * plan.threads, plan.geometry.count);
  const int64_t panels = std::max(std::min(cached_panels, layout.panels() / least_bands),
                                  ceil_div(kLeastWords, layout.panel_width()));
  return std::min(panels * layout.panel_width(), layout.columns());
}

/// Each task packs a band of one right operand. If those are too few, all threads share each whole matrix.
Step plan_with_packing(const MatMulPlan& plan) {
  // Less work than this, in multiplications, does not repay waking a thread.
  constexpr double kLeastSharedWork = 1 << 18;
  const PanelLayout layout = plan.layout();
  const int64_t count = plan.geometry.count;
  const int64_t rows = plan.geometry.rows;
  const int64_t width = choose_band_width(plan, layout);
  const int64_t bands = ceil_div(layout.columns(), width);
  const double work = static_cast<double>(count * rows) * static_cast<double>(layout.size());
  if (count * bands < int64_t{2} * plan.threads || work < kLeastSharedWork) {
    const ColumnBand whole(layout, layout.columns(), rows, plan.threads);
    const auto run = [plan, whole](KernelContext& context) {
      for (int64_t index = 0; index < plan.geometry.count; ++index)
        whole.multiply(plan, context, index, 0, scratch_floats(context), context.pool());
    };
    return plan.step("gemm with packing", run, layout.size());
  }
  const ColumnBand usual(layout, width, rows, 1);
  const ColumnBand last(layout, layout.columns() - (bands - 1) * width, rows, 1);
  const int64_t slice = in_whole_lines(usual.layout.size());
  const auto run = [=](KernelContext& context) {
    context.pool().for_each(count * bands, [&](int64_t task, int thread) {
      const ColumnBand& band = task % bands == bands - 1 ? last : usual;
      band.multiply(plan, context, task / bands, task % bands * width,
                    scratch_floats(context) + thread * slice, ThreadPool::serial());
    });
  };
  return plan.step("gemm with packing", run, slice * plan.threads);
}

/// A Transpose may have moved the batch to the columns, and then their number must not choose the order of a
/// sum.
bool may_have_batch_of_columns(const Wire& right) {
  if (!right.producer()) return false;
  const std::optional<Dims>& shape = right.fact.shape;
  return !shape || (shape->size() > 1 && !shape->back().is_known());
}

bool has_shallow_sums(const Kernels& kernels, const Wire& right) {
  const std::optional<Dims>& shape = right.fact.shape;
  if (!shape || shape->size() < 2) return false;
  const Dim& depth = (*shape)[shape->size() - 2];
  return depth.is_known() && is_one_block(kernels, depth.value());
}

Step plan_without_weights(const MatMulPlan& plan, bool may_use_dots) {
  if (may_use_dots && suits_dot_products(plan.products, plan.geometry.depth, plan.geometry.columns))
    return plan_dot_products(plan);
  return suits_product_in_place(plan) ? plan_product_in_place(plan) : plan_with_packing(plan);
}

std::unique_ptr<Kernel> lower_matmul(const Lowering& lowering) {
  if (!lowering.as<MatMul>()) return nullptr;
  const Kernels& kernels = lowering.kernels;
  const DType dtype = lowering.node.input(0)->fact.dtype;
  const ProductKernels* products = products_for(*kernels.matrices, dtype);
  if (!products || (!is_float32(dtype) && lowering.fused.terms.size() > 1)) return nullptr;
  std::shared_ptr<const Epilogue> epilogue;
  if (is_float32(dtype)) {
    epilogue = std::make_shared<Epilogue>(
        lowering, Epilogue::MainOp{.takes_addend = has_shallow_sums(kernels, *lowering.node.input(1))});
  }

  const Tensor* right = lowering.weights(1);
  const bool is_matrix = right && right->rank() == 2;
  const Bfloat16Kernels* bfloat16 = is_matrix && epilogue ? bfloat16_for(kernels, right->dim(0)) : nullptr;
  if (!is_matrix || (!bfloat16 && suits_dot_products(*products, right->dim(0), right->dim(1)))) {
    const bool has_fixed_columns = !may_have_batch_of_columns(*lowering.node.input(1));
    return make_kernel([&kernels, products, epilogue, has_fixed_columns](const StepShapes& shapes) {
      return plan_without_weights({kernels, *products, epilogue.get(), shapes},
                                  has_fixed_columns || shapes.input(1).size() == 1);
    });
  }
  if (epilogue && !bfloat16) {
    if (auto narrow = NarrowWeights::of_product(lowering)) {
      return make_kernel(
          [&kernels, products, epilogue, weights = std::move(*narrow)](const StepShapes& shapes) {
            return weights.plan({kernels, *products, epilogue.get(), shapes});
          },
          {1});
    }
  }
  return make_kernel(
      [&kernels, products, epilogue, weights = pack(lowering, *products, *right, bfloat16), bfloat16,
       depth = right->dim(0)](const StepShapes& shapes) {
        if (!bfloat16) return plan_with_weights({kernels, *products, epilogue.get(), shapes}, weights);
        const Epilogue::Bound bound = epilogue->bind(shapes);
        return float_product_step(
            "gemm bf16", {weights, float_pixels(bfloat16, depth), bound.rows(), shapes.threads}, bound);
      },
      {1});
}

bool is_number(DType dtype) { return is_float(dtype) || is_integer(dtype); }

const KernelRegistration kRegistration{is_number, {lower_matmul}};

}  // namespace
}  // namespace sardonyx::cpu
