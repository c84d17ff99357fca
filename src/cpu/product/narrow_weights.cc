#include "cpu/product/narrow_weights.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "base/interruption.h"
#include "cpu/kernels/matrices/cache_rows.h"
#include "ops/attention/cached_attention.h"
#include "ops/elementwise/clip.h"
#include "ops/elementwise/unary.h"
#include "ops/nn/normalization.h"

namespace sardonyx::cpu {
namespace {

/// Floats that stay in the second-level cache are read as fast as they can be multiplied.
constexpr int64_t kLeastNarrowedFloats = 128 << 10;
/// A wide matrix of this size is a vocabulary, whatever comes before it.
constexpr int64_t kLeastVocabularyFloats = 8 << 20;
/// Up to this many tiles each widen a panel for themselves, which costs less than storing it.
constexpr int64_t kMostWideningTiles = 4;

bool holds_exactly(const NarrowTiles& tiles, const Tensor& matrix, ThreadPool& pool) {
  constexpr int64_t kPiece = 2048;
  std::atomic<bool> holds = true;
  pool.for_ranges(matrix.size(), 1, [&](int64_t begin, int64_t end) {
    std::array<uint16_t, kPiece> unused;
    for (; begin < end && holds; begin += kPiece) {
      if (!tiles.narrow(matrix.data<float>() + begin, std::min(kPiece, end - begin), unused.data()))
        holds = false;
    }
  });
  return holds;
}

const Node* computer_of(const Wire* wire) {
  const Node* node = wire ? wire->producer() : nullptr;
  while (node && (node->op->is_view() || node->is("Transpose"))) node = node->input(0)->producer();
  return node;
}

/// Whether a term is any activation but the smooth ones of transformers.
bool may_rectify(const Node* node) {
  constexpr std::array kSmooth = {Opcode::kGelu, Opcode::kGeluTanh, Opcode::kSwish, Opcode::kSigmoid};
  return node && std::ranges::any_of(Fused::of(*node).terms, [&](const Fused::Term& term) {
           const auto* unary = dynamic_cast<const UnaryOp*>(term.op.get());
           return unary ? std::ranges::count(kSmooth, unary->function) == 0
                        : dynamic_cast<const Clip*>(term.op.get()) != nullptr;
         });
}

/// A product with many zeros on its left gains more from skipping those, which only float panels can do.
bool has_few_zeros(const Wire& left) {
  const Node* node = computer_of(&left);
  if (!node || may_rectify(node)) return false;
  const Fused fused = Fused::of(*node);
  const Op* first = fused.terms.front().op.get();
  if (dynamic_cast<const LayerNorm*>(first) || node->as<FusedAttention>() || node->as<CachedAttention>())
    return true;
  // Further inputs may be gates.
  return dynamic_cast<const MatMul*>(first) &&
         std::ranges::none_of(std::span(node->inputs()).subspan(2),
                              [](const Wire* input) { return may_rectify(computer_of(input)); });
}

/// Readers that chose differently would hold the matrix in both forms.
bool suits_every_reader(const Wire& weights) {
  return std::ranges::all_of(weights.uses(),
                             [](const Use& use) { return has_few_zeros(*use.node->input(0)); });
}

}  // namespace

std::optional<NarrowWeights> NarrowWeights::of_product(const Lowering& lowering) {
  const Kernels& kernels = lowering.kernels;
  ThreadPool& pool = lowering.pool;
  const Tensor& matrix = *lowering.weights(1);
  const int64_t depth = matrix.dim(0);
  const int64_t columns = matrix.dim(1);
  const bool is_vocabulary = matrix.size() >= kLeastVocabularyFloats && columns >= 2 * depth;
  if (matrix.size() < kLeastNarrowedFloats || !(is_vocabulary || suits_every_reader(*lowering.node.input(1))))
    return std::nullopt;
  const PanelLayout layout(kernels, depth, columns);
  if (layout.panel_width() != int64_t{kernels.float_tiles.usual_panel_vectors} * kernels.lanes)
    return std::nullopt;
  // Widening float16 takes fewer instructions.
  const std::array types = {kernels.matrices->caches->float16_tiles,
                            kernels.matrices->caches->bfloat16_tiles};
  const auto exact = std::ranges::find_if(
      types, [&](const NarrowTiles* tiles) { return tiles->narrow && holds_exactly(*tiles, matrix, pool); });
  if (exact == types.end()) return std::nullopt;
  NarrowWeights weights(layout, **exact);
  weights.data_ = pack_into(&lowering.memory, layout.size() / 2, [&](float* words) {
    // Rows are read in long pieces, but not for more panels than the cache can keep a line open for.
    constexpr int64_t kTogether = 8;
    pool.for_each(ceil_div(layout.panels(), kTogether), [&](int64_t task, int /*thread*/) {
      weights.pack(matrix.data<float>(),
                   {task * kTogether, std::min((task + 1) * kTogether, layout.panels())},
                   reinterpret_cast<uint16_t*>(words));
    });
  });
  return weights;
}

void NarrowWeights::pack(const float* matrix, Range panels, uint16_t* packed) const {
  layout_.for_blocks(0, [&](int64_t first_row, int64_t rows, int64_t /*offset*/) {
    uint16_t* const block = packed + offset(first_row, rows, 0);
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const int64_t column = panel * layout_.panel_width();
        const int64_t width = layout_.stored_width(panel);
        const int64_t count = std::min(width, layout_.columns() - column);
        uint16_t* out = block + column * rows + row * width;
        tiles_->narrow(matrix + (first_row + row) * layout_.columns() + column, count, out);
        std::fill(out + count, out + width, 0);
      }
    }
  });
}

