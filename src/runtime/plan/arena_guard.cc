#include "runtime/plan/arena_guard.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace sardonyx {
namespace {

void set_poisoned([[maybe_unused]] std::span<const std::byte> memory, [[maybe_unused]] bool is_poisoned) {
#ifdef __SANITIZE_ADDRESS__
  if (is_poisoned) {
    __asan_poison_memory_region(memory.data(), memory.size());
  } else {
    __asan_unpoison_memory_region(memory.data(), memory.size());
  }
#endif
}

}  // namespace

ArenaGuard::ArenaGuard(std::span<const std::byte> arena) : arena_(arena) { set_poisoned(arena_, true); }

ArenaGuard::~ArenaGuard() { set_poisoned(arena_, false); }

void ArenaGuard::allow(const std::byte* start, size_t bytes) const {
  if (start >= arena_.data() && start < arena_.data() + arena_.size()) set_poisoned({start, bytes}, false);
}

void ArenaGuard::allow(const Value* value, int64_t pitch) const {
  if (!value || !value->is_tensor() || value->tensor().size() == 0) return;
  const Tensor& tensor = value->tensor();
  const int64_t gaps = pitch == 0 ? 0 : (tensor.size() / tensor.dim(-1) - 1) * (pitch - tensor.dim(-1));
  allow(tensor.bytes(), (tensor.size() + gaps) * element_size(tensor.dtype()));
}

}  // namespace sardonyx
