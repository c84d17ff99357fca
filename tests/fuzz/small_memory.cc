// A machine with little memory: large requests throw std::bad_alloc, where AddressSanitizer's own operators
// would end the process. This also keeps the work of one mutant short.

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace {

// libFuzzer itself needs a block of over 16 MiB.
constexpr size_t kLargestBlock = size_t{24} << 20;

void* take(size_t bytes, size_t alignment) {
  void* block = nullptr;
  if (bytes > kLargestBlock ||
      posix_memalign(&block, std::max(alignment, alignof(std::max_align_t)), bytes) != 0)
    throw std::bad_alloc();
  return block;
}

}  // namespace

void* operator new(size_t bytes) { return take(bytes, 1); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  return take(bytes, static_cast<size_t>(alignment));
}
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t) noexcept { std::free(block); }
void operator delete(void* block, size_t, std::align_val_t) noexcept { std::free(block); }
