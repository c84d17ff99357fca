// Products with weights that stay quantised. In float32 they have the bits of a MatMul with the same weights.

#include <algorithm>
#include <array>

#include "cpu/epilogue.h"
#include "cpu/quantized/packed_blocks.h"

namespace sardonyx::cpu {
namespace {

// Fewer bytes than this are read sooner than another thread joins in.
constexpr int64_t kLeastBytesOfTask = 16 << 10;
// Enough to even out the threads, yet each streams memory for long.
constexpr int64_t kTasksPerThread = 4;
// Rows of bytes that stay in the second-level cache while the weights pass.
constexpr int64_t kMostRoundedRows = 128;

class BlockedProduct {
 public:
  BlockedProduct(const Lowering& lowering, const MatMulNBits::Settings& settings,
                 const MatMulNBits::Weights& source)
      : kernels_(lowering.kernels),
        settings_(settings),
        weights_(lowering, settings, source),
        layout_(lowering.kernels, settings.depth, settings.columns),
        epilogue_(lowering, Epilogue::MainOp{lowering.has_input(MatMulNBits::kBias)
                                                 ? std::optional<size_t>(MatMulNBits::kBias)
                                                 : std::nullopt}) {}

  Step plan(const StepShapes& shapes) const {
    const Epilogue::Bound bound = epilogue_.bind(shapes);
    if (settings_.may_round_left) return plan_in_bytes(bound, shapes.threads);
    return bound.rows() == 1 ? plan_one_row(bound, shapes.threads) : plan_with_panels(bound, shapes.threads);
  }

 private:
  /// Into how many parts the columns are cut.
  int64_t column_parts(int64_t rows, int threads) const {
    const int64_t bytes = weights_.bundles() * weights_.matrix().blocks * weights_.matrix().record_bytes;
    const int64_t most = threads == 1 ? 1 : std::min(threads * kTasksPerThread, weights_.bundles());
    return std::clamp<int64_t>(std::min(rows, kMostRoundedRows) * bytes / kLeastBytesOfTask, 1, most);
  }

  Range columns_of(int64_t parts, int64_t part) const {
    const Range bundles = share_of(weights_.bundles(), parts, part);
    return {bundles.begin * weights_.bundle_columns(),
            std::min(bundles.end * weights_.bundle_columns(), settings_.columns)};
  }

  Step plan_one_row(const Epilogue::Bound& bound, int threads) const {
    const int64_t filled = weights_.padded_depth() == settings_.depth ? 0 : weights_.padded_depth();
    const auto run = [this, bound, filled, parts = column_parts(1, threads)](KernelContext& context) {
      const float* row = floats(context, 0);
      if (filled != 0) {
        float* copy = scratch_floats(context);
        std::fill(std::copy_n(row, settings_.depth, copy), copy + filled, 0.0F);
        row = copy;
      }
      const Destination out = bound.destination(context);
      context.pool().for_each(parts, [&](int64_t part, int /*thread*/) {
        const Range columns = columns_of(parts, part);
        kernels_.blocked_floats->multiply_row(weights_.matrix(), row, settings_.depth, layout_.block_depth(),
                                              columns.begin / weights_.bundle_columns(), columns.size(),
                                              out.at(0, columns.begin));
        bound.finish(context, {0, 1}, columns);
      });
    };
    return bound.step("blocked matrix-vector", run, filled);
  }

  /// Unpacks each panel just before the tiles read it.
  void multiply_panels(const LeftRows& left, Range columns, const Destination& out, float* panel) const {
    layout_.for_panels(left, nullptr, columns, [&](PanelOperands job, const PanelLayout::Stage& stage) {
      const int64_t end = stage.first_column + job.columns;
      for (int64_t column = stage.first_column; column < end; column += job.columns) {
        job.columns = std::min(layout_.panel_width(), end - column);
        job.panel = job.upcoming = panel;
        kernels_.blocked_floats->unpack(weights_.matrix(), job.shift,
                                        round_up(job.segment_length, kLeastBlock), column, job.columns,
                                        panel);
        kernels_.float_tiles.multiply_panel(
            job, out.at(0, column).partial(stage.is_first_block, stage.is_last_block));
      }
    });
  }

