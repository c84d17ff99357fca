#pragma once

#include <map>
#include <string_view>

#include "runtime/weights/block.h"

namespace sardonyx {

/// A session's blocks, no two of which have the same bytes. The sessions of a process share the larger ones.
class DistinctBlocks {
 public:
  /// Ordered rather than hashed, since a comparison of different weights ends within their first bytes.
  struct Order {
    bool operator()(std::string_view a, std::string_view b) const {
      return a.data() == b.data() ? a.size() < b.size() : a < b;
    }
  };

  DistinctBlocks() = default;
  DistinctBlocks(const DistinctBlocks&) = delete;
  DistinctBlocks& operator=(const DistinctBlocks&) = delete;
  ~DistinctBlocks();

  /// An earlier block with the same bytes, or else this one.
  WeightBlock add(const WeightBlock& block);
  /// For a block that other sessions must not come to depend on.
  void add_private(const WeightBlock& block) { blocks_.try_emplace(block.bytes, block, false); }
  /// Some block of that size which begins so, or an empty one. It may miss one if several begin alike.
  WeightBlock find(std::string_view beginning, size_t size) const;

 private:
  struct Entry {
    Entry(WeightBlock held, bool shared) : block(std::move(held)), is_shared(shared) {}

    WeightBlock block;
    bool is_shared;
  };

  std::map<std::string_view, Entry, Order> blocks_;
};

}  // namespace sardonyx
