#include "base/platform/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <new>
#include <utility>

#include "base/load_budget.h"
#include "base/platform/page_return.h"

namespace sardonyx {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
[[maybe_unused]] constexpr size_t kMostSmallBytes = 4096;

thread_local PageRecycler* recycler = nullptr;
thread_local bool returns_pages = false;

[[maybe_unused]] std::shared_ptr<void> map_pages(size_t bytes) {
  // The slack lets the block start on a huge page. It is never touched, so it costs only addresses.
  const size_t mapped = bytes + kHugePage;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  const size_t skip = -reinterpret_cast<uintptr_t>(base) % kHugePage;
  std::byte* start = static_cast<std::byte*>(base) + skip;
  const size_t huge_bytes = bytes / kHugePage * kHugePage;
#ifdef MADV_HUGEPAGE
  madvise(start, huge_bytes, MADV_HUGEPAGE);
#endif
  std::shared_ptr<void> block{start, [=](void*) {
                                if (skip > 0) munmap(base, skip);
                                const size_t kept = recycler ? huge_bytes : 0;
                                if (recycler) recycler->keep(start, kept);
                                munmap(start + kept, mapped - skip - kept);
                              }};
  if (recycler) recycler->fill(start, huge_bytes);
  return block;
}

/// One plain allocation, shared with the count of owners. An aligned one takes several times as long.
[[maybe_unused]] std::shared_ptr<void> small_block(size_t bytes) {
  auto block = std::make_shared_for_overwrite<std::byte[]>(bytes + kCacheLine);
  std::byte* start = block.get() + -reinterpret_cast<uintptr_t>(block.get()) % kCacheLine;
  return {std::move(block), start};
}

void return_pages(void* block, size_t bytes) {
  constexpr size_t kLeastBytes = 64 << 10;
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t skip = -reinterpret_cast<uintptr_t>(block) % page;
  if (bytes >= skip + kLeastBytes)
    madvise(static_cast<std::byte*>(block) + skip, (bytes - skip) / page * page, MADV_DONTNEED);
}

std::shared_ptr<void> new_block(size_t bytes) {
#ifndef __SANITIZE_ADDRESS__
  if (bytes >= kHugePage) return map_pages(bytes);
  if (bytes <= kMostSmallBytes) return small_block(bytes);
#endif
  constexpr std::align_val_t kAlignment{kCacheLine};
  return {::operator new(bytes, kAlignment), [bytes](void* block) {
            if (returns_pages) return_pages(block, bytes);
            ::operator delete(block, kAlignment);
          }};
}

}  // namespace

PageReturn::PageReturn() : was_on_(std::exchange(returns_pages, true)) {}

PageReturn::~PageReturn() { returns_pages = was_on_; }

PageRecycler::PageRecycler() : outer_(std::exchange(recycler, this)) {}

PageRecycler::~PageRecycler() {
  recycler = outer_;
  for (const Segment& segment : segments_) munmap(segment.start, segment.bytes);
}

void PageRecycler::keep(std::byte* start, size_t bytes) {
#ifdef MREMAP_FIXED
  segments_.push_back({start, bytes});
#else
  munmap(start, bytes);
#endif
}

void PageRecycler::fill([[maybe_unused]] std::byte* start, [[maybe_unused]] size_t bytes) {
#ifdef MREMAP_FIXED
  while (bytes > 0 && !segments_.empty()) {
    // A segment may be made of several mappings, which cannot move together.
    Segment& segment = segments_.back();
    if (mremap(segment.start, kHugePage, kHugePage, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED)
      throw std::bad_alloc();
    segment = {segment.start + kHugePage, segment.bytes - kHugePage};
    if (segment.bytes == 0) segments_.pop_back();
    start += kHugePage;
    bytes -= kHugePage;
  }
#endif
}

std::shared_ptr<void> allocate(size_t bytes) {
  std::shared_ptr<void> share = LoadBudget::hold(bytes);
  std::shared_ptr<void> block = new_block(bytes);
  if (!share) return block;
  void* data = block.get();
  return {
      std::make_shared<std::array<std::shared_ptr<void>, 2>>(std::array{std::move(block), std::move(share)}),
      data};
}

}  // namespace sardonyx
