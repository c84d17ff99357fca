#include <gtest/gtest.h>

#include "cpu/kernel_case.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

TEST(LinearAttention, MatchesThePortableKernel) {
  check_cases(40, {"LinearAttention linear attention"}, [](KernelCase& test) {
    const std::string rule = test.pick({"linear", "gated", "delta", "gated_delta"});
    const int64_t length = test.between(1, 5);
    const int64_t states = test.between(1, 3);
    const int64_t queries = states * test.between(1, 2);
    const int64_t key_features = test.between(1, 20);
    const int64_t value_features = test.between(1, 150);
    const auto tokens = [&](int64_t width) {
      return test.batch_input(test.noise({test.batch, length, width}, 0.3));
    };
    const Wires inputs = {
        tokens(queries * key_features),
        tokens(states * key_features),
        tokens(states * value_features),
        test.one_in(2) ? test.batch_input(test.noise({test.batch, states, key_features, value_features}))
                       : nullptr,
        rule.starts_with("gated") ? tokens(states * test.pick({1, key_features})) : nullptr,
        rule.ends_with("delta") ? tokens(states) : nullptr};
    const Attributes attributes = {{"q_num_heads", queries}, {"kv_num_heads", states}, {"update_rule", rule}};
    for (Wire* output : test.add_many("LinearAttention", inputs, attributes, 2)) test.output(output);
  });
}

TEST(CausalConv, MatchesThePortableKernel) {
  check_cases(30, {"CausalConvWithState causal convolution"}, [](KernelCase& test) {
    const int64_t channels = test.between(1, 40);
    const Wires inputs = {test.batch_input(test.noise({test.batch, channels, test.between(1, 20)})),
                          test.weights(test.noise({channels, 1, test.between(2, 4)}))};
    const Attributes attributes = {{"activation", std::string("silu")}};
    for (Wire* output : test.add_many("CausalConvWithState", inputs, attributes, 2)) test.output(output);
  });
}

Wire* add_contributed(KernelCase& test, const char* op_type, const Wires& inputs, Attributes attributes) {
  const Node node({.op_type = op_type,
                   .domain = std::string(kMicrosoftDomain),
                   .opset = 1,
                   .attributes = std::move(attributes)});
  AttributeReader reader(node);
  return test.add_op(op_type, find_op(kMicrosoftDomain, op_type)(reader), inputs).front();
}

TEST(QMoE, MatchesThePortableKernel) {
  check_cases(40, {"QMoE row products", "QMoE blocked experts"}, [](KernelCase& test) {
    constexpr int64_t kExperts = 2;
    const int64_t bits = test.pick({2, 4, 8});
    const int64_t block = test.pick({4, 16, 32, 192});
    const int64_t hidden = block * test.between(1, 3);
    const int64_t inner = block * test.pick({1, 5, block < 100 ? 70 : 2});
    const int64_t tokens = inner < 200 ? test.between(1, 70) : test.between(1, 5);
    Wires inputs = {test.input(test.noise({tokens, hidden})), test.input(test.noise({tokens, kExperts}))};
    for (const auto& [outputs, depth] : {std::pair(inner, hidden), std::pair(hidden, inner)}) {
      Tensor codes(DType::kUInt8, {kExperts, outputs, depth * bits / 8});
      for (uint8_t& byte : codes.values<uint8_t>()) byte = static_cast<uint8_t>(test.between(0, 255));
      inputs.insert(
          inputs.end(),
          {test.weights(codes), test.weights(test.noise({kExperts, outputs, depth / block}, 0.01)), nullptr});
    }
    test.output(add_contributed(test, "QMoE", inputs, {{"k", int64_t{2}}, {"expert_weight_bits", bits}}));
  });
}

TEST(MatMulBnb4, MatchesThePortableKernel) {
  const auto build = [](KernelCase& test) {
    const int64_t block = test.pick({16, 64, 512});
    const int64_t depth = test.one_in(5) ? test.between(1, 50) : block * test.between(1, 3);
    const int64_t columns = test.between(1, 80);
    Tensor codes(DType::kUInt8, {ceil_div(depth * columns, 2)});
    for (uint8_t& byte : codes.values<uint8_t>()) byte = static_cast<uint8_t>(test.between(0, 255));
    const Wires inputs = {test.batch_input(test.noise({test.batch, test.pick({1, 1, 7}), depth})),
                          test.constant(codes),
                          test.constant(test.noise({ceil_div(depth * columns, block)}, 0.1))};
    test.output(add_contributed(
        test, "MatMulBnb4", inputs,
        {{"K", depth}, {"N", columns}, {"block_size", block}, {"quant_type", test.between(0, 1)}}));
  };
  check_cases(40, {"MatMulBnb4 row products", "MatMulBnb4 blocked gemm", "MatMulBnb4 blocked matrix-vector"},
              build);
}

TEST(QuantizeLinear, WithAScaleForEachChannel) {
  check_cases(30, {"QuantizeLinear encode channels"}, [](KernelCase& test) {
    const int64_t channels = test.between(1, 5);
    const int64_t length = test.one_in(6) ? test.between(8000, 9000) : test.between(20, 200);
    const Tensor x = test.sprinkled(test.noise({test.batch, channels, length}), {kNaN, kInf, -kInf, 0});
    const Tensor scales = test.sprinkled(test.noise({channels}, 0.02), {test.one_in(4) ? 0 : 0.01F});
    Tensor zeros(test.one_in(2) ? DType::kInt8 : DType::kUInt8, {channels});
    for (int64_t i = 0; i < channels; ++i) zeros.bytes()[i] = static_cast<std::byte>(test.between(0, 255));
    Wire* result = test.add("QuantizeLinear", {test.batch_input(x), test.input(scales), test.weights(zeros)});
    test.output(test.cast(result, DType::kFloat32));
  });
}

}  // namespace
}  // namespace sardonyx
