#include "cpu/product/unpacked_products.h"

#include <algorithm>
#include <cstring>

namespace sardonyx::cpu {
namespace {

// So many small products, with their operands, stay in the first-level cache.
constexpr int64_t kWordsOfRun = 2048;

/// Some adjacent products whose operands lie at equal distances, or a part of one product.
struct Run {
  int64_t first;
  int64_t count;
  Range part;
};

/// Shares out products that may each be cut along an axis of `length`, at multiples of `grain`.
void for_runs(const MatMulPlan& plan, int64_t length, int64_t grain, ThreadPool& pool,
              FunctionRef<void(const Run&)> body) {
  const MatMul::Geometry& geometry = plan.geometry;
  const int64_t grains = ceil_div(length, grain);
  const int64_t results = geometry.rows * geometry.columns;
  const int64_t longest_run =
      ceil_div(kWordsOfRun, plan.in_words(results + (geometry.rows + geometry.columns) * geometry.depth));
  const int64_t cost = ceil_div(results, grains) * (geometry.depth + 1);
  const int64_t inner = geometry.batch.back();
  pool.for_ranges(geometry.count * grains, cost, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t first = begin / grains;
      const Range part{begin % grains, std::min(grains, end - first * grains)};
      const int64_t count =
          part.size() < grains ? 1 : std::min({(end - begin) / grains, inner - first % inner, longest_run});
      body(
          {.first = first, .count = count, .part = {part.begin * grain, std::min(part.end * grain, length)}});
      begin += count * part.size();
    }
  });
}

/// The whole products of a run.
StackedProducts products_of(const MatMulPlan& plan, const Run& run, const Word* left, const Word* right,
                            const Destination& out) {
  const MatMul::Geometry& geometry = plan.geometry;
  const int64_t depth = geometry.depth;
  return {.left = {.data = left + plan.in_words(geometry.left_offset(run.first)),
                   .pitch = plan.in_words(depth),
                   .step = plan.in_words(geometry.left_strides.back() * geometry.rows * depth)},
          .right = {.data = right + plan.in_words(geometry.right_offset(run.first)),
                    .pitch = plan.in_words(geometry.columns),
                    .step = plan.in_words(geometry.right_strides.back() * depth * geometry.columns)},
          .count = run.count,
          .rows = geometry.rows,
          .depth = depth,
          .columns = geometry.columns,
          .out = out.at(run.first * geometry.rows, 0)};
}

template <size_t kWords>
void copy_columns(const Word* matrix, int64_t depth, int64_t columns, Word* out) {
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t k = 0; k < depth; ++k, out += kWords)
      std::memcpy(out, matrix + (k * columns + column) * kWords, kWords * sizeof(Word));
  }
}

/// Each right operand as [columns, depth].
const Word* right_columns(const MatMulPlan& plan, const KernelContext& context) {
  const int64_t depth = plan.geometry.depth;
  const int64_t columns = plan.geometry.columns;
  const Word* right = plan.input(context, 1);
  if (columns == 1) return right;
  const auto copy = plan.products.words == 1 ? copy_columns<1> : copy_columns<2>;
  const int64_t size = plan.in_words(depth * columns);
  context.pool().for_ranges(context.input(1).size() / (depth * columns), size,
                            [&](int64_t begin, int64_t end) {
                              for (int64_t i = begin; i < end; ++i)
                                copy(right + i * size, depth, columns, scratch_floats(context) + i * size);
                            });
  return scratch_floats(context);
}

}  // namespace

bool suits_dot_products(const ProductKernels& products, int64_t depth, int64_t columns) {
  // Each result costs a sum across the lanes, which is worth about this many terms.
  constexpr int64_t kLeastDepthOfColumn = 9;
  return columns == 1 || (2 * columns <= products.elements && depth >= kLeastDepthOfColumn * columns);
}

Step plan_dot_products(const MatMulPlan& plan) {
  const auto run = [plan](KernelContext& context) {
    const Word* right = right_columns(plan, context);
    const Destination out = plan.destination(context);
    const int64_t rows = plan.geometry.rows;
    constexpr int64_t kLeastRows = 4;
    for_runs(plan, rows, kLeastRows, context.pool(), [&](const Run& piece) {
      StackedProducts job = products_of(plan, piece, plan.input(context, 0), right, out);
      job.left.data += piece.part.begin * job.left.pitch;
      job.right.pitch = job.left.pitch;
      job.rows = piece.part.size();
      job.out = job.out.at(piece.part.begin, 0);
      plan.products.multiply_by_columns(job);
      const int64_t first_row = piece.first * rows + piece.part.begin;
      plan.finish(context, {first_row, first_row + job.count * job.rows}, {0, job.columns});
    });
  };
  const MatMul::Geometry& geometry = plan.geometry;
  const int64_t right_size = geometry.right_offset(geometry.count - 1) + geometry.depth * geometry.columns;
  return plan.step("matrix-vector", run, geometry.columns == 1 ? 0 : plan.in_words(right_size));
}

bool suits_product_in_place(const MatMulPlan& plan) {
  // Packing, and calling the tiles, take as long as their greater speed saves on this many vectors.
  constexpr int64_t kMostMultiplyAdds = 4096;
  const MatMul::Geometry& geometry = plan.geometry;
  const int64_t vectors = geometry.depth * ceil_div(geometry.columns, plan.products.elements);
  constexpr int64_t kLongRow = 256;
  if (geometry.depth <= kShallowDepth && geometry.columns >= kLongRow) return true;
  return geometry.rows <= kRowsInPlace || vectors <= kMostMultiplyAdds / geometry.rows;
}

Step plan_product_in_place(const MatMulPlan& plan) {
  std::vector<Range> blocks;
  plan.layout().for_blocks(
      0, [&](int64_t first, int64_t depth, int64_t /*offset*/) { blocks.push_back({first, first + depth}); });
  return plan.step("gemm in place", [plan, blocks](KernelContext& context) {
    constexpr int64_t kLeastColumns = 64;
    const Destination out = plan.destination(context);
    const int64_t rows = plan.geometry.rows;
    for_runs(plan, plan.geometry.columns, kLeastColumns, context.pool(), [&](const Run& piece) {
      const StackedProducts whole =
          products_of(plan, piece, plan.input(context, 0), plan.input(context, 1), out);
      const int64_t skipped = plan.in_words(piece.part.begin);
      for (const Range& block : blocks) {
        StackedProducts job = whole;
        job.left.data += plan.in_words(block.begin);
        job.right.data += block.begin * job.right.pitch + skipped;
        job.depth = block.size();
        job.columns = piece.part.size();
        job.out = whole.out.at(0, skipped).partial(&block == &blocks.front(), &block == &blocks.back());
        plan.products.multiply_in_place(job);
      }
      plan.finish(context, {piece.first * rows, (piece.first + piece.count) * rows}, piece.part);
    });
  });
}

}  // namespace sardonyx::cpu
