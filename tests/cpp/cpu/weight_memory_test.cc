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
    const PackedFloats packed = pack_into(&memory, {kCount, kLength, fill}, pool);
    EXPECT_EQ(packed == whole, last == 2);
    EXPECT_EQ(packed, ones_ending_in(memory, kCount, last));
  }
}

TEST(WeightMemory, SharesBlocksWithOtherSessionsWhileAnyUsesThem) {
  constexpr int64_t kCount = 10'000;
  std::weak_ptr<const float> first;
  {
    auto earlier = std::make_unique<WeightMemory>();
    WeightMemory later;
    first = ones_ending_in(*earlier, kCount, 1);
    EXPECT_EQ(ones_ending_in(later, kCount, 1), first.lock());
    EXPECT_NE(ones_ending_in(later, kCount, 2), first.lock());
    earlier.reset();
    WeightMemory last;
    const Tensor constant = last.hold(Tensor::of({kCount}, std::vector<float>(kCount, 1)));
    EXPECT_EQ(constant.data<float>(), first.lock().get());
  }
  EXPECT_TRUE(first.expired());
}

TEST(WeightMemory, FollowsAJournalOnlyWhileItsRequestsMatch) {
  const auto load = [](const std::shared_ptr<WeightJournal>& journal, const std::vector<float>& weights) {
    WeightMemory memory;
    memory.keep_journal(journal);
    int packings = 0;
    for (const float weight : weights) {
      journal->turn_to(Tensor::of({}, std::vector{weight}));
      const auto fill = [&](float* block) {
        *block = weight;
        ++packings;
      };
      EXPECT_EQ(*memory.pack(1, fill), weight);
    }
    return packings;
  };
  const auto written = std::make_shared<WeightJournal>();
  EXPECT_EQ(load(written, {1, 2, 3}), 3);
  const std::vector<WeightJournal::Request> requests = written->close();
  EXPECT_EQ(load(std::make_shared<WeightJournal>(requests), {1, 2, 3}), 0);
  EXPECT_EQ(load(std::make_shared<WeightJournal>(requests), {1, 3, 2}), 2);
  EXPECT_EQ(load(std::make_shared<WeightJournal>(requests), {1, 2, 3, 4}), 1);
}

}  // namespace
}  // namespace sardonyx::cpu
