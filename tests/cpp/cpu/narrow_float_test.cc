// The 16-bit kernels between guard pages. The Python tests pin down the rounding of products.

#include <gtest/gtest.h>

#include "cpu/kernel_case.h"
#include "ops/attention/attention_builder.h"

namespace sardonyx {
namespace {

void round_to_bfloat16(KernelCase& test) {
  test.options.rounds_to_bfloat16 = true;
  test.tolerance = 2e-2;
}

TEST(Float16, CastsAreExact) {
  check_cases(24, {"Cast"}, [](KernelCase& test) {
    test.tolerance = 0;
    const double deviation = test.one_in(2) ? 1 : 1e-5;
    const Tensor values = test.sprinkled(test.noise({test.batch, test.between(1, 70)}, deviation),
                                         {kInf, kNaN, 65520.0F, -1e9F});
    test.output(test.cast(test.cast(test.batch_input(values), DType::kFloat16), DType::kFloat32));
  });
}

TEST(Bfloat16, Products) {
  check_cases(24, {"gemm"}, [](KernelCase& test) {
    round_to_bfloat16(test);
    const int64_t depth = test.between(24, 100);
    Wire* left = test.batch_input(test.noise({test.batch, test.between(1, 9), depth}));
    test.output(test.add("MatMul", {left, test.weights(test.noise({depth, test.between(1, 70)}, 0.1))}));
  });
}

TEST(Bfloat16, Convolutions) {
  check_cases(24, {"direct"}, [](KernelCase& test) {
    round_to_bfloat16(test);
    const int64_t groups = test.between(1, 2);
    const int64_t channels = test.between(5, 40);
    Wire* image = test.image_input(test.noise({test.batch, groups * channels, 4, test.between(3, 9)}));
    Wire* weights = test.weights(test.noise({groups * test.between(1, 20), channels, 2, 3}, 0.1));
    test.output(test.add("Conv", {image, weights}, {{"group", groups}, {"pads", test.several(4, 0, 1)}}));
  });
}

TEST(Bfloat16, Attention) {
  check_cases(24, {"attention"}, [](KernelCase& test) {
    round_to_bfloat16(test);
    const int64_t keys = test.between(2, 70);
    const int64_t features = test.between(2, 40);
    const auto heads = [&](int64_t rows) {
      return test.batch_input(test.noise({test.batch, 2, rows, features}));
    };
    test.output(test.add("Attention", {heads(test.between(4, 60)), heads(keys), heads(keys)},
                         {{"is_causal", test.between(0, 1)}}));
  });
}

TEST(Bfloat16, AttentionWithinAWindow) {
  check_cases(12, {"attention"}, [](KernelCase& test) {
    round_to_bfloat16(test);
    const Shape shape{test.batch, 2, test.between(50, 200), test.between(2, 40)};
    const auto heads = [&] { return test.batch_input(test.noise(shape)); };
    const FusedAttention::Band band{test.between(1, 30), test.between(0, 30), true};
    test.output(add_attention(test, {.fill = -10000, .band = band}, {heads(), heads(), heads()}));
  });
}

}  // namespace
}  // namespace sardonyx
