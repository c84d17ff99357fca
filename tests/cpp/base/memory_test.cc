#include "base/platform/memory.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <span>

namespace sardonyx {
namespace {

TEST(PageRecycler, NeverGivesALiveBlocksPagesToAnother) {
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes = 0;
    uint8_t mark = 0;

    std::span<uint8_t> every_byte() const { return {static_cast<uint8_t*>(memory.get()), bytes}; }
    bool is_intact() const {
      for (size_t i = 0; i < bytes; i += 4096) {
        if (every_byte()[i] != mark) return false;
      }
      return bytes == 0 || every_byte().back() == mark;
    }
  };
  std::minstd_rand random(1);
  std::vector<Block> blocks(4);
  {
    PageRecycler recycler;
    for (uint8_t mark = 1; mark < 40; ++mark) {
      Block& block = blocks[random() % blocks.size()];
      block = {};
      const size_t bytes = (1 << 20) + random() % (9 << 20);
      block = {allocate(bytes), bytes, mark};
      std::fill_n(block.every_byte().data(), bytes, mark);
      ASSERT_TRUE(std::ranges::all_of(blocks, &Block::is_intact));
    }
  }
  EXPECT_TRUE(std::ranges::all_of(blocks, &Block::is_intact));
}

}  // namespace
}  // namespace sardonyx