void NarrowWeights::multiply(const Tiles& floats, PanelOperands job, const PanelLayout::Stage& stage,
                             const Destination& out, float* widened) const {
  const int64_t depth = job.segment_length;
  const uint16_t* panel =
      reinterpret_cast<const uint16_t*>(data_.get()) + offset(job.shift, depth, stage.first_column);
  const int64_t size = depth * round_up(job.columns, floats.lanes);
  const int64_t tiles = ceil_div(job.row_count, layout_.tile_rows());
  int64_t first_rows = 0;
  if (job.columns < layout_.panel_width()) {
    tiles_->widen(panel, size, widened);
  } else if (tiles <= kMostWideningTiles) {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      const Range rows = share_of(job.row_count, tiles, tile);
      tiles_->multiply({job.rows + rows.begin, rows.size(), job.shift, depth, panel, stage.joins, nullptr},
                       out.at(rows.begin, 0));
    }
    return;
  } else {
    // The first tile widens the panel for the others, in time that its multiplications leave free.
    first_rows = ceil_div(job.row_count, tiles);
    tiles_->multiply({job.rows, first_rows, job.shift, depth, panel, false, widened}, out);
  }
  job.rows += first_rows;
  job.row_count -= first_rows;
  job.panel = widened;
  job.upcoming = reinterpret_cast<const Word*>(panel + size);
  floats.multiply_panel(job, out.at(first_rows, 0));
}

Step NarrowWeights::plan(const MatMulPlan& plan) const {
  const Grid grid(layout_, plan.geometry.rows, plan.threads);
  const int64_t slice = in_whole_lines(layout_.block_depth() * layout_.panel_width());
  const auto run = [this, plan, grid, slice](KernelContext& context) {
    const Destination out = plan.destination(context);
    context.pool().for_each(grid.size(), [&](int64_t block, int thread) {
      Interruption::check();
      const Range rows = grid.rows(block);
      std::array<const Word*, PanelLayout::kMostRows> left;
      for (int64_t row = rows.begin; row < rows.end; ++row)
        left[row - rows.begin] = plan.input(context, 0) + row * layout_.depth();
      const auto take = [&](const PanelOperands& job, const PanelLayout::Stage& stage) {
        multiply(plan.kernels.float_tiles, job, stage,
                 out.at(rows.begin, stage.first_column).partial(stage.is_first_block, stage.is_last_block),
                 scratch_floats(context) + thread * slice);
      };
      layout_.for_panels({std::span(left).first(rows.size())}, nullptr, grid.columns(block), take);
      plan.finish(context, rows, grid.columns(block));
    });
  };
  return plan.step("gemm of 16-bit weights", run, slice * plan.threads);
}

}  // namespace sardonyx::cpu
