#include "sardonyx/device.h"

#include <cstring>

#include "base/copy.h"
#include "base/error.h"
#include "providers/cuda.h"
#include "runtime/device/device_memory.h"

namespace sardonyx {

Tensor allocate_tensor(DType dtype, Shape shape, int device) {
  if (device == kHost) return {dtype, std::move(shape)};
  if (dtype == DType::kString) fail(ErrorCode::kInvalidArgument, "Strings cannot be on a GPU.");
  return DeviceMemory(cuda_backend(device)).take(dtype, std::move(shape));
}

void copy_tensor(const Tensor& from, Tensor& to) {
  if (from.dtype() != to.dtype() || from.shape() != to.shape())
    fail(ErrorCode::kInvalidArgument, "A tensor of {}{} cannot be copied into one of {}{}.", from.dtype(),
         from.shape(), to.dtype(), to.shape());
  if (from.size() == 0 || from.bytes() == to.bytes()) return;
  if (from.dtype() == DType::kString) return copy_elements(from, 0, to, 0, from.size());
  if (from.device() == kHost && to.device() == kHost) {
    std::memmove(to.bytes(), from.bytes(), from.byte_size());
    return;
  }
  // The stream follows the default stream of its own device alone.
  if (from.device() != kHost && to.device() != from.device()) synchronize_device(to.device());
  const std::unique_ptr<Stream> stream =
      cuda_backend(from.device() == kHost ? to.device() : from.device()).make_stream();
  stream->follow_default_stream();
  stream->copy(to.bytes(), from.bytes(), from.byte_size());
  stream->synchronize();
}

Tensor to_device(const Tensor& tensor, int device) {
  if (tensor.device() == device) return tensor;
  Tensor copy = allocate_tensor(tensor.dtype(), tensor.shape(), device);
  copy_tensor(tensor, copy);
  return copy;
}

void synchronize_device(int device) {
  if (device != kHost) cuda_backend(device).synchronize();
}

}  // namespace sardonyx
