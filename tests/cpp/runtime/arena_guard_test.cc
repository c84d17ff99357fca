#include "runtime/plan/arena_guard.h"

#include <gtest/gtest.h>

#include "base/platform/memory.h"

namespace sardonyx {
namespace {

TEST(ArenaGuard, ReportsAWriteBeyondAnOperand) {
  if (!ArenaGuard::kIsEnabled) GTEST_SKIP() << "needs AddressSanitizer";
  const std::shared_ptr<void> arena = allocate(256);
  const Value operand = Tensor(DType::kFloat32, {2, 3}, arena.get());
  volatile float* const floats = static_cast<float*>(arena.get());
  {
    const ArenaGuard guard({static_cast<const std::byte*>(arena.get()), 256});
    guard.allow(&operand, 5);
    floats[7] = 1;
    EXPECT_DEATH(floats[8] = 1, "use-after-poison");
  }
  floats[8] = 1;
}

}  // namespace
}  // namespace sardonyx
