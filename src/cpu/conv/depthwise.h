#pragma once

#include <memory>
#include <vector>

#include "cpu/conv/convolution.h"
#include "cpu/conv/window_lines.h"

namespace sardonyx::cpu {

/// As [tap, channel of the group, filter], and then a row of zeros.
PackedFloats pack_depthwise(const ConvWeights& weights);

/// Computes a depthwise convolution a line at a time. Lines are numbered through the whole batch.
class DepthwiseLines {
 public:
  /// Room for the pointers of one line.
  struct Pointers {
    std::vector<const void*> rows;
    std::vector<const Word*> weights;
  };

  /// `group_size` and `is_far` are those of DepthwiseRow.
  DepthwiseLines(const Kernels& kernels, const float* weights, const ConvShapes& shapes,
                 int64_t group_size = 1, bool is_far = false);

  int64_t count() const { return batch_ * lines_.output_lines(); }
  int64_t width() const { return whole_.output_width; }
  int64_t cost_of_pixel() const {
    return whole_.channels * whole_.group_size * whole_.kernel_width * lines_.kernel_lines() / 4;
  }
  /// A job for a kernel, but for its `out`.
  DepthwiseRow job(int64_t line, Range pixels, FunctionRef<const void*(int64_t)> input_line,
                   Pointers& pointers) const;
  /// `input_line` gives the elements of a line of the input.
  void compute(const KernelContext& context, int64_t line, Range pixels,
               FunctionRef<const void*(int64_t)> input_line, Pointers& pointers) const;

 private:
  const Kernels* kernels_;
  const float* weights_;
  int64_t batch_;
  WindowLines lines_;
  DepthwiseRow whole_;
  Epilogue::Bound epilogue_;
};

}  // namespace sardonyx::cpu
