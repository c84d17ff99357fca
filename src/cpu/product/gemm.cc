#include "cpu/product/gemm.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include "base/interruption.h"
#include "cpu/kernels/matrices/matrices.h"
#include "cpu/product/sparse_product.h"
#include "cpu/weight_memory.h"

namespace sardonyx::cpu {
namespace {

// A block is deep enough to make the cost of storing a tile small. One of its panels and the next, which is
// being prefetched, leave most of the second-level cache to the rows.
constexpr int64_t kMostBlockDepth = 768;
constexpr int64_t kMostPanelWords = 24576;
constexpr int64_t kFewRows = 48;
// Rows that leave half of the first-level cache to a panel.
constexpr int64_t kNearWords = 4096;
// Fewer multiplications than this do not repay waking a thread.
constexpr int64_t kLeastWorkOfTask = 1 << 17;

/// The width that needs the least time for a row: its multiplications, and its share of the loads.
int64_t choose_panel_width(const Tiles& tiles, int64_t columns) {
  if (tiles.has_fixed_width) return int64_t{tiles.most_panel_vectors} * tiles.lanes;
  const auto panel_cost = [&](int64_t vectors) {
    if (vectors == 0) return 0.0;
    const auto rows = static_cast<double>(tiles.tile_rows[vectors - 1]);
    const auto width = static_cast<double>(vectors);
    constexpr double kCostOfBroadcast = 0.35;
    return width + kCostOfBroadcast + width / rows;
  };
  const int64_t vectors = ceil_div(columns, tiles.lanes);
  const auto cost = [&](int64_t width) {
    const int64_t whole_panels = vectors / width;
    return static_cast<double>(whole_panels) * panel_cost(width) + panel_cost(vectors % width);
  };

  int64_t best = 1;
  for (int64_t width = 2; width <= tiles.most_panel_vectors; ++width) {
    if (cost(width) < cost(best)) best = width;
  }
  return best * tiles.lanes;
}

/// It is the same for panels of every width, since a batch may be the columns and must not change a sum's
/// order.
int64_t most_block_depth(const Tiles& tiles) {
  return std::min(kMostBlockDepth, kMostPanelWords / (int64_t{tiles.most_panel_vectors} * tiles.lanes));
}

}  // namespace

bool is_one_block(const Kernels& kernels, int64_t depth) {
  return depth <= most_block_depth(kernels.float_tiles);
}

PanelLayout::PanelLayout(const Kernels& kernels, const Tiles& tiles, int64_t segment_length, int64_t columns,
                         int64_t segments)
    : kernels_(&kernels),
      tiles_(&tiles),
      depth_(segments * segment_length),
      columns_(columns),
      padded_columns_(round_up(columns, tiles.lanes)),
      panel_width_(choose_panel_width(tiles, columns)) {
  const int64_t most_depth = tiles.multiply_panel ? most_block_depth(tiles) : std::max<int64_t>(depth_, 1);
  if (segment_length > most_depth) {
    const int64_t length = round_up(ceil_div(segment_length, ceil_div(segment_length, most_depth)), 16);
    for (int64_t segment = 0; segment < segments; ++segment) {
      for (int64_t skip = 0; skip < segment_length; skip += length) {
        blocks_.push_back({.first_row = segment * segment_length + skip,
                           .first_segment = segment,
                           .segments = 1,
                           .skip = skip,
                           .length = std::min(length, segment_length - skip)});
      }
    }
  } else {
    const int64_t count = ceil_div(segments, most_depth / std::max<int64_t>(segment_length, 1));
    for (int64_t block = 0; block < count; ++block) {
      const Range part = share_of(segments, count, block);
      blocks_.push_back({.first_row = part.begin * segment_length,
                         .first_segment = part.begin,
                         .segments = part.size(),
                         .skip = 0,
                         .length = segment_length});
    }
  }
  for (const Block& block : blocks_) block_depth_ = std::max(block_depth_, block.depth());
}

PanelLayout PanelLayout::with_columns(int64_t columns) const {
  PanelLayout part = *this;
  part.columns_ = columns;
  part.padded_columns_ = round_up(columns, tiles_->lanes);
  return part;
}

void PanelLayout::skip_zeros_with(const Word* packed, int64_t count, ThreadPool& pool, WeightMemory& memory) {
  if (tiles_ != &kernels_->float_tiles ||
      panel_width_ != int64_t{tiles_->usual_panel_vectors} * tiles_->lanes ||
      !suits_sparse_product(*kernels_, blocks_.front().length, columns_))
    return;
  // Zero times an infinite weight is NaN.
  const auto are_finite = [&] {
    std::atomic<bool> is_finite = true;
    pool.for_ranges(count, 1, [&](int64_t begin, int64_t end) {
      float sum = 0;
      kernels_->reduce_rows(Reduction::kSum, packed + begin, 1, end - begin, 1, &sum);
      if (!std::isfinite(sum)) is_finite = false;
    });
    return is_finite.load();
  };
  if (memory.remember(are_finite)) zero_bias_ = std::make_shared<std::vector<float>>(columns_);
}

void PanelLayout::for_blocks(int64_t panel, FunctionRef<void(int64_t, int64_t, int64_t)> body) const {
  for (const Block& block : blocks_)
    body(block.first_row, block.depth(), offset(block, panel * panel_width_));
}

void PanelLayout::pack_panel(const MatrixSource& source, int64_t panel, Word* packed) const {
  const int64_t width = stored_width(panel);
  const int64_t count = std::min(width, columns_ - panel * panel_width_);
  const float* data = source.data + panel * panel_width_ * source.column_stride;
  const auto gather = [&](int64_t first_row, int64_t rows, float* out) {
    const float* in = data + first_row * source.depth_stride;
    if (count < width) std::fill_n(out, rows * width, 0.0F);
    if (source.column_stride == 1) {
      kernels_->elementwise({.opcode = Opcode::kCopy,
                             .a = {in, source.depth_stride},
                             .out = out,
                             .out_pitch = width,
                             .rows = rows,
                             .columns = count});
    } else if (source.depth_stride == 1) {
      kernels_->transpose(in, source.column_stride, count, rows, out, width);
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t i = 0; i < count; ++i)
          out[row * width + i] = in[row * source.depth_stride + i * source.column_stride];
      }
    }
  };
  if (source.taps == 1) {
    return for_blocks(
        panel, [&](int64_t first_row, int64_t rows, int64_t at) { gather(first_row, rows, packed + at); });
  }
  std::vector<float> by_channel(depth_ * width);
  gather(0, depth_, by_channel.data());
  const int64_t channels = depth_ / source.taps;
  for_blocks(panel, [&](int64_t first_row, int64_t rows, int64_t at) {
    for (int64_t row = first_row; row < first_row + rows; ++row, at += width) {
      std::copy_n(&by_channel[(row % channels * source.taps + row / channels) * width], width, packed + at);
    }
  });
}

