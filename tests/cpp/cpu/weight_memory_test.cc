#include "cpu/weight_memory.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

namespace sardonyx::cpu {
namespace {

PackedFloats ones_ending_in(WeightMemory& memory, int64_t count, float last) {
  return memory.pack(count, [&](float* block) {
    std::fill_n(block, count, 1.0F);
    block[count - 1] = last;
  });
}

TEST(WeightMemory, HoldsEqualBlocksOnceAndOthersApart) {
  // On their own, in a slab, and too large for one.
  for (const int64_t count : {5, 300'001, 600'000}) {
    WeightMemory memory;
    const PackedFloats first = ones_ending_in(memory, count, 0.0F);
    EXPECT_EQ(ones_ending_in(memory, count, 0.0F), first);
    const PackedFloats negative = ones_ending_in(memory, count, -0.0F);
    EXPECT_EQ(ones_ending_in(memory, count, 0.0F), first);
    const PackedFloats shorter = ones_ending_in(memory, count - 1, 1.0F);
    EXPECT_NE(negative, first);
    EXPECT_NE(shorter, first);
    EXPECT_FALSE(std::signbit(first.get()[count - 1]));
    EXPECT_TRUE(std::signbit(negative.get()[count - 1]));
  }
}

TEST(WeightMemory, FindsAnEqualBlockPieceByPiece) {
  constexpr int64_t kCount = 600'000;
  constexpr int64_t kLength = 7000;
  WeightMemory memory;
  ThreadPool pool(2);
  const PackedFloats whole = ones_ending_in(memory, kCount, 2);
  for (const float last : {2.0F, 3.0F}) {
    const auto fill = [&](int64_t index, float* piece) {
      const int64_t count = std::min(kLength, kCount - index * kLength);
      std::fill_n(piece, count, 1.0F);
      if (count < kLength) piece[count - 1] = last;
    };
    EXPECT_EQ(memory.find({kCount, kLength, fill}, pool), last == 2 ? whole : nullptr);
    const PackedFloats packed = pack_into(&memory, {kCount, kLength, fill}, pool);
    EXPECT_EQ(packed, ones_ending_in(memory, kCount, last));
  }
}

}  // namespace
}  // namespace sardonyx::cpu
