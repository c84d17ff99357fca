#pragma once

#include <memory>

#include "cpu/product/gemm.h"
#include "cpu/product/image_windows.h"
#include "cpu/weight_memory.h"
#include "ops/nn/window.h"

// The product of packed weights with each window of a channels-last image, for any kind of word. A matrix is
// an image whose windows are single pixels.
namespace sardonyx::cpu {

/// Weights in panels, one group after another.
struct DirectWeights {
  /// From words that are [filters, channel words of a group, kernel...]. Without `memory`, they get their
  /// own.
  static DirectWeights of_convolution(const Kernels& kernels, const Tiles& tiles, const Word* words,
                                      const Shape& shape, const WindowAttributes& window, int64_t groups,
                                      ThreadPool& pool, WeightMemory* memory);
  static DirectWeights of_matrix(const Kernels& kernels, const Tiles& tiles, const MatrixSource& words,
                                 int64_t depth, int64_t columns, ThreadPool& pool, WeightMemory* memory);

  /// Calls PanelLayout::skip_zeros_with(), which reads all the weights.
  DirectWeights skipping_zeros(ThreadPool& pool, WeightMemory& memory) &&;

  const Word* group(int64_t index) const { return data.get() + index * layout.size(); }

  /// Of one group.
  PanelLayout layout;
  /// How many taps along the last axis make one segment, because they are adjacent in the image.
  int64_t taps_per_segment;
  int64_t groups;
  PackedFloats data;
};

/// A product fitted to shapes, and cut into tasks. It points to the weights.
class DirectProduct {
 public:
  struct Task {
    LeftRows left;
    /// Those of the task's group.
    const Word* weights;
    /// Output pixels.
    Range rows;
    /// Within the group, whose first is column `first_filter` of the output.
    Range columns;
    int64_t first_filter;
    int thread;

    Range filters() const { return {first_filter + columns.begin, first_filter + columns.end}; }
  };

  DirectProduct(const DirectWeights& weights, const PixelFormat& format, int64_t batch, const Window& window,
                int threads);
  /// For a matrix.
  DirectProduct(const DirectWeights& weights, const PixelFormat& format, int64_t rows, int threads);

  static int64_t scratch_words(const PixelFormat& format, int64_t batch, const Window& window);
  int64_t scratch_words() const;
  const PanelLayout& layout() const;

  /// Calls `multiply` for each task, on the pool's threads.
  void run(const void* input, Word padding, Word* scratch, ThreadPool& pool,
           FunctionRef<void(const Task&)> multiply) const;

 private:
  struct Plan;
  std::shared_ptr<const Plan> plan_;
};

}  // namespace sardonyx::cpu
