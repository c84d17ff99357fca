#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>

#include "base/function_ref.h"
#include "base/platform/thread_pool.h"

namespace sardonyx::cpu {

/// Uninitialised floats that copies share.
std::shared_ptr<float> allocate_floats(int64_t count);

using PackedFloats = std::shared_ptr<const float>;
/// Writes every element of a block, padding included.
using FillBlock = FunctionRef<void(float* block)>;

/// A block that can be written a piece at a time, in any order and on any thread.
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
  /// An earlier block that equals the pieces, or null. Unlike pack(), it needs no room for a second copy.
  PackedFloats find(const Pieces& pieces, ThreadPool& pool) const;

 private:
  /// Lays small blocks end to end, so that they get huge pages too, and prefetching past the end of one
  /// reaches the next.
  std::shared_ptr<float> take(int64_t count);

  /// Ordered rather than hashed, since a comparison of different weights ends within their first bytes.
  std::map<std::string_view, PackedFloats> blocks_;
  std::shared_ptr<float> slab_;
  int64_t used_ = 0;
  int64_t total_ = 0;
};

/// Packs into `memory`. If that is null, as for weights that are packed in each run, the block is on its own.
PackedFloats pack_into(WeightMemory* memory, int64_t count, FillBlock fill);
PackedFloats pack_into(WeightMemory* memory, const Pieces& pieces, ThreadPool& pool);

}  // namespace sardonyx::cpu
