#pragma once

#include <cstdint>
#include <memory>

#include "runtime/device/device.h"
#include "sardonyx/tensor.h"

namespace sardonyx {

/// One user's share of a device's memory. A block may outlive it, and any thread may free one.
class DeviceMemory {
 public:
  explicit DeviceMemory(Device& device, size_t limit = SIZE_MAX);

  Device& device() const;
  /// How much more the limit allows.
  size_t room() const;
  /// Throws, saying whether the limit or the device is exhausted.
  std::shared_ptr<void> allocate(size_t bytes) const;
  /// For the outputs of runs: a few freed blocks are kept, because allocating waits for the whole device.
  Tensor take(DType dtype, Shape shape) const;
  void free_spares() const;
  /// A copy of a tensor that is on the host.
  std::shared_ptr<void> upload(const Tensor& tensor) const;

 private:
  struct Account;
  std::shared_ptr<Account> account_;
};

}  // namespace sardonyx
