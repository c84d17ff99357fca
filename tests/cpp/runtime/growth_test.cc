#include <gtest/gtest.h>

#include "cpu/kernel_case.h"

namespace sardonyx {
namespace {

class DeferredSteps final : public StepObserver {
 public:
  void before_step(const StepRecord& step) override { count += step.owns_outputs ? 0 : 1; }
  void after_step(const StepRecord& /*step*/) override {}

  int count = 0;
};

/// How many steps each run defers, in a graph with two that depend on the batch and `steady` that do not.
std::vector<int> deferred_steps(int steady, const Ints& batches) {
  KernelCase test(0);
  test.output(test.add("Softmax", {test.add("Softmax", {test.batch_input(test.noise({1, 4}))})}));
  Wire* other = test.input(test.noise({4}));
  for (int step = 0; step < steady; ++step) other = test.add("Softmax", {other});
  test.output(other);
  const std::unique_ptr<Program> program = test.load(default_isa());
  std::vector<int> counts;
  for (const int64_t batch : batches) {
    DeferredSteps deferred;
    const std::vector<Value> feeds = {test.noise({batch, 4}), test.feeds()[1]};
    program->run(feeds, {.pool = ThreadPool::serial(), .observer = &deferred});
    counts.push_back(deferred.count);
  }
  return counts;
}

TEST(OpenPlan, ServesInputsOnlyWhileTheyKeepGrowing) {
  EXPECT_EQ(deferred_steps(5, {1, 2, 3, 9, 9, 1, 2, 1, 2, 4}), (std::vector{0, 0, 2, 2, 0, 0, 0, 0, 0, 2}));
}

TEST(OpenPlan, IsNotUsedIfItDefersMostSteps) {
  EXPECT_EQ(deferred_steps(1, {1, 2, 3, 4}), (std::vector{0, 0, 0, 0}));
}

}  // namespace
}  // namespace sardonyx
