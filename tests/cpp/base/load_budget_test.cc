#include "base/load_budget.h"

#include <gtest/gtest.h>

#include "base/platform/memory.h"
#include "sardonyx/error.h"
#include "sardonyx/tensor.h"

namespace sardonyx {
namespace {

constexpr size_t kGibibyte = size_t{1} << 30;

TEST(LoadBudget, BoundsWhatIsHeldAtOnce) {
  const LoadBudget budget(0);
  std::shared_ptr<void> most = LoadBudget::hold(4 * kGibibyte - 8192);
  std::shared_ptr<void> rest = allocate(8192);
  EXPECT_THROW(allocate(8192), Error);
  EXPECT_THROW(Tensor(DType::kString, {1024}), Error);
  rest.reset();
  EXPECT_NO_THROW(allocate(8192));
}

TEST(LoadBudget, GrowsWithTheWeightsThatAreStored) {
  const LoadBudget budget(kGibibyte);
  EXPECT_NO_THROW(LoadBudget::hold(36 * kGibibyte));
  EXPECT_THROW(LoadBudget::hold(37 * kGibibyte), Error);
  LoadBudget::add_weights(kGibibyte);
  EXPECT_NO_THROW(LoadBudget::hold(37 * kGibibyte));
}

TEST(LoadBudget, OnlyTheOutermostCounts) {
  {
    const LoadBudget outer(0);
    const LoadBudget inner(kGibibyte);
    EXPECT_THROW(LoadBudget::hold(5 * kGibibyte), Error);
  }
  EXPECT_EQ(LoadBudget::hold(5 * kGibibyte), nullptr);
}

}  // namespace
}  // namespace sardonyx
