#pragma once

#include <algorithm>

#include "cpu/conv/convolution.h"

// A convolution that is depthwise, or has groups that fit a vector, taken a chunk of its channels at a time.
// A few lines of one chunk stay in the first-level cache, however many channels the image has.
namespace sardonyx::cpu {

/// Whether the window is one that this algorithm takes, for weights of that shape.
bool suits_chunks(const WindowAttributes& window, const Shape& weights);

/// As ChunkLines::weights, one chunk after another.
PackedFloats pack_chunks(const ConvWeights& weights);

class ChunkedConv {
 public:
  /// Writes some channels of adjacent input pixels, which are numbered through the whole batch, to rows that
  /// are `pitch` apart.
  using Source = FunctionRef<void(Range pixels, Range channels, float* out, int64_t pitch)>;

  /// What a task does around each strip of lines.
  struct StripEnds {
    /// Names the input pixels that the source is asked for next.
    FunctionRef<void(Range pixels)> start;
    /// Gets the finished pixels, with all their channels, of a convolution that hands them on.
    FunctionRef<void(Range pixels, const float* strip)> finish;
  };

  /// `source_depth` is that of the product which the source computes, or zero if it only copies. One that
  /// `hands_on` its strips writes no output.
  ChunkedConv(const Kernels& kernels, const float* weights, int64_t group_size, const ConvShapes& shapes,
              int64_t source_depth, bool hands_on = false);

  int64_t tasks() const { return bands_ * channel_parts_; }
  /// The most pixels that a source is asked for at once.
  int64_t most_source_pixels() const { return (joins_lines_ ? slots_ : 1) * input_width(); }
  /// The most input pixels of a strip.
  int64_t most_strip_inputs() const {
    return std::min((strip_lines_ - 1) * window_.strides[0] + reach_, window_.input[0]) * input_width();
  }
  int64_t scratch_floats() const { return threads_ * slice(); }
  void run(const KernelContext& context, int64_t task, int thread, Source source,
           const StripEnds* ends = nullptr) const;

 private:
  class Task;

  int64_t input_width() const { return window_.input[1]; }
  int64_t ring_size() const { return slots_ * slot_size_; }
  int64_t slice() const {
    return in_whole_lines(spare_size_) + in_whole_lines(strip_size_) + in_whole_lines(rings_ * ring_size());
  }
  void divide_work(double halo_lines);

  const ChunkKernels& kernels_;
  int64_t lanes_;
  const float* weights_;
  int64_t group_size_;
  Window window_;
  Epilogue::Bound epilogue_;
  int64_t batch_;
  int64_t channels_;
  int64_t chunks_;
  int threads_;
  bool hands_on_;
  /// The input lines of one window.
  int64_t reach_;
  int64_t slot_size_;
  /// The output lines that are computed at once, and the input lines that they need.
  int64_t lines_at_once_;
  int64_t slots_;
  /// Whether the source gives several lines at once, which are then copied to their slots.
  bool joins_lines_;
  /// The output lines that every chunk of a task computes before any goes on.
  int64_t strip_lines_;
  /// A task has a band of the batch's lines, and a part of the chunks.
  int64_t bands_ = 1;
  int64_t channel_parts_ = 1;
  /// One for each chunk of a task, if it has to come back to them.
  int64_t rings_;
  /// Room for lines on their way to the ring, or to the output.
  int64_t spare_size_;
  /// Room for a strip that is handed on.
  int64_t strip_size_ = 0;
};

}  // namespace sardonyx::cpu
