#include <gtest/gtest.h>

#include <cstring>

#include "cpu/kernel_case.h"

namespace sardonyx {
namespace {

/// Notes how many tasks each loop has, and leaves them to the caller.
class LoopRecorder final : public Workers {
 public:
  explicit LoopRecorder(Ints& loops) : loops_(loops) {}
  bool try_run(int64_t count, FunctionRef<void(int64_t, int)> /*body*/) override {
    loops_.push_back(count);
    return false;
  }
  std::vector<int> ids() override { return {}; }

 private:
  Ints& loops_;
};

Wire* padded_convolutions(KernelCase& test, Wire* image, int count) {
  for (int i = 0; i < count; ++i) {
    Wire* weights = test.weights(test.noise({16, 16, 3, 3}, 0.1));
    image = test.add("Relu", {test.add("Conv", {image, weights}, {{"pads", Ints{1, 1, 1, 1}}})});
  }
  return image;
}

/// Also expects the bits of a run that takes the batch whole, from real threads too.
Ints loops_of(const KernelCase& test, int threads) {
  const std::unique_ptr<Program> program = test.load(default_isa());
  const Tensor whole = program->run(test.feeds(), {.pool = ThreadPool::serial()}).front().tensor();
  Ints loops;
  ThreadPool recorded(threads, std::make_unique<LoopRecorder>(loops));
  ThreadPool real(threads);
  for (ThreadPool* pool : {&recorded, &real, &real}) {
    const Tensor split =
        program->run(test.feeds(), {.pool = *pool, .may_split_batch = true}).front().tensor();
    EXPECT_EQ(split.shape(), whole.shape());
    EXPECT_EQ(std::memcmp(split.bytes(), whole.bytes(), whole.byte_size()), 0);
  }
  return loops;
}

TEST(Batches, RunAsOneLoopOverTheSamplesIfThatKeepsTheThreadsEven) {
  KernelCase test(0);
  test.batch = 6;
  test.output(padded_convolutions(test, test.batch_input(test.noise({test.batch, 16, 48, 48})), 4));
  EXPECT_EQ(loops_of(test, 2), Ints{6});
  EXPECT_EQ(loops_of(test, 6), Ints{6});
  EXPECT_GE(loops_of(test, 4).size(), 4);
}

TEST(Batches, ComeTogetherForANodeThatMixesSamples) {
  KernelCase test(1);
  test.batch = 22;
  Wire* first = padded_convolutions(test, test.batch_input(test.noise({test.batch, 16, 48, 48})), 3);
  Wire* mixed = test.add("Softmax", {first}, {{"axis", int64_t{0}}});
  test.output(test.add("Add", {first, padded_convolutions(test, mixed, 3)}));
  const Ints loops = loops_of(test, 2);
  ASSERT_GT(loops.size(), 2);
  EXPECT_EQ(loops.front(), 22);
  EXPECT_EQ(loops.back(), 22);
}

}  // namespace
}  // namespace sardonyx
