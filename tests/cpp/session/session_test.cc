#include "session/example.h"

namespace sardonyx {
namespace {

TEST(Session, RunsByNameAndByIndex) {
  const Session session = load_example();
  const std::vector<float> expected{2, 4, 6, 8, 10, 12};
  EXPECT_EQ(numbers(session.run({{"X", twos()}}).at(0)), expected);
  EXPECT_EQ(numbers(session.run({{"X", twos()}}, {"Y", "Y"}).at(1)), expected);
  EXPECT_EQ(numbers(session.run_by_index(std::vector<Value>{twos()}).at(0)), expected);
}

TEST(Session, DescribesItsInputs) {
  const Port input = load_example().inputs().at(0);
  EXPECT_EQ(input.name, "X");
  EXPECT_EQ(to_string(input.type), "tensor(float)");
  EXPECT_EQ(input.type.shape.value().at(1).length, 2);
}

TEST(Session, RefusesTheWrongNumberOfFeedsAndUnknownNames) {
  const Session session = load_example();
  EXPECT_EQ(code_of([&] { session.run_by_index({}); }), ErrorCode::kInvalidArgument);
  EXPECT_EQ(code_of([&] { session.run_by_index(std::vector<Value>(2, twos())); }),
            ErrorCode::kInvalidArgument);
  EXPECT_EQ(code_of([&] { session.run({{"x", twos()}}); }), ErrorCode::kInvalidArgument);
  EXPECT_EQ(code_of([&] { session.run({{"X", twos()}}, {"y"}); }), ErrorCode::kInvalidArgument);
}

TEST(Session, FallsBackToTheCpuOnlyIfAllowed) {
  SessionOptions options{.providers = {{"NoSuchProvider", {}}}};
  const Session session = load_example(options);
  EXPECT_EQ(session.warnings().size(), 1U);
  EXPECT_EQ(session.providers().at(0).name, "CPUExecutionProvider");
  options.enable_fallback = false;
  EXPECT_EQ(code_of([&] { load_example(options); }), ErrorCode::kProviderFailed);
}

}  // namespace
}  // namespace sardonyx
