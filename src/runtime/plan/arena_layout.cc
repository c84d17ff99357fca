#include "runtime/plan/arena_layout.h"

#include <new>

#include "base/platform/memory.h"
#include "runtime/plan/arena_guard.h"

namespace sardonyx {
namespace {

size_t in_whole_lines(size_t bytes) {
  // Without a gap, an overrun of one operand could land in another.
  if (ArenaGuard::kIsEnabled && bytes > 0) ++bytes;
  return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
}

}  // namespace

size_t ArenaLayout::take(size_t bytes) {
  bytes = in_whole_lines(bytes);
  if (bytes == 0) return 0;
  size_t offset = size_;
  for (const auto& [start, length] : gaps_) {
    // A gap at the very end can grow to any length.
    if (length < bytes && start + length != size_) continue;
    offset = start;
    if (length > bytes) gaps_.emplace(start + bytes, length - bytes);
    gaps_.erase(offset);
    break;
  }
  if (offset + bytes < offset) throw std::bad_alloc();
  if (offset + bytes > size_) size_ = offset + bytes;
  return offset;
}

void ArenaLayout::give_back(size_t offset, size_t bytes) {
  bytes = in_whole_lines(bytes);
  if (bytes == 0) return;
  if (const auto after = gaps_.find(offset + bytes); after != gaps_.end()) {
    bytes += after->second;
    gaps_.erase(after);
  }
  const auto gap = gaps_.emplace(offset, bytes).first;
  if (gap == gaps_.begin()) return;
  if (const auto before = std::prev(gap); before->first + before->second == offset) {
    before->second += bytes;
    gaps_.erase(gap);
  }
}

}  // namespace sardonyx
