#include "emulator/address_space.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

namespace sardonyx::emulator {

std::shared_ptr<void> AddressSpace::allocate(size_t bytes, size_t capacity) {
  constexpr size_t kAlignment = 256;
  const std::lock_guard lock(mutex_);
  if (bytes > capacity || used_ > capacity - bytes) return nullptr;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t page_bytes = (bytes + page - 1) / page * page;
  void* pages = mmap(nullptr, page_bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  std::memset(pages, 0xff, page_bytes);
  mprotect(pages, page_bytes + page, PROT_NONE);
  std::byte* start = static_cast<std::byte*>(pages) + (page_bytes - bytes) / kAlignment * kAlignment;
  blocks_[start] = {pages, page_bytes, bytes};
  used_ += bytes;
  return {start, [this, page](void* freed) {
            const std::lock_guard freeing(mutex_);
            const Mapping mapping = blocks_.extract(static_cast<std::byte*>(freed)).mapped();
            munmap(mapping.pages, mapping.page_bytes + page);
            used_ -= mapping.bytes;
          }};
}

void AddressSpace::open_for(FunctionRef<void()> work) {
  const std::lock_guard lock(mutex_);
  protect_all(PROT_READ | PROT_WRITE);
  const std::shared_ptr<void> closer(nullptr, [this](void*) { protect_all(PROT_NONE); });
  work();
}

bool AddressSpace::holds(const void* address, size_t bytes) const {
  const auto* first = static_cast<const std::byte*>(address);
  auto block = blocks_.upper_bound(first);
  if (block == blocks_.begin()) return false;
  --block;
  return first + bytes <= block->first + block->second.bytes;
}

void AddressSpace::protect_all(int protection) const {
  for (const auto& [start, mapping] : blocks_) mprotect(mapping.pages, mapping.page_bytes, protection);
}

}  // namespace sardonyx::emulator
