// Products that skip the zeros of their left operand.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/epilogues.h"
#include "cpu/isa.h"
#include "cpu/product/gemm.h"
#include "cpu/weight_memory.h"

namespace sardonyx {
namespace {

/// Noise of which about `percent` elements in a hundred are left, and the others are zeros of either sign.
Tensor thinned_noise(KernelCase& test, const Shape& shape, int64_t percent, double deviation = 1) {
  Tensor tensor = test.noise(shape, deviation);
  for (float& value : tensor.values<float>()) value *= test.between(1, 100) <= percent ? 1.0F : 0.0F;
  return tensor;
}

/// One matrix, packed for the dense tiles and for skipping zeros.
struct BothLayouts {
  BothLayouts(const cpu::Kernels& kernels, const Tensor& right)
      : dense(kernels, right.dim(0), right.dim(1)), skipping(dense), packed(dense.size()) {
    dense.pack({right.data<float>(), right.dim(1), 1}, packed.data());
    cpu::WeightMemory memory;
    skipping.skip_zeros_with(packed.data(), dense.size(), ThreadPool::serial(), memory);
  }

  /// The results' bits, where every NaN has the same.
  std::vector<uint32_t> multiply(const cpu::PanelLayout& layout, const Tensor& left,
                                 const float* bias) const {
    std::vector<float> sums(left.dim(0) * layout.columns());
    layout.multiply(left.data<float>(), left.dim(1), left.dim(0), packed.data(), {0, layout.columns()},
                    {.data = sums.data(), .pitch = layout.columns(), .bias = bias});
    std::vector<uint32_t> bits(sums.size());
    for (size_t i = 0; i < bits.size(); ++i)
      bits[i] = std::bit_cast<uint32_t>(std::isnan(sums[i]) ? kNaN : sums[i]);
    return bits;
  }

  cpu::PanelLayout dense;
  cpu::PanelLayout skipping;
  std::vector<float> packed;
};

template <class Body>
void for_float_kernels(const Body& body) {
  for (const cpu::Isa& isa : cpu::usable_isas()) {
    SCOPED_TRACE(isa.name);
    if (const std::optional<cpu::Kernels> kernels = isa.kernels()) body(*kernels);
  }
}

TEST(SparseProduct, HasTheBitsOfTheDenseOne) {
  for (int seed = 0; seed < 36 / kThinning; ++seed) {
    KernelCase test(seed);
    const int64_t depth = test.pick({32, 64, 77, 200, 900});
    const int64_t columns = test.pick({128, 147, 192, 320});
    // Products of such small factors underflow, to zeros of either sign.
    const double size = seed % 3 == 0 ? 1e-30 : 1;
    const Tensor right = test.noise({depth, columns}, size);
    const int64_t rows = test.pick({1, 11, depth < 100 ? 230 : 20});
    const Tensor left =
        test.sprinkled(thinned_noise(test, {rows, depth}, test.pick({0, 10, 30, 50}), size), {kInf, kNaN});
    const Tensor bias = thinned_noise(test, {columns}, seed % 2 == 0 ? 100 : 50);
    for_float_kernels([&](const cpu::Kernels& kernels) {
      const BothLayouts both(kernels, right);
      EXPECT_EQ(both.multiply(both.skipping, left, bias.data<float>()),
                both.multiply(both.dense, left, bias.data<float>()))
          << "seed " << seed;
    });
  }
}

// The first row alone is sparse, but among the others it is multiplied by the dense tiles.
TEST(SparseProduct, GivesAnUnderflowedSumOneSign) {
  Tensor right(DType::kFloat32, {64, 1024});
  std::ranges::fill(right.values<float>(), 1e-30F);
  Tensor left(DType::kFloat32, {40, 64});
  std::ranges::fill(left.values<float>(), 1.0F);
  std::ranges::fill(left.values<float>().first(64), 0.0F);
  left.data<float>()[0] = -1e-30F;
  for_float_kernels([&](const cpu::Kernels& kernels) {
    const BothLayouts both(kernels, right);
    std::vector<uint32_t> among_others = both.multiply(both.skipping, left, nullptr);
    among_others.resize(1024);
    EXPECT_EQ(both.multiply(both.skipping, Tensor(DType::kFloat32, {1, 64}, left.data<float>()), nullptr),
              among_others);
  });
}

TEST(SparseProduct, DoesNotReadTheWeightsOfZeros) {
  KernelCase test(1);
  Tensor left = thinned_noise(test, {9, 128}, 20);
  for (int64_t row = 0; row < 9; ++row) left.data<float>()[row * 128] = 0;
  for_float_kernels([&](const cpu::Kernels& kernels) {
    BothLayouts both(kernels, test.noise({128, 256}));
    const std::vector<uint32_t> expected = both.multiply(both.dense, left, nullptr);
    both.packed.front() = kNaN;
    EXPECT_EQ(both.multiply(both.skipping, left, nullptr), expected);
    EXPECT_NE(both.multiply(both.dense, left, nullptr), expected);
  });
}

// Zero times an infinite weight is NaN.
TEST(SparseProduct, InMatMuls) {
  check_cases(24, {"FusedMatMul gemm"}, [](KernelCase& test) {
    const int64_t depth = test.pick({40, 130, 800});
    Tensor right = test.noise({depth, test.pick({128, 200, 260})}, 0.1);
    if (test.one_in(3)) right = test.sprinkled(right, {kInf});
    Wire* left =
        test.batch_input(thinned_noise(test, {test.batch, test.between(1, 30), depth}, test.between(5, 80)));
    output_with_epilogue(test, test.add("MatMul", {left, test.weights(right)}), false);
  });
}

TEST(SparseProduct, InConvolutions) {
  check_cases(16, {"direct", "pointwise"}, [](KernelCase& test) {
    const int64_t width = test.pick({1, 3});
    const int64_t channels = test.pick({35, 100});
    const int64_t groups = test.between(1, 2);
    Wire* images =
        test.image_input(thinned_noise(test, {test.batch, groups * channels, 7, 10}, test.between(5, 80)));
    Wire* weights = test.weights(test.noise({groups * test.pick({128, 140}), channels, width, width}, 0.05));
    const Attributes window{{"strides", Ints{2, 2}}, {"pads", test.several(4, 0, 1)}, {"group", groups}};
    output_with_epilogue(test, test.add("Conv", {images, weights}, window), true);
  });
}

}  // namespace
}  // namespace sardonyx
