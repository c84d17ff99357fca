#include "session/example.h"

namespace sardonyx {
namespace {

TEST(CustomOperator, FillsTheOutputWhoseShapeItStated) {
  const auto make_kernel = [](const CustomNode& node) {
    const auto run = [](const CustomCall& call) {
      Tensor sums = call.outputs[0].tensor();
      call.parallel_for(sums.size(), [&](int64_t i) {
        sums.data<float>()[i] =
            call.inputs[0].tensor().data<float>()[i] + call.inputs[1].tensor().data<float>()[i];
      });
      return std::vector<Value>{sums};
    };
    return CustomKernel{{DType::kFloat32}, run, {node.inputs[0].type.shape}};
  };
  const Session session = load_example({.custom_operators = {{"", "Mul", make_kernel}}});
  EXPECT_EQ(numbers(session.run({{"X", twos()}})[0]), std::vector<float>({3, 4, 5, 6, 7, 8}));
}

}  // namespace
}  // namespace sardonyx
