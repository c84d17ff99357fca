#include "base/load_budget.h"

#include "base/error.h"

namespace sardonyx {
namespace {

constexpr uint64_t kFreeGibibytes = 4;
// Two-bit weights grow 16 times on the way to float32, and are then packed.
constexpr uint64_t kMostGrowth = 32;
constexpr size_t kLeastCountedBytes = 4096;

thread_local LoadBudget* outermost = nullptr;

}  // namespace

LoadBudget::LoadBudget(uint64_t weight_bytes)
    : weight_bytes_(weight_bytes), held_(std::make_shared<std::atomic<uint64_t>>(0)) {
  if (!outermost) outermost = this;
}

LoadBudget::~LoadBudget() {
  if (outermost == this) outermost = nullptr;
}

void LoadBudget::add_weights(uint64_t bytes) {
  if (outermost) outermost->weight_bytes_ += bytes;
}

std::shared_ptr<void> LoadBudget::hold(size_t bytes) {
  if (bytes < kLeastCountedBytes || !outermost) return nullptr;
  const uint64_t limit = (kFreeGibibytes << 30) + kMostGrowth * outermost->weight_bytes_;
  std::atomic<uint64_t>& held = *outermost->held_;
  require(bytes <= limit - held, "loading would take over {} GiB plus {} times the {} bytes that are stored",
          kFreeGibibytes, kMostGrowth, outermost->weight_bytes_);
  held += bytes;
  return {&held, [total = outermost->held_, bytes](void*) { *total -= bytes; }};
}

}  // namespace sardonyx
