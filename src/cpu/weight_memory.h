#pragma once

#include <cstdint>
#include <memory>

#include "base/function_ref.h"
#include "base/platform/thread_pool.h"
#include "runtime/weights/distinct_blocks.h"
#include "runtime/weights/journal.h"

namespace sardonyx::cpu {

/// Uninitialised floats that copies share.
std::shared_ptr<float> allocate_floats(int64_t count);

using PackedFloats = std::shared_ptr<const float>;
/// Writes every element of a block, padding included, and nothing else: it is not called if a cache has the
/// block.
using FillBlock = FunctionRef<void(float* block)>;

/// A block that can be written a piece at a time, in any order and on any thread. Every piece is written at
/// least once, so `fill` may also work out other things.
struct Pieces {
  int64_t count;
  /// The floats in each piece but the last.
  int64_t length;
  FunctionRef<void(int64_t index, float* piece)> fill;
};

/// Holds each of a session's packed weights once, however many nodes and subgraphs use it. A block's identity
/// is its bytes, which follow from the weight's content, layout and precision, so no kernel has to say when
/// two packings are the same.
class WeightMemory {
 public:
  /// The block that `fill` writes, or an earlier one that equals it.
  PackedFloats pack(int64_t count, FillBlock fill);
  /// Needs no room for a second copy of a large block.
  PackedFloats pack(const Pieces& pieces, ThreadPool& pool);
  /// The answer of a test that reads all of some weights. Like a block, it may come from a cache instead.
  bool remember(FunctionRef<bool()> test);
  /// As Provider::hold.
  Tensor hold(const Tensor& constant);

  void keep_journal(std::shared_ptr<WeightJournal> journal) { journal_ = std::move(journal); }
  /// Call before packing a node's weights.
  void turn_to(const Node& node);

 private:
  /// The journal's next block, or an empty one.
  WeightBlock recall(size_t size);
  /// Returns the block that is to be used in its place.
  WeightBlock keep(const WeightBlock& block);
  PackedFloats make(int64_t count, FillBlock fill);
  /// Lays small blocks end to end, so that they get huge pages too, and prefetching past the end of one
  /// reaches the next.
  std::shared_ptr<float> take(int64_t count);

  DistinctBlocks blocks_;
  /// Null without a cache.
  std::shared_ptr<WeightJournal> journal_;
  std::shared_ptr<float> slab_;
  int64_t used_ = 0;
  int64_t total_ = 0;
};

/// Packs into `memory`. If that is null, as for weights that are packed in each run, the block is on its own.
PackedFloats pack_into(WeightMemory* memory, int64_t count, FillBlock fill);
PackedFloats pack_into(WeightMemory* memory, const Pieces& pieces, ThreadPool& pool);

}  // namespace sardonyx::cpu