void PanelLayout::pack_panels(const MatrixSource& source, Range panels, Word* packed) const {
  // Rows are read in long pieces, but not for more panels than the cache can keep a line open for.
  constexpr int64_t kMostTogether = 8;
  const bool has_rows = source.column_stride == 1 && source.taps == 1;
  const int64_t whole_end = has_rows ? std::min(panels.end, columns_ / panel_width_) : 0;
  int64_t panel = panels.begin;
  while (panel < whole_end) {
    const int64_t count = std::min(kMostTogether, whole_end - panel);
    const int64_t column = panel * panel_width_;
    for (const Block& block : blocks_) {
      kernels_->matrices->copy_to_panels(source.data + block.first_row * source.depth_stride + column,
                                         source.depth_stride, block.depth(), count, panel_width_,
                                         packed + offset(block, column));
    }
    panel += count;
  }
  for (; panel < panels.end; ++panel) pack_panel(source, panel, packed);
}

void PanelLayout::pack(const MatrixSource& source, Word* packed) const {
  pack_panels(source, {0, panels()}, packed);
}

void PanelLayout::pack(const MatrixSource& source, Word* packed, ThreadPool& pool) const {
  pool.for_ranges(panels(), depth_ * panel_width_,
                  [&](int64_t begin, int64_t end) { pack_panels(source, {begin, end}, packed); });
}

