#include "runtime/weights/distinct_blocks.h"

#include <mutex>

#include "base/platform/mutex.h"

namespace sardonyx {
namespace {

// Unrelated models have small blocks in common, and one of those can keep a much larger allocation alive.
constexpr size_t kLeastSharedBytes = 16 << 10;

struct ProcessBlocks {
  struct Entry {
    WeightBlock block;
    size_t sessions = 0;
  };

  Mutex mutex;
  std::map<std::string_view, Entry, DistinctBlocks::Order> blocks;
};

/// Never destroyed, since a session may outlive the static objects.
ProcessBlocks& process_blocks() {
  static auto* all = new ProcessBlocks;
  return *all;
}

// Made before any thread could be in fork() and leave it half made.
[[maybe_unused]] const ProcessBlocks& early_process_blocks = process_blocks();

template <class Map>
WeightBlock find_in(const Map& blocks, std::string_view beginning, size_t size) {
  const auto found = blocks.lower_bound(beginning);
  const bool fits =
      found != blocks.end() && found->first.size() == size && found->first.starts_with(beginning);
  return fits ? found->second.block : WeightBlock();
}

}  // namespace

DistinctBlocks::~DistinctBlocks() {
  ProcessBlocks& all = process_blocks();
  const std::lock_guard lock(all.mutex);
  for (const auto& [bytes, entry] : blocks_) {
    if (!entry.is_shared) continue;
    const auto shared = all.blocks.find(bytes);
    if (--shared->second.sessions == 0) all.blocks.erase(shared);
  }
}

WeightBlock DistinctBlocks::add(const WeightBlock& block) {
  const auto place = blocks_.lower_bound(block.bytes);
  if (place != blocks_.end() && !Order()(block.bytes, place->first)) return place->second.block;
  if (block.bytes.size() < kLeastSharedBytes)
    return blocks_.try_emplace(place, block.bytes, block, false)->second.block;
  ProcessBlocks& all = process_blocks();
  const std::lock_guard lock(all.mutex);
  ProcessBlocks::Entry& shared =
      all.blocks.try_emplace(block.bytes, ProcessBlocks::Entry{block}).first->second;
  ++shared.sessions;
  return blocks_.try_emplace(place, shared.block.bytes, shared.block, true)->second.block;
}

WeightBlock DistinctBlocks::find(std::string_view beginning, size_t size) const {
  if (WeightBlock own = find_in(blocks_, beginning, size); own.memory) return own;
  ProcessBlocks& all = process_blocks();
  const std::lock_guard lock(all.mutex);
  return find_in(all.blocks, beginning, size);
}

}  // namespace sardonyx
