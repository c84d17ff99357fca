#pragma once

#include <cstddef>
#include <map>

namespace sardonyx {

/// Hands out offsets in one block of memory, in the order in which a run needs and frees them. The lowest
/// gap that fits is taken, which keeps the part of the block that is in the cache small.
class ArenaLayout {
 public:
  /// The offset is aligned to a cache line.
  size_t take(size_t bytes);
  void give_back(size_t offset, size_t bytes);
  size_t size() const { return size_; }

 private:
  /// Offset to length. No two touch.
  std::map<size_t, size_t> gaps_;
  size_t size_ = 0;
};

}  // namespace sardonyx
