#pragma once

#include <vector>

#include "cpu/kernels/images/images.h"
#include "cpu/product/gemm.h"
#include "ops/nn/window.h"

namespace sardonyx::cpu {

/// Cuts the outputs of a window over a plane into blocks of rows and columns. What a block reads is copied
/// into a *patch*, where the padding is written out and the strides are undone. So each tap lies at one
/// distance from its output, and the taps of adjacent outputs are adjacent.
class WindowBlocks {
 public:
  /// The blocks are small enough that the patches of `channels` planes stay in the cache together.
  WindowBlocks(const Window& window, int64_t channels);

  int64_t count() const { return count_; }
  /// Of a whole block.
  int64_t rows() const { return vertical().block; }
  int64_t columns() const { return horizontal().block; }
  int64_t output_width() const { return horizontal().output; }
  int64_t patch_pitch() const { return horizontal().patch_length; }
  int64_t patch_size() const { return patch_size_; }
  /// False for a window so wide and sparse that its patch would be mostly padding, and huge.
  bool is_compact() const;
  /// Within a patch, for the taps along the last axis and for those along all the others.
  const Ints& column_offsets() const { return horizontal().tap_places; }
  Ints line_offsets() const;

  /// The patches of one block, which one thread moves from block to block.
  class Patches {
   public:
    Patches(const Kernels& kernels, const WindowBlocks& blocks, int64_t channels, float padding);

    void move_to(int64_t block);
    void load(int64_t channel, const float* plane);
    void load(const uint8_t* plane, bool is_signed);

    /// A vector may be read past their end.
    const float* data() const { return data_.data(); }
    /// The block's place in a plane of the output, and its size.
    int64_t first_output() const { return first_output_; }
    int64_t rows() const { return rows_; }
    int64_t columns() const { return columns_; }

   private:
    /// A rectangle that lies inside the plane.
    struct Piece {
      int64_t from = 0;
      int64_t to = 0;
      int64_t rows = 1;
      int64_t columns = 1;
    };

    /// Splits each piece along one more axis. Returns whether some of the patch is padding.
    bool split_pieces(size_t axis, int64_t first_output);

    const Kernels& kernels_;
    const WindowBlocks& blocks_;
    float padding_;
    std::vector<float> data_;
    int64_t block_ = -1;
    int64_t first_output_ = 0;
    int64_t rows_ = 0;
    int64_t columns_ = 0;
    std::vector<Piece> pieces_;
    std::vector<Piece> spare_pieces_;
  };

 private:
  /// Inputs that are a stride apart, and adjacent in the patch.
  struct Run {
    /// The input of the first, for a block that starts at output 0.
    int64_t shift;
    int64_t place;
    int64_t length;
  };
  struct Axis {
    int64_t input = 1;
    int64_t output = 1;
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad = 0;
    int64_t block = 1;
    /// From one input of a run to the next.
    int64_t run_step = 1;
    int64_t patch_length = 0;
    std::vector<Run> runs;
    Ints tap_places;

    void find_runs();
  };

  const Axis& horizontal() const { return axes_.back(); }
  const Axis& vertical() const { return axes_[axes_.size() - 2]; }

  /// At least two. A block has one position along all but the last two.
  std::vector<Axis> axes_;
  int64_t count_ = 1;
  int64_t patch_size_ = 1;
};

}  // namespace sardonyx::cpu
