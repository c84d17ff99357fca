#include "cpu/quantized/blocked_product.h"

#include <algorithm>
#include <array>

namespace sardonyx::cpu {
namespace {

// Fewer bytes than this are read sooner than another thread joins in.
constexpr int64_t kLeastBytesOfTask = 16 << 10;
// Memory takes a while to reach its speed, so a thread's share is cut further only into tasks of this size.
constexpr int64_t kBytesOfLongTask = 512 << 10;
// Enough to even out the threads.
constexpr int64_t kTasksPerThread = 4;
// Rows of bytes that stay in the second-level cache while the weights pass, in whole tiles.
constexpr int64_t kMostRoundedRows = 132;

}  // namespace

BlockedProduct::BlockedProduct(const Lowering& lowering, const MatMulNBits::Settings& settings,
                               const MatMulNBits::Weights& source, const float* levels)
    : kernels_(lowering.kernels),
      settings_(settings),
      weights_(lowering, settings, source, levels),
      layout_(lowering.kernels, settings.depth, settings.columns) {}

const char* BlockedProduct::description(int64_t rows) const {
  if (rounded_parts() > 0) return "blocked gemm in int8";
  return rows == 1 ? "blocked matrix-vector" : "blocked gemm";
}

int64_t BlockedProduct::scratch_floats(int64_t rows, int threads) const {
  if (rounded_parts() > 0)
    return rounded_parts() * rows * rounded_row_bytes(weights_.matrix()) / int64_t{sizeof(float)};
  return rows <= kFewRows ? rows * weights_.padded_depth() : panel_floats() * threads;
}

void BlockedProduct::multiply(const Call& call) const {
  if (call.rows == 0) return;
  if (rounded_parts() > 0) return multiply_in_bytes(call);
  return call.rows <= kFewRows ? multiply_few_rows(call) : multiply_with_panels(call);
}

int64_t BlockedProduct::rounded_parts() const {
  using enum MatMulNBits::Rounding;
  return settings_.rounding == kTwoBytes ? 2 : settings_.rounding == kOneByte ? 1 : 0;
}

int64_t BlockedProduct::column_parts(int64_t rows, int threads) const {
  if (threads == 1) return 1;
  const int64_t bytes = std::min(rows, kMostRoundedRows) * weights_.bundles() * weights_.matrix().blocks *
                        weights_.matrix().record_bytes;
  const int64_t tasks = threads * std::clamp<int64_t>(bytes / threads / kBytesOfLongTask, 1, kTasksPerThread);
  return std::clamp<int64_t>(bytes / kLeastBytesOfTask, 1, std::min(tasks, weights_.bundles()));
}

Range BlockedProduct::columns_of(int64_t parts, int64_t part) const {
  const Range bundles = share_of(weights_.bundles(), parts, part);
  return {bundles.begin * weights_.bundle_columns(),
          std::min(bundles.end * weights_.bundle_columns(), settings_.columns)};
}

int64_t BlockedProduct::panel_floats() const {
  return in_whole_lines(round_up(layout_.block_depth(), kLeastBlock) * layout_.panel_width());
}

void BlockedProduct::multiply_few_rows(const Call& call) const {
  FewRows left{call.left, call.rows, settings_.depth, layout_.block_depth()};
  if (const int64_t pitch = weights_.padded_depth(); pitch != left.depth) {
    for (int64_t row = 0; row < call.rows; ++row) {
      float* padded = call.scratch + row * pitch;
      std::fill(std::copy_n(call.left + row * left.depth, left.depth, padded), padded + pitch, 0.0F);
    }
    left.data = call.scratch;
  }
  const int64_t parts = column_parts(call.rows, call.pool.threads());
  call.pool.for_each(parts, [&](int64_t part, int /*thread*/) {
    const Range columns = columns_of(parts, part);
    kernels_.blocked_floats->multiply(weights_.matrix(), left, columns.begin / weights_.bundle_columns(),
                                      columns.size(), call.out.at(0, columns.begin));
    call.finish({0, call.rows}, columns);
  });
}

void BlockedProduct::multiply_with_panels(const Call& call) const {
  const Grid grid(layout_, call.rows, call.pool.threads());
  call.pool.for_each(grid.size(), [&](int64_t block, int thread) {
    const Range rows = grid.rows(block);
    std::array<const float*, PanelLayout::kMostRows> pointers;
    for (int64_t i = 0; i < rows.size(); ++i) pointers[i] = call.left + (rows.begin + i) * settings_.depth;
    multiply_panels({std::span(pointers).first(rows.size())}, grid.columns(block), call.out.at(rows.begin, 0),
                    call.scratch + thread * panel_floats());
    call.finish(rows, grid.columns(block));
  });
}

void BlockedProduct::multiply_panels(const LeftRows& left, Range columns, const Destination& out,
                                     float* panel) const {
  layout_.for_panels(left, nullptr, columns, [&](PanelOperands job, const PanelLayout::Stage& stage) {
    const int64_t end = stage.first_column + job.columns;
    for (int64_t column = stage.first_column; column < end; column += job.columns) {
      job.columns = std::min(layout_.panel_width(), end - column);
      job.panel = job.upcoming = panel;
      kernels_.blocked_floats->unpack(weights_.matrix(), job.shift, round_up(job.segment_length, kLeastBlock),
                                      column, job.columns, panel);
      kernels_.float_tiles.multiply_panel(
          job, out.at(0, column).partial(stage.is_first_block, stage.is_last_block));
    }
  });
}

void BlockedProduct::multiply_in_bytes(const Call& call) const {
  const BlockedMatrix& matrix = weights_.matrix();
  const int64_t pitch = rounded_parts() * rounded_row_bytes(matrix);
  const int64_t most_rows = kMostRoundedRows / rounded_parts();
  auto* rounded = reinterpret_cast<std::byte*>(call.scratch);
  call.pool.for_ranges(call.rows, settings_.depth, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      kernels_.blocked_bytes->round_row(matrix, call.left + row * settings_.depth, settings_.depth,
                                        rounded_parts(), rounded + row * pitch);
    }
  });
  const int64_t parts = column_parts(call.rows, call.pool.threads());
  call.pool.for_each(ceil_div(call.rows, most_rows) * parts, [&](int64_t task, int /*thread*/) {
    const int64_t first = task / parts * most_rows;
    const int64_t rows = std::min(most_rows, call.rows - first);
    const RoundedRows left{rounded + first * pitch, rows * rounded_parts(), rounded_parts()};
    const Range columns = columns_of(parts, task % parts);
    kernels_.blocked_bytes->multiply(matrix, left, columns.begin / weights_.bundle_columns(), columns.size(),
                                     call.out.at(first, columns.begin));
    call.finish({first, first + rows}, columns);
  });
}

}  // namespace sardonyx::cpu
