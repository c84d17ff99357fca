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
// A few numbers beside large weights would otherwise have a slab to themselves.
constexpr int64_t kLeastFloatsForNewSlab = 1024;
// Smaller constants are not worth looking up.
constexpr size_t kLeastHeldBytes = 16 << 10;

#ifdef __SANITIZE_ADDRESS__
constexpr bool kKeepsBlocksApart = true;
#else
constexpr bool kKeepsBlocksApart = false;
#endif

std::string_view write_piece(const Pieces& pieces, int64_t index, std::vector<float>& room) {
  room.resize(std::min(pieces.length, pieces.count - index * pieces.length));
  pieces.fill(index, room.data());
  return {reinterpret_cast<const char*>(room.data()), room.size() * sizeof(float)};
}

/// Writes every piece, unless one differs.
bool has_pieces(const WeightBlock& block, const Pieces& pieces, ThreadPool& pool) {
  std::atomic<bool> differs = false;
  pool.for_each(ceil_div(pieces.count, pieces.length), [&](int64_t index, int /*thread*/) {
    std::vector<float> room;
    if (!differs && !block.bytes.substr(index * pieces.length * sizeof(float))
                         .starts_with(write_piece(pieces, index, room)))
      differs = true;
  });
  return !differs;
}

PackedFloats floats_of(const WeightBlock& block) {
  return std::static_pointer_cast<const float>(block.memory);
}

void write_pieces(const Pieces& pieces, float* block, ThreadPool& pool) {
  pool.for_each(ceil_div(pieces.count, pieces.length),
                [&](int64_t index, int /*thread*/) { pieces.fill(index, block + index * pieces.length); });
}

}  // namespace

std::shared_ptr<float> allocate_floats(int64_t count) {
  return std::static_pointer_cast<float>(allocate(count * sizeof(float)));
}

PackedFloats WeightMemory::pack(int64_t count, FillBlock fill) {
  const WeightBlock cached = recall(count * sizeof(float));
  return cached.memory ? floats_of(cached) : make(count, fill);
}

PackedFloats WeightMemory::pack(const Pieces& pieces, ThreadPool& pool) {
  const size_t size = pieces.count * sizeof(float);
  WeightBlock earlier = recall(size);
  // A duplicate in a slab gives its room to the next block.
  if (std::vector<float> room; !earlier.memory && pieces.count > kSlabFloats / 4)
    earlier = blocks_.find(write_piece(pieces, 0, room), size);
  if (earlier.memory && has_pieces(earlier, pieces, pool)) return floats_of(keep(earlier));
  return make(pieces.count, [&](float* block) { write_pieces(pieces, block, pool); });
}

bool WeightMemory::remember(FunctionRef<bool()> test) {
  return *pack(1, [&](float* answer) { *answer = test() ? 1 : 0; }) != 0;
}

Tensor WeightMemory::hold(const Tensor& constant) {
  if (constant.byte_size() < kLeastHeldBytes || constant.dtype() == DType::kString || !constant.owner())
    return constant;
  if (journal_) journal_->turn_to(constant);
  WeightBlock block = recall(constant.byte_size());
  if (!block.memory) {
    // Around a cache, the elements may be on loan from the model's file.
    const Tensor own = journal_ ? constant.clone() : constant;
    block = keep({{own.owner(), own.bytes()}, own.byte_size()});
  }
  const std::shared_ptr<void> memory = std::const_pointer_cast<void>(block.memory);
  return {constant.dtype(), constant.shape(), memory.get(), memory};
}

void WeightMemory::turn_to(const Node& node) {
  if (journal_) journal_->turn_to(node);
}

WeightBlock WeightMemory::recall(size_t size) {
  WeightBlock block = journal_ ? journal_->recall(size) : WeightBlock();
  if (block.memory) blocks_.add_private(block);
  return block;
}

WeightBlock WeightMemory::keep(const WeightBlock& block) {
  WeightBlock kept = blocks_.add(block);
  if (journal_) journal_->note(kept);
  return kept;
}

PackedFloats WeightMemory::make(int64_t count, FillBlock fill) {
  const std::shared_ptr<float> block = take(count);
  fill(block.get());
  PackedFloats kept = floats_of(keep({block, count * sizeof(float)}));
  if (kept == block) {
    total_ += count;
  } else if (!block.owner_before(slab_) && !slab_.owner_before(block)) {
    used_ = block.get() - slab_.get();
  }
  return kept;
}

std::shared_ptr<float> WeightMemory::take(int64_t count) {
  if (kKeepsBlocksApart || total_ + count < kLeastTotalFloats || count > kSlabFloats / 4)
    return allocate_floats(count);
  if (!slab_ || used_ + count > kSlabFloats) {
    if (count < kLeastFloatsForNewSlab) return allocate_floats(count);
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
  if (memory) return memory->pack(pieces, pool);
  return pack_into(nullptr, pieces.count, [&](float* block) { write_pieces(pieces, block, pool); });
}

}  // namespace sardonyx::cpu
