#include "base/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <new>

namespace sardonyx {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

[[maybe_unused]] std::shared_ptr<void> map_pages(size_t bytes) {
  // The slack lets the block start on a huge page. It is never touched, so it costs only addresses.
  const size_t mapped = bytes + kHugePage;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  const size_t skip = -reinterpret_cast<uintptr_t>(base) % kHugePage;
  void* start = static_cast<std::byte*>(base) + skip;
#ifdef MADV_HUGEPAGE
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return {start, [base, mapped](void*) { munmap(base, mapped); }};
}

}  // namespace

std::shared_ptr<void> allocate(size_t bytes) {
#ifndef __SANITIZE_ADDRESS__
  if (bytes >= kHugePage) return map_pages(bytes);
#endif
  constexpr std::align_val_t kAlignment{kCacheLine};
  return {::operator new(bytes, kAlignment), [](void* block) { ::operator delete(block, kAlignment); }};
}

}  // namespace sardonyx
