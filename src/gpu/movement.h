#pragma once

#include <variant>

#include "base/copy.h"
#include "gpu/gpu_lowering.h"

namespace sardonyx::gpu {

/// A copy of a box with elements, in the widest units that its layout allows.
class BoxCopy {
 public:
  BoxCopy(DType dtype, Shape box, Strided source, Strided target);

  void enqueue(Backend& backend, Stream& stream, const void* from, void* to) const;

 private:
  std::variant<CopyJob, TransposeJob> job_;
  int64_t from_offset_;
  int64_t to_offset_;
  LaunchShape shape_{};
};

/// Fills a dense tensor with the axes of one of this shape in another order.
BoxCopy transposition(DType dtype, const Shape& shape, const Ints& perm);

}  // namespace sardonyx::gpu
