#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cpu/cpu_provider.h"
#include "cpu/epilogues.h"
#include "cpu/random_window.h"

namespace sardonyx {
namespace {

TEST(ConvTranspose, WithAnyWindow) {
  check_cases(50, {"gemm and gather"}, [](KernelCase& test) {
    const int64_t rank = test.between(1, 3);
    RandomWindow window(test, rank, 4);
    Ints extra;
    for (int64_t axis = 0; axis < rank; ++axis) {
      window.size[axis] = window.kernel[axis] + test.between(0, 12 / rank - 3);
      extra.push_back(test.between(0, window.strides[axis] - 1));
    }
    const int64_t groups = test.between(1, 3);
    const int64_t channels = groups * (rank == 1 && test.one_in(3) ? 1030 : test.between(1, 9));
    const int64_t filters = test.between(1, 60 / rank / rank);
    Attributes attributes = window.attributes();
    attributes.emplace_back("group", groups);
    attributes.emplace_back("output_padding", extra);
    Wire* images = test.image_input(window.images(test, channels));
    const Tensor weights = test.noise(joined({channels, filters}, window.kernel), 1 / std::sqrt(channels));
    const Wires inputs{images, test.one_in(6) ? test.input(weights) : test.weights(weights),
                       test.one_in(2) ? nullptr : test.weights(test.noise({groups * filters}))};
    output_with_epilogue(test, test.add("ConvTranspose", inputs, attributes), true);
  });
}

TEST(ConvTranspose, DepthwiseOfManyChannels) {
  check_cases(10, {"gemm and gather"}, [](KernelCase& test) {
    const RandomWindow window(test.several(2, 3, 7), 4, 2, test.several(4, 0, 1));
    const int64_t channels = test.between(16, 40);
    Attributes attributes = window.attributes();
    attributes.emplace_back("group", channels);
    const Wires inputs{test.image_input(window.images(test, channels)),
                       test.weights(test.noise({channels, 1, 4, 4}))};
    output_with_epilogue(test, test.add("ConvTranspose", inputs, attributes), true);
  });
}

TEST(ConvTranspose, Planar) {
  check_cases(40, {"ConvTranspose overlap-add"}, [](KernelCase& test) {
    RandomWindow window(test, test.between(1, 2), 5);
    for (size_t axis = 0; axis < window.size.size(); ++axis) window.size[axis] += window.kernel[axis];
    window.size.back() += test.one_in(5) ? 700 : 20;
    if (test.one_in(4)) window.strides.back() = test.between(4, 9);
    const int64_t groups = test.between(1, 3);
    const int64_t channels = groups * test.pick({1, 1, 2, 7});
    const int64_t filters = test.between(1, 3);
    Attributes attributes = window.attributes();
    attributes.emplace_back("group", groups);
    const Wires inputs{test.batch_input(test.sprinkled(window.images(test, channels), {kNaN})),
                       test.weights(test.noise(joined({channels, filters}, window.kernel))),
                       test.one_in(2) ? nullptr : test.weights(test.noise({groups * filters}))};
    test.output(test.add("ConvTranspose", inputs, attributes));
  });
}

TEST(ConvTranspose, PlanarWindowsThatTileTheOutput) {
  check_cases(20, {"ConvTranspose gemm and interleave"}, [](KernelCase& test) {
    const Ints kernel = test.several(test.between(1, 2), 2, 3);
    const int64_t channels = test.between(2, 9);
    const int64_t filters = test.between(1, 9);
    const Wires inputs{
        test.batch_input(test.noise(joined({test.batch, channels}, test.several(kernel.size(), 9, 30)))),
        test.weights(test.noise(joined({channels, filters}, kernel))),
        test.one_in(2) ? nullptr : test.weights(test.noise({filters}))};
    test.output(test.add("ConvTranspose", inputs, {{"strides", kernel}}));
  });
}

TEST(Col2Im, WindowsThatTileTheOutput) {
  check_cases(12, {"Col2Im interleave"}, [](KernelCase& test) {
    test.tolerance = 0;
    const Ints kernel = joined(test.several(test.between(0, 1), 1, 3), {2});
    const Ints cells = test.several(kernel.size(), 1, 19);
    Ints size;
    for (size_t axis = 0; axis < kernel.size(); ++axis) size.push_back(kernel[axis] * cells[axis]);
    Wire* columns =
        test.batch_input(test.noise({test.batch, 3 * element_count(kernel), element_count(cells)}));
    test.output(test.add("Col2Im", {columns, test.ints(size), test.ints(kernel)}, {{"strides", kernel}}));
  });
}

TEST(Col2Im, WithAnyWindow) {
  check_cases(60, {"Col2Im overlap-add"}, [](KernelCase& test) {
    test.tolerance = 0;
    RandomWindow window = wide_window(test);
    if (window.size.size() == 1 && test.one_in(2)) window.size[0] += 5000;
    int64_t positions = 1;
    for (size_t axis = 0, rank = window.size.size(); axis < rank; ++axis) {
      const int64_t padded = window.size[axis] + window.pads[axis] + window.pads[rank + axis];
      positions *=
          (padded - (window.kernel[axis] - 1) * window.dilations[axis] - 1) / window.strides[axis] + 1;
    }
    const Tensor columns =
        test.noise({test.batch, test.between(1, 2) * element_count(window.kernel), positions});
    test.output(
        test.add("Col2Im", {test.batch_input(columns), test.ints(window.size), test.ints(window.kernel)},
                 {{"strides", window.strides}, {"dilations", window.dilations}, {"pads", window.pads}}));
  });
}

Wire* pool(KernelCase& test, Wire* images, const RandomWindow& window) {
  Attributes attributes = window.attributes();
  attributes.emplace_back("ceil_mode", test.between(0, 1));
  if (test.one_in(2)) return test.add("MaxPool", {images}, attributes);
  attributes.emplace_back("count_include_pad", test.between(0, 1));
  return test.add("AveragePool", {images}, attributes);
}

TEST(Pool, WithAnyWindow) {
  check_cases(100, {"MaxPoolChannelsLast pool", "AveragePoolChannelsLast pool"}, [](KernelCase& test) {
    RandomWindow window(test, test.between(1, 3), 4);
    if (window.size.size() == 1 && test.one_in(4)) window.size[0] += 1200;
    const Tensor images = test.sprinkled(window.images(test, test.between(1, 70)), {kInf, -kInf, kNaN});
    test.output(pool(test, test.image_input(images), window));
  });
}

TEST(Pool, Planar) {
  check_cases(100, {"MaxPool planar", "AveragePool planar"}, [](KernelCase& test) {
    const RandomWindow window = wide_window(test);
    const Tensor images = test.sprinkled(window.images(test, test.between(1, 3)), {kInf, -kInf, kNaN});
    test.output(pool(test, test.batch_input(images), window));
  });
}

TEST(Pool, WideWindowsThatTileThePlanes) {
  check_cases(40, {"MaxPool planar tiles", "AveragePool planar tiles"}, [](KernelCase& test) {
    const Ints kernel = joined(test.several(test.between(0, 2), 1, 4), {test.between(4, 21)});
    Shape shape{test.batch, test.between(1, 3)};
    for (const int64_t length : kernel) shape.push_back(length * test.between(1, 5));
    Wire* images = test.batch_input(test.sprinkled(test.noise(shape), {kNaN, kInf}));
    test.output(test.add(test.pick({"MaxPool", "AveragePool"}), {images},
                         {{"kernel_shape", kernel}, {"strides", kernel}}));
  });
}

TEST(Pool, OfPlanesOfBytes) {
  check_cases(20, {"MaxPool planar"}, [](KernelCase& test) {
    const RandomWindow window = wide_window(test);
    Tensor images(test.one_in(2) ? DType::kUInt8 : DType::kInt8, joined({test.batch, 2}, window.size));
    for (int64_t i = 0; i < images.size(); ++i)
      images.bytes()[i] = static_cast<std::byte>(test.between(0, 255));
    test.output(
        test.cast(test.add("MaxPool", {test.batch_input(images)}, window.attributes()), DType::kFloat32));
  });
}

TEST(Lrn, InEitherLayout) {
  check_cases(30, {"LRN planar", "LRNChannelsLast normalize"}, [](KernelCase& test) {
    const Tensor tensor = test.sprinkled(
        test.noise({test.batch, test.between(1, 40), test.between(1, 5), test.pick({1, 3, 19, 500})}),
        {kInf, kNaN, 1e30F});
    const Attributes attributes{
        {"size", test.between(1, 7)}, {"alpha", 0.3F}, {"beta", test.one_in(2) ? 0.75F : 0.6F}};
    test.output(test.add("LRN", {test.batch_input(tensor)}, attributes));
  });
}

TEST(Concat, TakesItsPartsInPlace) {
  check_cases(40, {"Concat in place"}, [](KernelCase& test) {
    test.tolerance = 3e-5;
    const Ints size = test.several(2, 2, 13);
    const RandomWindow three(size, 3, 1, {1, 1, 1, 1});
    const RandomWindow one(size, 1, 1, {0, 0, 0, 0});
    const int64_t channels = test.between(14, 35);
    Wire* images = test.image_input(one.images(test, channels));
    const auto branch = [&] {
      switch (test.between(0, 6)) {
        case 0: return images;
        case 1: return pool(test, images, three);
        case 2: return convolve(test, images, three, {1, 1, channels});
        case 3: return convolve(test, images, three, {channels, test.between(10, 40)});
        case 4: return test.add("Add", {convolve(test, images, one, {channels, channels}), images});
        case 5:
          return test.add("ConvTranspose", {images, test.weights(test.noise({channels, 21, 1, 1}, 0.2))});
        default: return convolve(test, images, one, {channels, test.between(10, 40)});
      }
    };
    Wires parts(test.between(2, 4));
    for (Wire*& part : parts) {
      part = branch();
      if (test.one_in(2)) part = test.add(test.pick({"Relu", "Tanh"}), {part});
    }
    if (test.one_in(4)) test.output(parts.front());
    test.output(test.add("Neg", {test.add("Concat", parts, {{"axis", int64_t{1}}})}));
  });
}

TEST(Resize, ChannelsLast) {
  check_cases(50, {"ResizeChannelsLast"}, [](KernelCase& test) {
    const int64_t rank = test.between(1, 3);
    const Shape shape = joined({test.batch, test.between(1, 40)}, test.several(rank, 1, 18 / rank));
    const Attributes attributes{
        {"mode", test.pick({"nearest", "linear", "cubic"})},
        {"coordinate_transformation_mode", test.pick({"half_pixel", "asymmetric", "align_corners"})},
        {"axes", Ints(joined(rank == 1 ? Ints{} : Ints{rank}, {rank + 1}))}};
    Wire* sizes = test.ints(test.several(std::min<int64_t>(rank, 2), 1, 20));
    test.output(
        test.add("Resize", {test.image_input(test.noise(shape)), nullptr, nullptr, sizes}, attributes));
  });
}

TEST(Normalization, OfImages) {
  check_cases(70,
              {"InstanceNormalization normalize", "GroupNormalization normalize",
               "GroupNormalizationChannelsLast normalize", "LRN"},
              [](KernelCase& test) {
                const int64_t groups = test.between(1, 5);
                const int64_t channels = groups * test.between(1, 11);
                const Tensor tensor =
                    test.noise(joined({test.batch, channels}, test.several(test.between(1, 2), 4, 30)));
                Wire* images = test.one_in(2) ? test.image_input(tensor) : test.batch_input(tensor);
                if (test.one_in(2)) images = test.add("Exp", {images});
                const Wires inputs{images, test.weights(test.noise({channels})),
                                   test.weights(test.noise({channels}))};
                Wire* result =
                    test.one_in(4)
                        ? test.add("LRN", {images}, {{"size", test.between(1, 7)}, {"alpha", 0.3F}})
                    : test.one_in(3) ? test.add("InstanceNormalization", inputs)
                                     : test.add("GroupNormalization", inputs, {{"num_groups", groups}});
                test.output(test.add("Neg", {result}));
              });
}

}  // namespace
}  // namespace sardonyx
