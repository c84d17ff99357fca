#pragma once

#include <cstddef>
#include <memory>

#include "sardonyx/device.h"
#include "sardonyx/tensor.h"

namespace sardonyx {

/// Memory for outputs and for values whose size only a run reveals. Large blocks are kept for reuse, because
/// fresh pages cost more than most kernels do. A block may outlive the pool, and any thread may free it.
class BufferPool {
 public:
  BufferPool();

  std::shared_ptr<void> take(size_t bytes) const;
  Tensor take(DType dtype, Shape shape) const;
  /// Called after each run: frees the blocks that recent runs had no use for.
  void age() const;
  void clear() const;

 private:
  struct Shelf;
  std::shared_ptr<Shelf> shelf_;
};

/// The caller's memory for an output, if it fits, and otherwise some from the pool.
Tensor output_memory(const OutputBinding* binding, DType dtype, Shape shape, const BufferPool& buffers);

}  // namespace sardonyx
