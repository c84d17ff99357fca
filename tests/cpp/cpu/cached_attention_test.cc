#include "ops/attention/cached_attention.h"

#include <gtest/gtest.h>

#include "base/convert.h"
#include "base/copy.h"
#include "cpu/kernel_case.h"

namespace sardonyx {
namespace {

void add_cached_attention(KernelCase& test, int64_t queries, int64_t past_length) {
  constexpr std::array kTypes = {DType::kFloat32, DType::kFloat16, DType::kBFloat16, DType::kInt8};
  const DType dtype = kTypes[test.between(0, 3)];
  const int64_t heads = test.between(1, 2);
  const int64_t features = test.pick({1, 7, 32, 72});
  const auto stored = [&](int64_t rows) {
    const Tensor numbers = test.noise({test.batch, heads, rows, features}, dtype == DType::kInt8 ? 50 : 1);
    return test.batch_input(converted(numbers, dtype));
  };
  Wires inputs(CachedAttention::kInputCount);
  inputs[FusedAttention::kQuery] =
      test.batch_input(test.noise({test.batch, heads * test.between(1, 5), queries, features}));
  for (const CachedAttention::Side& side : {CachedAttention::kKeys, CachedAttention::kValues}) {
    inputs[side.fresh] = stored(queries);
    inputs[side.past] = stored(past_length);
    if (dtype == DType::kInt8)
      inputs[side.scales] =
          test.weights(test.noise(test.one_in(2) ? Shape{} : Shape{heads, 1, features}, 0.02));
  }
  const bool has_starts = test.one_in(2);
  inputs[FusedAttention::kQueryStarts] = test.ints({past_length});
  if (has_starts) {
    // A start beyond the past leaves zeros between the two.
    const Ints starts = test.several(test.batch, 0, past_length + 9);
    inputs[FusedAttention::kQueryStarts] = inputs[CachedAttention::kStarts] =
        test.batch_input(ints_tensor(starts));
    inputs[CachedAttention::kLength] = test.ints({past_length + 9 + queries});
  }
  FusedAttention::Settings settings{.keys_after = 0};
  if (test.one_in(3)) settings.keys_before = test.between(0, 300);
  const auto op = std::make_shared<CachedAttention>(settings, has_starts);
  for (Wire* output : test.add_op("CachedAttention", op, inputs, test.pick({1, 3})))
    test.output(test.cast(output, DType::kFloat32));
}

TEST(CachedAttention, OfFewQueries) {
  check_cases(60, {"CachedAttention attention streamed"},
              [](KernelCase& test) { add_cached_attention(test, test.between(1, 3), test.between(0, 600)); });
}

TEST(CachedAttention, OfAPrompt) {
  check_cases(24, {"CachedAttention attention"}, [](KernelCase& test) {
    add_cached_attention(test, test.between(17, 60), test.between(0, 40));
  });
}

TEST(CachedAttention, ReadsEveryFloat16Exactly) {
  constexpr int64_t kCount = 1 << 16;
  Tensor values(DType::kFloat16, {1, 1, 1, kCount});
  for (int64_t i = 0; i < kCount; ++i) reinterpret_cast<uint16_t*>(values.bytes())[i] = i;
  KernelCase test(0);
  test.tolerance = 0;
  const Wires inputs = {test.input(zeros(DType::kFloat32, {1, 1, 1, 1})),
                        test.input(zeros(DType::kFloat16, {1, 1, 1, 1})), test.input(values)};
  const auto op = std::make_shared<CachedAttention>(FusedAttention::Settings{}, false);
  test.output(test.add_op("CachedAttention", op, inputs).front());
  test.check();
}

/// Notes how the last CachedAttention ran.
class StateWatcher final : public StepObserver {
 public:
  void before_step(const StepRecord& /*step*/) override {}
  void after_step(const StepRecord& step) override {
    if (!step.node.as<CachedAttention>()) return;
    was_planned = step.owns_outputs;
    was_in_place =
        step.outputs[1]->tensor().bytes() == step.inputs[CachedAttention::kPastKey]->tensor().bytes();
  }

  bool was_planned = false;
  bool was_in_place = false;
};

TEST(CachedAttention, NeedsNoPlanningInARunWhileItFillsItsBuffers) {
  KernelCase test(0);
  Wire* token = test.input(test.noise({1, 1, 1, 8}));
  Wire* starts = test.input(ints_tensor({0}));
  Wire* mask = test.input(test.noise({1}));
  mask->fact.shape = Dims{Dim::symbol("total", 1)};
  Wire* total = test.add("Shape", {mask});
  token = test.add("Softmax", {token});
  Wires operands = {token};
  for (int i = 0; i < 2; ++i) {
    const Wires inputs = {token, test.input(test.noise({1, 1, 16, 8})), starts, total};
    operands.push_back(test.add_op("WriteCache", std::make_shared<WriteCache>(), inputs).front());
    test.output(operands.back());
  }
  const auto attention = std::make_shared<FusedAttention>(FusedAttention::Settings{});
  test.output(test.add_op("FusedAttention", attention, operands).front());
  const std::unique_ptr<Program> program = test.load(default_isa());
  ASSERT_EQ(program->states().size(), 2);

  std::vector<Value> feeds = test.feeds();
  const std::vector<OutputBinding> buffers = {{.memory = feeds[3].tensor()}, {.memory = feeds[4].tensor()}};
  for (int64_t position = 0; position < 16; ++position) {
    feeds[1] = ints_tensor({position});
    feeds[2] = test.noise({position + 1});
    StateWatcher watcher;
    program->run(feeds, {.pool = ThreadPool::serial(), .observer = &watcher, .outputs = buffers});
    EXPECT_TRUE(watcher.was_planned && watcher.was_in_place) << position;
  }
}

}  // namespace
}  // namespace sardonyx