template <class Body, class TakeAll>
void PanelLayout::walk(const LeftRows& left, const Word* packed, Range columns, const Body& body,
                       const TakeAll& take_all) const {
  static constexpr int64_t kSingleSegment = 0;
  const auto at = [packed](int64_t place) { return packed ? packed + place : nullptr; };

  for (const Block& block : blocks_) {
    const bool is_last = &block == &blocks_.back() || block.first_row + block.depth() >= left.depth;
    // What is read after this block's last panel, and so is prefetched during it.
    int64_t following = size();
    if (!is_last) {
      const Block& next_block = *(&block + 1);
      following = offset(next_block, columns.begin);
    } else if (columns.end < columns_) {
      following = offset(blocks_.front(), columns.end);
    }
    const int64_t length = std::min(block.length, left.depth - block.first_row);
    const bool may_join =
        length == block.length && panel_width_ == int64_t{tiles_->usual_panel_vectors} * tiles_->lanes;
    const int64_t joined_width =
        may_join ? panels_together(std::ssize(left.rows)) * panel_width_ : panel_width_;
    const auto offer = [&](const auto& taker, Range part, bool joins) {
      return taker(
          PanelOperands{.rows = left.rows.data(),
                        .row_count = std::ssize(left.rows),
                        .shift = left.shift + block.skip,
                        .segment_offsets = left.segment_offsets ? left.segment_offsets + block.first_segment
                                                                : &kSingleSegment,
                        .segment_count = block.segments,
                        .segment_length = length,
                        .panel = at(offset(block, part.begin)),
                        .upcoming = at(part.end < columns.end ? offset(block, part.end) : following),
                        .columns = part.size()},
          Stage{.first_column = part.begin,
                .joins = joins,
                .is_first_block = &block == &blocks_.front(),
                .is_last_block = is_last});
    };
    int64_t column = columns.begin;
    if (zero_bias_ && length == block.length) {
      const Range whole{column, columns.end - columns.size() % panel_width_};
      if (offer(take_all, whole, false)) column = whole.end;
    }
    while (column < columns.end) {
      const bool joins = joined_width > panel_width_ && column + joined_width <= columns.end;
      const int64_t next = std::min(column + (joins ? joined_width : panel_width_), columns.end);
      offer(body, {column, next}, joins);
      column = next;
    }
    if (is_last) return;
  }
}

void PanelLayout::for_panels(const LeftRows& left, const Word* packed, Range columns,
                             FunctionRef<void(const PanelOperands&, const Stage&)> body) const {
  walk(left, packed, columns, body, [](const PanelOperands&, const Stage&) { return false; });
}

void PanelLayout::multiply(const LeftRows& left, const Word* packed, Range columns,
                           const Destination& out) const {
  multiply_from(left, packed, columns, out.at(0, columns.begin));
}

void PanelLayout::multiply_from(const LeftRows& left, const Word* packed, Range columns,
                                const Destination& out) const {
  // The tasks of attention and of recurrent layers have no bound on their length, but all come through here.
  Interruption::check();
  const auto destination = [&](const Stage& stage) {
    Destination part =
        out.at(0, stage.first_column - columns.begin).partial(stage.is_first_block, stage.is_last_block);
    if (zero_bias_ && !part.bias) part.bias = zero_bias_->data();
    return part;
  };
  walk(
      left, packed, columns,
      [&](const PanelOperands& operands, const Stage& stage) {
        (stage.joins ? tiles_->multiply_panels : tiles_->multiply_panel)(operands, destination(stage));
      },
      [&](const PanelOperands& operands, const Stage& stage) {
        return multiply_if_sparse(*kernels_, operands, destination(stage));
      });
}

void PanelLayout::multiply(const Word* left, int64_t pitch, int64_t rows, const Word* packed, Range columns,
                           const Destination& out) const {
  std::array<const Word*, kMostRows> pointers;
  const int64_t parts = ceil_div(rows, kMostRows);
  for (int64_t index = 0; index < parts; ++index) {
    const Range part = share_of(rows, parts, index);
    for (int64_t row = part.begin; row < part.end; ++row) pointers[row - part.begin] = left + row * pitch;
    multiply({std::span(pointers).first(part.size())}, packed, columns, out.at(part.begin, 0));
  }
}

