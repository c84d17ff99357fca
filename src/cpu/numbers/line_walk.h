#pragma once

#include "base/platform/thread_pool.h"
#include "base/shape.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/numbers/numbers.h"

namespace sardonyx::cpu {

/// Runs a LineKernel along the middle axis of an [outer, length, inner] tensor, on the pool's threads. Lines
/// that would not fill its vectors are transposed first. How a line is computed depends only on `length` and
/// `inner`, so its bits depend on neither the batch nor the threads.
class LineWalk {
 public:
  /// With several `bands`, each line is cut into that many, and the output is [outer, bands, inner].
  LineWalk(const Kernels& kernels, const LineSettings& settings, DType dtype, const AxisSplit& split,
           int64_t bands = 1);

  /// False if there is no kernel for the function and the type.
  explicit operator bool() const { return kernel_.rows != nullptr; }

  void run(ThreadPool& pool, const std::byte* in, std::byte* out) const;

 private:
  /// The lines of one band of one outer position: [length, inner].
  struct Slab {
    const std::byte* in;
    std::byte* out;
    int64_t length;
  };
  class Buffers;

  Slab slab(const std::byte* in, std::byte* out, int64_t index) const;
  int64_t cost_of(int64_t lines) const;
  Lines lines(const void* in, int64_t in_pitch, void* out, int64_t out_pitch, int64_t count,
              int64_t length) const;

  void walk_rows(const std::byte* in, std::byte* out, int64_t begin, int64_t end) const;
  void walk_small_slabs(const std::byte* in, std::byte* out, int64_t begin, int64_t end) const;
  void walk_narrow_slabs(const std::byte* in, std::byte* out, int64_t begin, int64_t end) const;
  void walk_columns(ThreadPool& pool, const std::byte* in, std::byte* out) const;
  void run_tile(const Slab& slab, int64_t columns, Buffers& buffers) const;

  const Kernels* kernels_;
  LineKernel kernel_;
  LineSettings settings_;
  AxisSplit split_;
  int64_t bands_;
  /// Of a line's longest band, and of the results for it.
  int64_t length_;
  int64_t result_length_;
  /// In bytes.
  int64_t size_;
  int64_t result_size_;
};

}  // namespace sardonyx::cpu
