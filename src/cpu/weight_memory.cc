#include "cpu/weight_memory.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/platform/memory.h"
#include "base/shape.h"

namespace sardonyx::cpu {
namespace {

// A block of more than a quarter of this has a huge page of its own.
constexpr int64_t kSlabFloats = 2 << 20;
// A smaller model would grow by more than it gained.
constexpr int64_t kLeastTotalFloats = 256 << 10;

#ifdef __SANITIZE_ADDRESS__
constexpr bool kKeepsBlocksApart = true;
#else
constexpr bool kKeepsBlocksApart = false;
#endif

}  // namespace

std::shared_ptr<float> allocate_floats(int64_t count) {
  return std::static_pointer_cast<float>(allocate(count * sizeof(float)));
}

PackedFloats WeightMemory::pack(int64_t count, FillBlock fill) {
  const std::shared_ptr<float> block = take(count);
  fill(block.get());
  const std::string_view bytes(reinterpret_cast<const char*>(block.get()), count * sizeof(float));
  const auto [kept, is_new] = blocks_.try_emplace(bytes, block);
  if (is_new) {
    total_ += count;
  } else if (!block.owner_before(slab_) && !slab_.owner_before(block)) {
    used_ = block.get() - slab_.get();
  }
  return kept->second;
}

PackedFloats WeightMemory::find(const Pieces& pieces, ThreadPool& pool) const {
  const auto piece = [&](int64_t index, std::vector<float>& room) {
    room.resize(std::min(pieces.length, pieces.count - index * pieces.length));
    pieces.fill(index, room.data());
    return std::string_view(reinterpret_cast<const char*>(room.data()), room.size() * sizeof(float));
  };
  std::vector<float> first_room;
  const std::string_view first = piece(0, first_room);
  // If several blocks begin alike, only one is tried, and pack() finds the others.
  const auto candidate = blocks_.lower_bound(first);
  if (candidate == blocks_.end() || !candidate->first.starts_with(first) ||
      candidate->first.size() != pieces.count * sizeof(float))
    return nullptr;
  std::atomic<bool> differs = false;
  pool.for_each(ceil_div(pieces.count, pieces.length), [&](int64_t index, int /*thread*/) {
    std::vector<float> room;
    if (index > 0 && !differs &&
        !candidate->first.substr(index * first.size()).starts_with(piece(index, room)))
      differs = true;
  });
  return differs ? nullptr : candidate->second;
}

std::shared_ptr<float> WeightMemory::take(int64_t count) {
  if (kKeepsBlocksApart || total_ + count < kLeastTotalFloats || count > kSlabFloats / 4)
    return allocate_floats(count);
  if (!slab_ || used_ + count > kSlabFloats) {
    slab_ = allocate_floats(kSlabFloats);
    used_ = 0;
  }
  std::shared_ptr<float> block(slab_, slab_.get() + used_);
  used_ += round_up(count, kCacheLine / sizeof(float));
  return block;
}

PackedFloats pack_into(WeightMemory* memory, int64_t count, FillBlock fill) {
  if (memory) return memory->pack(count, fill);
  std::shared_ptr<float> block = allocate_floats(count);
  fill(block.get());
  return block;
}

PackedFloats pack_into(WeightMemory* memory, const Pieces& pieces, ThreadPool& pool) {
  // A duplicate in a slab gives its room to the next block.
  if (memory && pieces.count > kSlabFloats / 4) {
    if (PackedFloats earlier = memory->find(pieces, pool)) return earlier;
  }
  return pack_into(memory, pieces.count, [&](float* block) {
    pool.for_each(ceil_div(pieces.count, pieces.length),
                  [&](int64_t index, int /*thread*/) { pieces.fill(index, block + index * pieces.length); });
  });
}

}  // namespace sardonyx::cpu
