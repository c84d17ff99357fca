#include "c_api/memory.h"

#include <cstdlib>
#include <map>
#include <mutex>
#include <tuple>

#include "c_api/key_values.h"
#include "c_api/table.h"
#include "sardonyx/device.h"

struct OrtSession;

/// The engine sizes its arenas by itself, so this holds nothing.
struct OrtArenaCfg {};

OrtMemoryInfo OrtMemoryInfo::of(int device) {
  if (device == sardonyx::kHost) return {.allocator_type = kArenaAllocator};
  return {.name = "Cuda",
          .device_type = kGpu,
          .vendor = kNvidia,
          .id = device,
          .allocator_type = kArenaAllocator};
}

int OrtMemoryInfo::device() const {
  if (device_type == kCpu || device_memory_type == kHostAccessible) return sardonyx::kHost;
  if (device_type != kGpu || vendor != kNvidia || id < 0)
    sardonyx::c_api::refuse("Sardonyx cannot reach the memory '" + name + "' of device " +
                            std::to_string(id) + ".");
  return id;
}

namespace sardonyx::c_api {
namespace {

class OwnAllocator : public OrtAllocator {
 public:
  explicit OwnAllocator(OrtMemoryInfo place)
      : OrtAllocator{kVersion, take, give_back, describe, take, {}},
        place_(std::move(place)),
        device_(place_.device()) {}

  static bool is_one(const OrtAllocator& allocator) { return allocator.allocate == take; }

 private:
  static constexpr uint32_t kVersion = 18;  // The first with `reserve`.
  static constexpr size_t kAlignment = 64;

  static void* take(OrtAllocator* base, size_t bytes) try {
    auto& self = *static_cast<OwnAllocator*>(base);
    if (bytes == 0 || bytes > PTRDIFF_MAX) return nullptr;
    if (self.device_ == kHost) return std::aligned_alloc(kAlignment, (bytes + kAlignment - 1) & -kAlignment);
    Tensor block = allocate_tensor(DType::kUInt8, {static_cast<int64_t>(bytes)}, self.device_);
    const std::scoped_lock lock(self.mutex_);
    self.device_blocks_[block.bytes()] = block.owner();
    return block.bytes();
  } catch (const std::exception&) {
    return nullptr;
  }

  static void give_back(OrtAllocator* base, void* memory) {
    auto& self = *static_cast<OwnAllocator*>(base);
    if (self.device_ == kHost) return std::free(memory);
    const std::scoped_lock lock(self.mutex_);
    self.device_blocks_.erase(memory);
  }

  static const OrtMemoryInfo* describe(const OrtAllocator* base) {
    return &static_cast<const OwnAllocator*>(base)->place_;
  }

