#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "sardonyx/tensor.h"

/// Where memory is. The numbers are those of ONNX Runtime's enumerations.
struct OrtMemoryInfo {
  static constexpr int kCpu = 0, kGpu = 1;
  static constexpr int kPlainAllocator = 0, kArenaAllocator = 1;
  static constexpr int kOrdinaryMemory = 0, kHostAccessible = 5;
  static constexpr uint32_t kNvidia = 0x10DE;

  /// Describes the engine's own memory on that device.
  static OrtMemoryInfo of(int device);
  /// The engine's number for the device. Throws for one that it cannot reach.
  int device() const;

  std::string name = "Cpu";
  int device_type = kCpu;
  uint32_t vendor = 0;
  int id = 0;
  int device_memory_type = kOrdinaryMemory;
  /// An OrtMemType.
  int use = 0;
  int allocator_type = kPlainAllocator;
};

/// Callers call these pointers themselves, and bring allocators of their own, so this layout is fixed.
/// Theirs may end after `info`.
struct OrtAllocator {
  uint32_t version;
  void* (*allocate)(OrtAllocator*, size_t);
  void (*free)(OrtAllocator*, void*);
  const OrtMemoryInfo* (*info)(const OrtAllocator*);
  void* (*reserve)(OrtAllocator*, size_t);
  /// What later versions add. Null says that an allocator lacks it.
  void* optional_functions[8];
};

namespace sardonyx::c_api {

const OrtMemoryInfo& info_of(const OrtAllocator& allocator);

/// Memory that goes back to the allocator with its last owner.
std::shared_ptr<void> shared_memory(OrtAllocator& allocator, size_t bytes);

/// Memory that goes back to its allocator unless it is released to the caller.
struct ReturnTo {
  void operator()(void* memory) const { allocator->free(allocator, memory); }
  OrtAllocator* allocator;
};
template <class T>
using Allocation = std::unique_ptr<T[], ReturnTo>;

/// Throws if the allocator fails. No bytes give null.
void* allocate_bytes(OrtAllocator& allocator, size_t bytes);

template <class T>
Allocation<T> allocate_array(OrtAllocator& allocator, size_t count) {
  return {static_cast<T*>(allocate_bytes(allocator, count * sizeof(T))), {&allocator}};
}

/// C strings that the caller frees through the allocator.
char* hand_over(OrtAllocator& allocator, std::string_view text);
char** hand_over(OrtAllocator& allocator, const std::vector<std::string>& texts);

OrtAllocator& default_allocator();

}  // namespace sardonyx::c_api
