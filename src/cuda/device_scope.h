#pragma once

#include <cuda.h>

#include <memory>
#include <type_traits>

#include "base/function_ref.h"

namespace sardonyx::cuda {

/// Makes a device the thread's current one, and then restores what the caller had.
class DeviceScope {
 public:
  explicit DeviceScope(int device);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  CUcontext previous_ = nullptr;
};

/// For destructors, which can report nothing and may run after the driver has shut down.
void clean_up_on(int device, FunctionRef<void()> clean_up) noexcept;

template <auto kDestroy>
struct DestroyOnDevice {
  int device;
  void operator()(auto* handle) const {
    clean_up_on(device, [&] { kDestroy(handle); });
  }
};

/// A handle that belongs to a device.
template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyOnDevice<kDestroy>>;

}  // namespace sardonyx::cuda