  Step plan_with_panels(const Epilogue::Bound& bound, int threads) const {
    const int64_t slice =
        in_whole_lines(round_up(layout_.block_depth(), kLeastBlock) * layout_.panel_width());
    const auto run = [this, bound, slice,
                      grid = Grid(layout_, bound.rows(), threads)](KernelContext& context) {
      const Destination out = bound.destination(context);
      context.pool().for_each(grid.size(), [&](int64_t block, int thread) {
        const Range rows = grid.rows(block);
        std::array<const float*, PanelLayout::kMostRows> pointers;
        for (int64_t i = 0; i < rows.size(); ++i)
          pointers[i] = floats(context, 0) + (rows.begin + i) * settings_.depth;
        multiply_panels({std::span(pointers).first(rows.size())}, grid.columns(block), out.at(rows.begin, 0),
                        scratch_floats(context) + thread * slice);
        bound.finish(context, rows, grid.columns(block));
      });
    };
    return bound.step("blocked gemm", run, slice * threads);
  }

  Step plan_in_bytes(const Epilogue::Bound& bound, int threads) const {
    const int64_t rows = bound.rows();
    const int64_t code_floats = in_whole_lines(rows * weights_.padded_depth() / int64_t{sizeof(float)});
    const int64_t parts = column_parts(rows, threads);
    const auto run = [this, bound, rows, code_floats, parts](KernelContext& context) {
      const BlockedMatrix& matrix = weights_.matrix();
      const int64_t pitch = weights_.padded_depth();
      auto* codes = reinterpret_cast<int8_t*>(context.scratch());
      auto* summaries = reinterpret_cast<BlockSummary*>(scratch_floats(context) + code_floats);
      context.pool().for_ranges(rows, pitch, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          kernels_.blocked_bytes->round_row(floats(context, 0) + row * settings_.depth, settings_.depth,
                                            matrix.block, codes + row * pitch,
                                            summaries + row * matrix.blocks);
        }
      });
      const Destination out = bound.destination(context);
      context.pool().for_each(ceil_div(rows, kMostRoundedRows) * parts, [&](int64_t task, int /*thread*/) {
        const int64_t first = task / parts * kMostRoundedRows;
        const RoundedRows left{codes + first * pitch, summaries + first * matrix.blocks,
                               std::min(kMostRoundedRows, rows - first)};
        const Range columns = columns_of(parts, task % parts);
        kernels_.blocked_bytes->multiply(matrix, left, columns.begin / weights_.bundle_columns(),
                                         columns.size(), out.at(first, columns.begin));
        bound.finish(context, {first, first + left.count}, columns);
      });
    };
    constexpr int64_t kSummaryFloats = sizeof(BlockSummary) / sizeof(float);
    return bound.step("blocked gemm in int8", run,
                      code_floats + rows * weights_.matrix().blocks * kSummaryFloats);
  }

  const Kernels& kernels_;
  MatMulNBits::Settings settings_;
  BlockedWeights weights_;
  PanelLayout layout_;
  Epilogue epilogue_;
};

std::unique_ptr<Kernel> lower_matmul_nbits(const Lowering& lowering) {
  const auto* product = lowering.as<MatMulNBits>();
  if (!product || !product->has_plain_weights(lowering.node)) return nullptr;
  const MatMulNBits::Weights source(product->settings, *lowering.weights(MatMulNBits::kCodes),
                                    *lowering.weights(MatMulNBits::kScales),
                                    lowering.weights(MatMulNBits::kZeroPoints));
  std::vector<size_t> packed = {MatMulNBits::kCodes, MatMulNBits::kScales};
  if (lowering.has_input(MatMulNBits::kZeroPoints)) packed.push_back(MatMulNBits::kZeroPoints);
  return make_kernel([blocked = BlockedProduct(lowering, product->settings, source)](
                         const StepShapes& shapes) { return blocked.plan(shapes); },
                     std::move(packed));
}

const KernelRegistration kRegistration{lower_matmul_nbits};

}  // namespace
}  // namespace sardonyx::cpu
