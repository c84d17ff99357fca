// Winograd's algorithm mixes the pixels of a tile, yet each output must depend on its own window alone.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cpu/kernel_case.h"

namespace sardonyx {
namespace {

constexpr int64_t kChannels = 24;
constexpr int64_t kFilters = 20;

/// Changes some pixels of each image as rasters, masks and raw features do.
Tensor hostile_images(KernelCase& test, int64_t height, int64_t width) {
  Tensor images = test.noise({test.batch, kChannels, height, width});
  const int64_t area = height * width;
  constexpr float kNoData[] = {-9999, std::numeric_limits<float>::lowest(), kNaN, kInf};
  const int64_t kind = test.between(0, 3);
  for (int64_t pixel = 0; pixel < test.batch * area; ++pixel) {
    float factor = 1;
    if (kind == 1) factor = test.one_in(25) ? 1 : 0;
    if (kind == 2) factor = std::pow(10.0F, static_cast<float>(test.one_in(9) ? test.between(-8, 8) : 0));
    if (kind == 3) factor = test.one_in(25) ? 1e-30F : 0;
    float* first = images.data<float>() + pixel / area * kChannels * area + pixel % area;
    for (int64_t channel = 0; channel < kChannels; ++channel)
      first[channel * area] = factor == 0 ? 0 : first[channel * area] * factor;
    if (kind == 0 && test.one_in(40))
      first[test.between(0, kChannels - 1) * area] = kNoData[test.between(0, 3)];
  }
  return images;
}

Wire* convolve(KernelCase& test, Wire* images, Wire* weights) {
  return test.add("Conv", {images, weights}, {{"pads", Ints{1, 1, 1, 1}}});
}

int64_t any_side(KernelCase& test, bool is_small) {
  return is_small ? test.between(4, 8) : test.between(13, 22);
}

TEST(Winograd, IsAccurateRelativeToEachWindow) {
  for (int seed = 0; seed < 48 / kThinning; ++seed) {
    KernelCase test(seed);
    Wire* images = test.input(hostile_images(test, any_side(test, seed % 2), any_side(test, seed % 2)));
    Wire* weights = test.weights(test.noise({kFilters, kChannels, 3, 3}, 0.1));
    const auto wide = [&](Wire* wire) { return test.cast(wire, DType::kFloat64); };
    test.output(convolve(test, images, weights));
    test.output(convolve(test, wide(images), wide(weights)));
    test.output(convolve(test, test.add("Abs", {wide(images)}), test.add("Abs", {wide(weights)})));
    for (const std::string& isa : available_isas()) {
      const std::vector<Value> outputs = test.load(isa)->run(test.feeds(), {ThreadPool::serial()});
      for (int64_t i = 0; i < outputs[0].tensor().size(); ++i) {
        const double found = outputs[0].tensor().data<float>()[i];
        const double exact = outputs[1].tensor().data<double>()[i];
        const double terms = outputs[2].tensor().data<double>()[i];
        ASSERT_TRUE(std::isfinite(terms) ? std::abs(found - exact) <= 3e-6 * terms : !std::isfinite(found))
            << isa << ", seed " << seed << ": element " << i << " is " << found << ", not " << exact;
      }
    }
  }
}

TEST(Winograd, KeepsItsBitsAndItsEpilogueOnHostileImages) {
  check_cases(30, {"winograd F(2,3)", "winograd F(4,3)"}, [](KernelCase& test) {
    const bool is_small = test.one_in(2);
    const int64_t height = any_side(test, is_small);
    const int64_t width = any_side(test, is_small);
    Wire* sums = convolve(test, test.image_input(hostile_images(test, height, width)),
                          test.weights(test.noise({kFilters, kChannels, 3, 3}, 0.1)));
    Wire* residual = test.add("Neg", {test.image_input(test.noise({test.batch, kFilters, height, width}))});
    Wire* biased = test.add("Add", {sums, test.weights(test.noise({kFilters, 1, 1}))});
    test.output(test.add(test.pick({"Relu", "Abs"}), {test.add("Add", {biased, residual})}));
  });
}

bool takes_winograd(const std::function<float(int64_t index, float weight)>& change) {
  KernelCase test(0);
  Tensor weights = test.noise({kFilters, kChannels, 3, 3});
  // Only the first filter changes.
  for (int64_t i = 0; i < kChannels * 9; ++i) weights.data<float>()[i] = change(i, weights.data<float>()[i]);
  test.output(convolve(test, test.input(test.noise({1, kChannels, 20, 20})), test.weights(weights)));
  KernelNames kernels;
  test.load(available_isas().front())
      ->run(test.feeds(), {.pool = ThreadPool::serial(), .observer = &kernels});
  return std::ranges::any_of(kernels.names,
                             [](const std::string& name) { return name.find("winograd") != name.npos; });
}

TEST(Winograd, DeclinesFiltersWhoseDirectSumsAreBetterThanItsOwn) {
  EXPECT_TRUE(takes_winograd([](int64_t, float weight) { return weight; }));
  EXPECT_TRUE(takes_winograd([](int64_t, float) { return 0.0F; }));
  EXPECT_TRUE(takes_winograd([](int64_t i, float weight) { return i % 50 == 0 ? 0 : weight; }));
  EXPECT_FALSE(takes_winograd([](int64_t i, float weight) { return i % 10 == 0 ? 0 : weight; }));
  EXPECT_FALSE(takes_winograd([](int64_t, float weight) { return std::abs(weight); }));
  EXPECT_FALSE(takes_winograd([](int64_t, float weight) { return std::round(weight); }));
  EXPECT_FALSE(takes_winograd([](int64_t i, float weight) { return i % 9 < 5 ? weight : 0; }));
  EXPECT_FALSE(takes_winograd([](int64_t i, float weight) { return i / 9 < kChannels / 2 ? weight : 0; }));
  EXPECT_FALSE(takes_winograd([](int64_t i, float weight) { return i == 0 ? kInf : weight; }));
  EXPECT_FALSE(takes_winograd([](int64_t, float weight) { return weight * 1e-36F; }));
}

}  // namespace
}  // namespace sardonyx
