#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace sardonyx {

inline constexpr size_t kCacheLine = 64;

/// Uninitialised memory aligned to a cache line. Large blocks come straight from the system, on huge pages
/// where it grants them, and go back to it when freed. Throws std::bad_alloc.
std::shared_ptr<void> allocate(size_t bytes);

/// While it exists, the huge pages of blocks that its thread frees go to the blocks that it allocates next.
/// Loading replaces every weight at least once, and the system would clear new pages for each.
class PageRecycler {
 public:
  PageRecycler();
  PageRecycler(const PageRecycler&) = delete;
  PageRecycler& operator=(const PageRecycler&) = delete;
  ~PageRecycler();

  /// For allocate(). Both take whole huge pages.
  void keep(std::byte* start, size_t bytes);
  void fill(std::byte* start, size_t bytes);

 private:
  struct Segment {
    std::byte* start;
    size_t bytes;
  };

  PageRecycler* outer_;
  std::vector<Segment> segments_;
};

}  // namespace sardonyx
