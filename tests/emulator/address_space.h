#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>

#include "base/function_ref.h"

namespace sardonyx::emulator {

/// Memory that faults unless the device is at work, with an unmapped page after each block.
class AddressSpace {
 public:
  /// Null beyond `capacity`, which counts all the blocks. New memory has every bit set.
  std::shared_ptr<void> allocate(size_t bytes, size_t capacity);
  /// One call at a time has the memory.
  void open_for(FunctionRef<void()> work);
  /// For work to check its arguments with.
  bool holds(const void* address, size_t bytes) const;

 private:
  struct Mapping {
    void* pages;
    size_t page_bytes;
    size_t bytes;
  };

  void protect_all(int protection) const;

  std::recursive_mutex mutex_;
  std::map<const std::byte*, Mapping> blocks_;
  size_t used_ = 0;
};

}  // namespace sardonyx::emulator
