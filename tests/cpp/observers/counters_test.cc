#include "observers/counters.h"

#include <gtest/gtest.h>

namespace sardonyx {
namespace {

TEST(Counters, AMultiplexedCountIsScaledToTheWholeTime) {
  EXPECT_EQ(count_between({100, 1000, 1000}, {150, 2000, 2000}), 50);
  EXPECT_EQ(count_between({100, 1000, 400}, {150, 2000, 650}), 200);
}

TEST(Counters, AnEventThatHadNoCounterIsAbsentButASleepingThreadCountsZero) {
  EXPECT_EQ(count_between({100, 1000, 400}, {100, 2000, 400}), std::nullopt);
  EXPECT_EQ(count_between({100, 1000, 400}, {100, 1000, 400}), 0);
}

}  // namespace
}  // namespace sardonyx
