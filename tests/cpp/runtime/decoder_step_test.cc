// What a step of a decoder asks of the system, when one buffer is both its past and its present.

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>
#include <cstdlib>

#include "cpu/kernel_case.h"
#include "ops/core/registry.h"
#include "session/bound_run.h"

// The sanitizers have allocators of their own, and an emulator faults pages for itself.
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && \
    !defined(SARDONYX_EMULATED)

namespace {

thread_local int64_t allocation_count = 0;
thread_local int64_t allocated_bytes = 0;

}  // namespace

void* operator new(size_t bytes) {
  ++allocation_count;
  allocated_bytes += static_cast<int64_t>(bytes);
  void* block = std::malloc(std::max<size_t>(bytes, 1));
  if (!block) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

namespace sardonyx {
namespace {

constexpr int64_t kCountedSteps = 64;

/// Summed over the counted steps.
struct StepCosts {
  int64_t allocations;
  int64_t bytes;
  int64_t faults;
};

StepCosts costs_so_far() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return {allocation_count, allocated_bytes, usage.ru_minflt};
}

/// Its inputs are the mask, the token and the caches. Its outputs are the caches and then the token.
void add_decoder(KernelCase& test, int64_t layers, int64_t capacity) {
  constexpr int64_t kFeatures = 32;
  Wire* total = test.cast(test.add("Shape", {test.batch_input(test.noise({1}))}), DType::kInt32);
  Wire* last = test.add("Sub", {total, test.scalar(DType::kInt32, 1)});
  Wire* token = test.input(test.noise({1, 1, 2 * kFeatures}));
  const Node node({.op_type = "GroupQueryAttention",
                   .domain = std::string(kMicrosoftDomain),
                   .opset = 1,
                   .attributes = {{"num_heads", int64_t{2}}, {"kv_num_heads", int64_t{1}}}});
  const auto cache = [&] { return test.input(test.noise({1, 1, capacity, kFeatures})); };
  for (int64_t layer = 0; layer < layers; ++layer) {
    Wire* packed = test.add("MatMul", {token, test.weights(test.noise({2 * kFeatures, 4 * kFeatures}, 0.1))});
    AttributeReader reader(node);
    const Wires outputs = test.add_op(node.op_type, find_op(kMicrosoftDomain, node.op_type)(reader),
                                      {packed, nullptr, nullptr, cache(), cache(), last, total}, 3);
    token = test.add("Softmax", {outputs[0]});
    test.output(outputs[1]);
    test.output(outputs[2]);
  }
  test.output(token);
}

StepCosts count_steps(int64_t layers, int64_t capacity, int64_t context) {
  KernelCase test(0);
  add_decoder(test, layers, capacity);
  const std::unique_ptr<Program> program = test.load(default_isa());
  std::vector<Value> feeds = test.feeds();
  std::vector<OutputBinding> caches;
  for (const Value& feed : std::span(feeds).subspan(2)) caches.push_back({.memory = feed.tensor()});
  const std::vector<Port> ports(caches.size() + 1);
  Tensor mask = test.noise({capacity});
  const auto run_steps = [&](int64_t count) {
    for (; count > 0; --count) {
      feeds[0] = Tensor(DType::kFloat32, {++context}, mask.bytes());
      run_bound(*program, feeds, ports, {.pool = ThreadPool::serial(), .outputs = caches}, nullptr);
    }
  };
  // The third run finds that the mask keeps growing.
  run_steps(4);
  const StepCosts before = costs_so_far();
  run_steps(kCountedSteps);
  const StepCosts after = costs_so_far();
  return {after.allocations - before.allocations, after.bytes - before.bytes, after.faults - before.faults};
}

TEST(DecoderStep, AllocatesOnlyTheShapesOfItsCachesForEachLayer) {
  EXPECT_EQ(count_steps(9, 128, 1).allocations - count_steps(4, 128, 1).allocations, 5 * 2 * kCountedSteps);
}

TEST(DecoderStep, NeedsNoMoreMemoryForALongerCache) {
  const StepCosts longer = count_steps(4, 4096, 2000);
  EXPECT_EQ(longer.bytes, count_steps(4, 128, 1).bytes);
  EXPECT_LT(longer.bytes, 4096 * kCountedSteps);
  // The system may take a page away at any time.
  EXPECT_LT(longer.faults, kCountedSteps / 8);
}

}  // namespace
}  // namespace sardonyx

#endif
