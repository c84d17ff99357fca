#pragma once

#include "cpu/product/gemm.h"

namespace sardonyx::cpu {

/// Packed weights of any kind, by which rows of floats can be multiplied.
class RowProduct {
 public:
  struct Call {
    std::span<const float* const> rows;
    /// It does not clamp.
    Destination out;
    ThreadPool& pool;
    /// Has scratch_words() for each of the pool's threads.
    Word* scratch;
    /// A hint that changes no result. Alternating it lets a product start with the weights that the one
    /// before has left in the cache.
    bool goes_backwards = false;
  };

  RowProduct() = default;
  RowProduct(const RowProduct&) = default;
  RowProduct& operator=(const RowProduct&) = delete;
  virtual ~RowProduct() = default;

  virtual int64_t scratch_words() const { return 0; }
  /// For at most PanelLayout::kMostRows rows.
  virtual void multiply(const Call& call) const = 0;
};

}  // namespace sardonyx::cpu
