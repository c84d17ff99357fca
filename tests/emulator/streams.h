#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "emulator/address_space.h"
#include "runtime/device/device.h"

namespace sardonyx::emulator {

AddressSpace& memory();

/// Nothing happens until it is waited for.
class QueueStream final : public Stream {
 public:
  using Work = std::vector<std::function<void()>>;

  /// Given the user's stream, it passes its work on to that.
  explicit QueueStream(QueueStream* borrowed = nullptr) : borrowed_(borrowed) {}

  void add(std::function<void()> task);

  void copy(void* to, const void* from, size_t bytes) override;
  void follow_default_stream() override {}
  void synchronize() override;
  std::unique_ptr<Recording> record(FunctionRef<void()> work) override;

 private:
  QueueStream* borrowed_;
  /// Several threads may borrow one stream.
  std::mutex mutex_;
  Work queue_;
  Work* recorded_ = nullptr;
};

}  // namespace sardonyx::emulator
