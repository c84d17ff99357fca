#pragma once

#include "sardonyx/export.h"
#include "sardonyx/tensor.h"

// Tensors in the memory of a GPU. A device is the number of a CUDA device, or kHost. Where a device cannot be
// used, these throw an Error with the reason.
namespace sardonyx {

/// An uninitialised tensor. Strings can only be on the host.
SARDONYX_API Tensor allocate_tensor(DType dtype, Shape shape, int device);
/// Copies between tensors of one type and shape, wherever they are, and waits for that.
SARDONYX_API void copy_tensor(const Tensor& from, Tensor& to);
/// Shares the elements if they are there already.
SARDONYX_API Tensor to_device(const Tensor& tensor, int device);
/// Waits for all the work on a device, that of other libraries too.
SARDONYX_API void synchronize_device(int device);

/// Where a run puts an output.
struct OutputBinding {
  /// For a tensor that the run allocates.
  int device = kHost;
  /// If given, the run fills this tensor instead, wherever it is. It must have the output's type and shape.
  Tensor memory;
};

}  // namespace sardonyx