  OrtMemoryInfo place_;
  int device_;
  std::mutex mutex_;
  std::map<void*, std::shared_ptr<void>> device_blocks_;
};

OrtMemoryInfo named_memory(const std::string& name, int allocator_type, int id, int use) {
  OrtMemoryInfo info{.name = name, .use = use, .allocator_type = allocator_type};
  if (name == "Cpu") return info;
  if (name != "Cuda" && name != "CudaPinned")
    refuse("Sardonyx has no memory named '" + name + "'. It knows 'Cpu', 'Cuda' and 'CudaPinned'.");
  info.device_type = OrtMemoryInfo::kGpu;
  info.vendor = OrtMemoryInfo::kNvidia;
  info.id = id;
  if (name == "CudaPinned") info.device_memory_type = OrtMemoryInfo::kHostAccessible;
  return info;
}

void add_memory_descriptions(Table& table) {
  table.add("CreateMemoryInfo", [](Text name, int allocator_type, int id, int use, OrtMemoryInfo*& out) {
    out = new OrtMemoryInfo(named_memory(name, allocator_type, id, use));
  });
  table.add("CreateCpuMemoryInfo", [](int allocator_type, int use, OrtMemoryInfo*& out) {
    out = new OrtMemoryInfo{.use = use, .allocator_type = allocator_type};
  });
  table.add("CreateMemoryInfo_V2",
            [](Text name, int device_type, uint32_t vendor, int32_t id, int memory_type, size_t /*alignment*/,
               int allocator_type, OrtMemoryInfo*& out) {
              out = new OrtMemoryInfo{.name = name,
                                      .device_type = device_type,
                                      .vendor = vendor,
                                      .id = id,
                                      .device_memory_type = memory_type,
                                      .allocator_type = allocator_type};
            });
  table.add_release<OrtMemoryInfo>("ReleaseMemoryInfo");
  table.add("CompareMemoryInfo", [](const OrtMemoryInfo& first, const OrtMemoryInfo& second, int& out) {
    const auto key = [](const OrtMemoryInfo& info) {
      return std::tie(info.device_type, info.vendor, info.id, info.device_memory_type, info.use,
                      info.allocator_type);
    };
    out = key(first) == key(second) ? 0 : -1;
  });
  table.add("MemoryInfoGetName",
            [](const OrtMemoryInfo& info, const char*& out) { out = info.name.c_str(); });
  table.add("MemoryInfoGetId", [](const OrtMemoryInfo& info, int& out) { out = info.id; });
  table.add("MemoryInfoGetMemType", [](const OrtMemoryInfo& info, int& out) { out = info.use; });
  table.add("MemoryInfoGetType", [](const OrtMemoryInfo& info, int& out) { out = info.allocator_type; });
  table.add_plain("MemoryInfoGetDeviceType",
                  [](const OrtMemoryInfo& info, int& out) { out = info.device_type; });
  table.add_plain("MemoryInfoGetDeviceMemType",
                  [](const OrtMemoryInfo& info) { return info.device_memory_type; });
  table.add_plain("MemoryInfoGetVendorId", [](const OrtMemoryInfo& info) { return info.vendor; });
}

void add_allocators(Table& table) {
  table.add("GetAllocatorWithDefaultOptions", [](OrtAllocator*& out) { out = &default_allocator(); });
  table.add("CreateAllocator",
            [](const OrtSession& /*session*/, const OrtMemoryInfo& info, OrtAllocator*& out) {
              // This throws if the device is not there.
              synchronize_device(info.device());
              out = new OwnAllocator(info);
            });
  table.add_plain("ReleaseAllocator", [](OrtAllocator& allocator) {
    if (OwnAllocator::is_one(allocator) && &allocator != &default_allocator())
      delete static_cast<OwnAllocator*>(&allocator);
  });
  table.add("AllocatorAlloc", [](OrtAllocator& allocator, size_t bytes, void*& out) {
    out = allocate_bytes(allocator, bytes);
  });
  table.add("AllocatorFree",
            [](OrtAllocator& allocator, void* memory) { allocator.free(&allocator, memory); });
  table.add("AllocatorGetInfo",
            [](const OrtAllocator& allocator, const OrtMemoryInfo*& out) { out = &info_of(allocator); });
  // No entries is how an allocator says that it keeps no statistics.
  table.add("AllocatorGetStats",
            [](const OrtAllocator&, OrtKeyValuePairs*& out) { out = new OrtKeyValuePairs; });
  table.add("CreateArenaCfg", [](size_t, int, int, int, OrtArenaCfg*& out) { out = new OrtArenaCfg; });
  table.add("CreateArenaCfgV2",
            [](const char* const*, const size_t*, size_t, OrtArenaCfg*& out) { out = new OrtArenaCfg; });
  table.add_release<OrtArenaCfg>("ReleaseArenaCfg");
}

}  // namespace

OrtAllocator& default_allocator() {
  // Never destroyed, since callers' static objects may still free through it.
  static auto* const allocator = new OwnAllocator({});
  return *allocator;
}

const OrtMemoryInfo& info_of(const OrtAllocator& allocator) {
  const OrtMemoryInfo* info = allocator.info ? allocator.info(&allocator) : nullptr;
  if (!info) refuse("The allocator does not say where its memory is.");
  return *info;
}

void* allocate_bytes(OrtAllocator& allocator, size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = allocator.allocate(&allocator, bytes);
  if (!memory)
    throw Error(ErrorCode::kFail, "The allocator cannot give " + std::to_string(bytes) + " bytes.");
  return memory;
}

std::shared_ptr<void> shared_memory(OrtAllocator& allocator, size_t bytes) {
  // The engine's memory has huge pages, and outlasts the allocator.
  if (OwnAllocator::is_one(allocator)) {
    Tensor block = allocate_tensor(DType::kUInt8, {static_cast<int64_t>(bytes)}, info_of(allocator).device());
    return {block.owner(), block.bytes()};
  }
  return allocate_array<std::byte>(allocator, bytes);
}

char* hand_over(OrtAllocator& allocator, std::string_view text) {
  Allocation<char> copy = allocate_array<char>(allocator, text.size() + 1);
  copy[text.copy(copy.get(), text.size())] = '\0';
  return copy.release();
}

char** hand_over(OrtAllocator& allocator, const std::vector<std::string>& texts) {
  Allocation<char*> array = allocate_array<char*>(allocator, texts.size());
  std::vector<Allocation<char>> copies;
  copies.reserve(texts.size());
  for (const std::string& text : texts) copies.emplace_back(hand_over(allocator, text), ReturnTo{&allocator});
  for (size_t i = 0; i < copies.size(); ++i) array[i] = copies[i].release();
  return array.release();
}

void add_memory_functions(Table& table) {
  add_memory_descriptions(table);
  add_allocators(table);
}

}  // namespace sardonyx::c_api