Grid::Grid(const PanelLayout& layout, int64_t rows, int threads, int64_t copies)
    : rows_(rows),
      columns_(layout.columns()),
      tile_rows_(layout.tile_rows()),
      panel_width_(layout.panel_width()) {
  const int64_t cache = l2_cache_bytes() / static_cast<int64_t>(sizeof(float));
  const int64_t tiles = ceil_div(rows, tile_rows_);
  // A right operand that stays in the cache is cheap to read again, so few rows go at a time and stay closer
  // still. A larger one is read as seldom as the cache allows.
  const int64_t room = layout.size() <= cache / 4 ? kNearWords : cache / 2;
  const int64_t most_rows =
      std::clamp(room / std::max<int64_t>(layout.block_depth(), 1), kFewRows, PanelLayout::kMostRows);
  row_blocks_ = ceil_div(tiles, most_rows / tile_rows_);
  // Each block of columns looks for the rows' zeros again. It may be wider if it never returns to its sums.
  const int64_t outputs =
      layout.may_skip_zeros() && layout.block_depth() == layout.depth() ? cache / 2 : cache / 4;
  const int64_t most_columns = std::max(outputs / ceil_div(rows, row_blocks_), 4 * panel_width_);
  column_blocks_ = ceil_div(layout.panels(), most_columns / panel_width_);

  if (threads == 1) return;
  // Very few rows read several panels at once, and a task with only one would wait for memory.
  constexpr int64_t kLeastJoinedPanels = 8;
  if (layout.panels() >= kLeastJoinedPanels * panels_together(rows)) panel_width_ *= panels_together(rows);
  const int64_t panels = ceil_div(columns_, panel_width_);
  column_blocks_ = std::min(column_blocks_, panels);
  // So would one that fetches a large right operand for fewer rows than these.
  constexpr int64_t kLeastRowsOfFarPanel = 12;
  const int64_t most_row_blocks =
      layout.size() > cache ? std::min(tiles, rows / kLeastRowsOfFarPanel) : tiles;
  const double work = static_cast<double>(std::max<int64_t>(rows, 8)) * static_cast<double>(layout.size());
  const auto is_unbalanced = [&] {
    const int64_t tasks = size() * copies;
    return tasks < int64_t{2} * threads || (tasks < int64_t{8} * threads && tasks % threads != 0);
  };
  while (is_unbalanced() && work >= static_cast<double>(kLeastWorkOfTask * (size() + 1))) {
    const bool can_cut_rows = row_blocks_ < most_row_blocks;
    const bool can_cut_columns = column_blocks_ < panels;
    if (!can_cut_rows && !can_cut_columns) break;
    // Cutting the rows reads the right operand again, from further away than the left. But it leaves each row
    // with the core that the steps before and after give it to, which is worth more while that operand fits
    // the cache.
    const bool prefers_rows = rows / row_blocks_ > 2 * columns_ / column_blocks_ ||
                              (layout.size() <= cache && rows / row_blocks_ > kFewRows / 2);
    if (can_cut_rows && (prefers_rows || !can_cut_columns)) {
      ++row_blocks_;
    } else {
      ++column_blocks_;
    }
  }
}

Range Grid::rows(int64_t block) const {
  const Range tiles = share_of(ceil_div(rows_, tile_rows_), row_blocks_, block / column_blocks_);
  return {tiles.begin * tile_rows_, std::min(tiles.end * tile_rows_, rows_)};
}

Range Grid::columns(int64_t block) const {
  const Range panels = share_of(ceil_div(columns_, panel_width_), column_blocks_, block % column_blocks_);
  return {panels.begin * panel_width_, std::min(panels.end * panel_width_, columns_)};
}

int64_t l2_cache_bytes() {
  constexpr int64_t kLeast = 512 << 10;
  constexpr int64_t kMost = 2 << 20;
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t bytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), kLeast, kMost);
  return bytes;
#else
  return kLeast;
#endif
}

}  // namespace sardonyx::cpu
