#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/platform/thread_pool.h"
#include "base/shape.h"
#include "cpu/kernels/kernels.h"

// Matrix products. The right operand is packed once into panels, and the left is read where it lies. The
// order of each sum depends on the right operand's shape alone, so no way of dividing the work changes a bit.
// Depths count words.
namespace sardonyx::cpu {

class WeightMemory;

struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

/// Part `index` of [0, total) cut into `parts` nearly equal ones.
inline Range share_of(int64_t total, int64_t parts, int64_t index) {
  return {total * index / parts, total * (index + 1) / parts};
}

/// A matrix to be packed: element (k, column) is data[k * depth_stride + column * column_stride].
struct MatrixSource {
  const Word* data;
  int64_t depth_stride;
  int64_t column_stride;
  /// For a convolution's weights, where the taps of one channel are adjacent: packing puts the channels of
  /// one tap together instead.
  int64_t taps = 1;
};

/// Rows of a left operand. Each is made of segments of adjacent elements, as many and as long as the layout
/// says.
struct LeftRows {
  std::span<const Word* const> rows;
  /// From a row's pointer to each segment. Null for a single segment that starts there.
  const int64_t* segment_offsets = nullptr;
  /// Added to every pointer.
  int64_t shift = 0;
  /// For a single segment: where it ends early, as if zeros followed. More than zero.
  int64_t depth = INT64_MAX;
};

/// How a right operand of [segments * segment_length, columns] is packed: in blocks of its depth, and within
/// a block in panels of columns, which is the order in which a product reads it.
class PanelLayout {
 public:
  /// The most rows that the strided form of multiply() and a Grid take at a time.
  static constexpr int64_t kMostRows = 264;

  /// For floats.
  PanelLayout(const Kernels& kernels, int64_t segment_length, int64_t columns, int64_t segments = 1)
      : PanelLayout(kernels, kernels.float_tiles, segment_length, columns, segments) {}
  PanelLayout(const Kernels& kernels, const Tiles& tiles, int64_t segment_length, int64_t columns,
              int64_t segments = 1);

  /// The same blocks and panels for some of the columns, which keeps the bits of their sums.
  PanelLayout with_columns(int64_t columns) const;

  /// Lets multiply() leave out the zeros of a left operand, if that can be faster and these `count` words of
  /// packed floats allow it.
  void skip_zeros_with(const Word* packed, int64_t count, ThreadPool& pool, WeightMemory& memory);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int64_t panel_width() const { return panel_width_; }
  int64_t panels() const { return ceil_div(columns_, panel_width_); }
  int64_t tile_rows() const { return tiles_->tile_rows[panel_width_ / tiles_->lanes - 1]; }
  /// The depth of the deepest block.
  int64_t block_depth() const { return block_depth_; }
  bool may_skip_zeros() const { return zero_bias_ != nullptr; }
  /// The number of words that the packed matrix takes.
  int64_t size() const { return depth_ * padded_columns_; }

  void pack(const MatrixSource& source, Word* packed) const;
  void pack(const MatrixSource& source, Word* packed, ThreadPool& pool) const;
  /// The width of a panel, in whole vectors.
  int64_t stored_width(int64_t panel) const {
    return std::min(panel_width_, padded_columns_ - panel * panel_width_);
  }
  /// Calls body(first_row, row_count, offset) for each block of a panel, whose rows are stored_width() long.
  void for_blocks(int64_t panel,
                  FunctionRef<void(int64_t first_row, int64_t row_count, int64_t offset)> body) const;

  /// Where a call of a tile kernel stands in a product.
  struct Stage {
    int64_t first_column;
    /// Whether it has panels_together() panels.
    bool joins;
    bool is_first_block;
    bool is_last_block;
  };
  /// Calls `body` for each block and panel of `columns`, which start at a panel. `packed` is null if `body`
  /// supplies the panels.
  void for_panels(const LeftRows& left, const Word* packed, Range columns,
                  FunctionRef<void(const PanelOperands&, const Stage&)> body) const;

  /// For tiles with float sums. Computes `columns`, which start at a panel. `out` is that of the first row
  /// and column 0.
  void multiply(const LeftRows& left, const Word* packed, Range columns, const Destination& out) const;
  /// The same, but `out` is that of the first of `columns`.
  void multiply_from(const LeftRows& left, const Word* packed, Range columns, const Destination& out) const;
  /// As multiply(), for a left operand of one segment whose rows are `pitch` apart.
  void multiply(const Word* left, int64_t pitch, int64_t rows, const Word* packed, Range columns,
                const Destination& out) const;

 private:
  struct Block {
    int64_t first_row;
    int64_t first_segment;
    int64_t segments;
    /// The part of each segment.
    int64_t skip;
    int64_t length;

    int64_t depth() const { return segments * length; }
  };

  int64_t offset(const Block& block, int64_t column) const {
    return block.first_row * padded_columns_ + column * block.depth();
  }
  void pack_panel(const MatrixSource& source, int64_t panel, Word* packed) const;
  void pack_panels(const MatrixSource& source, Range panels, Word* packed) const;

  /// Offers each block's whole panels to `take_all` at once, and if it declines, to `body` in turn.
  template <class Body, class TakeAll>
  void walk(const LeftRows& left, const Word* packed, Range columns, const Body& body,
            const TakeAll& take_all) const;

  const Kernels* kernels_;
  const Tiles* tiles_;
  int64_t depth_;
  int64_t columns_;
  int64_t padded_columns_;
  int64_t panel_width_;
  int64_t block_depth_ = 0;
  std::vector<Block> blocks_;
  /// Null unless zeros may be skipped. Every block then needs a bias, which makes the sign of a zero sum
  /// plus.
  std::shared_ptr<const std::vector<float>> zero_bias_;
};

/// Whether float tiles sum this depth at once. Otherwise a residual must not be a Destination's addend: a
/// large one would swallow the digits of each block's sum.
bool is_one_block(const Kernels& kernels, int64_t depth);

/// Cuts a product into blocks that suit the cache, and that keep the threads busy.
class Grid {
 public:
  /// `copies` is how many such products run side by side.
  Grid(const PanelLayout& layout, int64_t rows, int threads, int64_t copies = 1);

  int64_t size() const { return row_blocks_ * column_blocks_; }
  Range rows(int64_t block) const;
  Range columns(int64_t block) const;

 private:
  int64_t rows_;
  int64_t columns_;
  int64_t tile_rows_;
  int64_t panel_width_;
  int64_t row_blocks_;
  int64_t column_blocks_;
};

/// The size of one core's second-level cache, in bytes.
int64_t l2_cache_bytes();

}  // namespace sardonyx::cpu
