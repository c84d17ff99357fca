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

}  // namespace
}  // namespace sardonyx::cpu
