#pragma once

#include "base/function_ref.h"
#include "sardonyx/tensor.h"

namespace sardonyx {

/// While it exists, supplies the results that its thread's kernels size for themselves. That lets a run reuse
/// their memory, whose fresh pages would cost more than the kernels do.
class ResultMemory {
 public:
  using Source = FunctionRef<Tensor(DType, Shape)>;

  explicit ResultMemory(Source source);
  ResultMemory(const ResultMemory&) = delete;
  ResultMemory& operator=(const ResultMemory&) = delete;
  ~ResultMemory();

  /// An uninitialised tensor, which is newly allocated if the thread has no source.
  static Tensor take(DType dtype, Shape shape);

 private:
  Source source_;
  ResultMemory* outer_;
};

}  // namespace sardonyx
