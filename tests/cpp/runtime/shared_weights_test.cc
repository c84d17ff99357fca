// LoadBudget counts every large block, so these tests can tell how many copies of a weight exist.
#include <gtest/gtest.h>

#include "base/load_budget.h"
#include "cpu/cpu_provider.h"
#include "ops/core/builder.h"
#include "ops/core/inference.h"
#include "runtime/program.h"
#include "sardonyx/error.h"

namespace sardonyx {
namespace {

constexpr int64_t kWidth = 1024;
constexpr size_t kWeightBytes = kWidth * kWidth * sizeof(float);

class SharedWeights : public testing::Test {
 protected:
  /// Loading fails if it ever holds more.
  void allow_copies(double copies) {
    constexpr size_t kWholeBudget = size_t{4} << 30;
    reserved_.reset();
    reserved_ = LoadBudget::hold(kWholeBudget - static_cast<size_t>(copies * kWeightBytes));
  }

  static Tensor filled(Shape shape, float value) {
    Tensor tensor(DType::kFloat32, std::move(shape));
    std::ranges::fill(tensor.values<float>(), value);
    return tensor;
  }
  /// A product with it keeps a row of equal numbers as it is.
  static Tensor averaging_weight() { return filled({kWidth, kWidth}, 1.0F / kWidth); }

  static Wire* add_input(Graph& graph, Fact fact) {
    Wire* wire = graph.add_wire();
    wire->fact = std::move(fact);
    graph.add_input(wire);
    return wire;
  }
  static Fact row() { return Fact::tensor(DType::kFloat32, Dims{1, kWidth}); }

  static std::unique_ptr<Program> load(Graph graph) {
    return std::make_unique<Program>(std::move(graph), ProgramOptions{.providers = {make_cpu_provider()}},
                                     ThreadPool::serial());
  }
  static float first_result(const Program& program, const std::vector<Value>& feeds) {
    return program.run(feeds, {ThreadPool::serial()}).front().tensor().data<float>()[0];
  }

 private:
  LoadBudget budget_{0};
  std::shared_ptr<void> reserved_;
};

TEST_F(SharedWeights, AreHeldOnceForManyTransposedAndScaledUses) {
  allow_copies(3.5);
  Graph graph;
  Wire* state = add_input(graph, row());
  Wire* weight = graph.add_constant(averaging_weight());
  Builder builder(graph);
  for (int step = 0; step < 12; ++step) {
    state = builder.add("Gemm", {state, weight}, {{"transB", int64_t{1}}});
    state = builder.add("Relu", {builder.add("Mul", {state, builder.scalar(DType::kFloat32, 1 + step % 3)})});
  }
  graph.add_output({"y", state});
  const std::unique_ptr<Program> program = load(std::move(graph));
  EXPECT_NO_THROW(allow_copies(1.5));
  EXPECT_EQ(first_result(*program, {filled({1, kWidth}, 1)}), 6 * 6 * 6 * 6);
}

TEST_F(SharedWeights, AreHeldOnceForBothBranches) {
  const auto branch = [](double factor) {
    auto graph = std::make_shared<Graph>();
    Wire* weight = add_input(*graph, Fact::tensor(DType::kFloat32, Dims{kWidth, kWidth}));
    Wire* x = add_input(*graph, row());
    Builder builder(*graph);
    Wire* product = builder.add("MatMul", {x, weight});
    graph->add_output({"y", builder.add("Mul", {product, builder.scalar(DType::kFloat32, factor)})});
    return graph;
  };
  Graph graph;
  const Wires inputs{add_input(graph, Fact::tensor(DType::kBool, Dims{})),
                     graph.add_constant(averaging_weight()), add_input(graph, row())};
  Wire* y = graph.add_wire();
  graph.add_node({.op_type = "If",
                  .opset = 20,
                  .attributes = {{"then_branch", branch(2)}, {"else_branch", branch(3)}},
                  .capture_count = 2},
                 inputs, {y});
  graph.add_output({"y", y});
  bind_graph(graph);
  infer_graph(graph);
  const std::unique_ptr<Program> program = load(std::move(graph));
  EXPECT_NO_THROW(allow_copies(1.5));
  EXPECT_EQ(first_result(*program, {Tensor::of<bool>({}, {true}), filled({1, kWidth}, 1)}), 2);
  EXPECT_EQ(first_result(*program, {Tensor::of<bool>({}, {false}), filled({1, kWidth}, 1)}), 3);
  EXPECT_THROW(allow_copies(0.5), Error);
}

}  // namespace
}  // namespace sardonyx
