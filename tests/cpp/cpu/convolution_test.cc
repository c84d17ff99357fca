#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cpu/cpu_provider.h"
#include "cpu/epilogues.h"
#include "cpu/random_window.h"

namespace sardonyx {
namespace {

void output_convolution(KernelCase& test, const RandomWindow& window, const Filters& filters) {
  Wire* images = test.image_input(window.images(test, filters.groups * filters.channels));
  output_with_epilogue(test, convolve(test, images, window, filters), true);
}

TEST(Convolution, Direct) {
  check_cases(60, {"FusedConvChannelsLast direct"}, [](KernelCase& test) {
    output_convolution(test, {test, test.between(1, 3), 4}, {test.between(1, 9), test.between(2, 70)});
  });
}

TEST(Convolution, OfSignalsWithWidePadding) {
  check_cases(60, {"direct"}, [](KernelCase& test) {
    RandomWindow window(test, 1, 9);
    for (int64_t& pad : window.pads) pad += test.between(0, 12);
    if (test.one_in(4)) window.size[0] += 600;
    output_convolution(test, window, {test.between(1, 9), test.between(2, 20), test.between(1, 2)});
  });
}

TEST(Convolution, OfImagesThatAreReadInPlaceButForTheirRim) {
  check_cases(20, {"direct"}, [](KernelCase& test) {
    RandomWindow window(test, 2, 4);
    for (int64_t& pad : window.pads) pad += test.one_in(3) ? test.between(1, 3) : 0;
    for (int64_t& length : window.size) length += test.one_in(5) ? 0 : 30;
    output_convolution(test, window, {test.between(5, 7), test.between(5, 9), test.between(1, 2)});
  });
}

TEST(Convolution, OfColourPlanes) {
  check_cases(20, {"direct", "transpose"}, [](KernelCase& test) {
    const int64_t width = test.pick({3, 4, 7});
    const RandomWindow window(test.several(2, width, 40), width, test.pick({1, 2, 4}), test.several(4, 0, 3));
    test.tolerance = 3e-5;
    Wire* images = test.batch_input(window.images(test, 3));
    output_with_epilogue(test, convolve(test, images, window, {3, test.pick({16, 24, 64})}), true);
  });
}

TEST(Convolution, Planar) {
  check_cases(70, {"Conv planar"}, [](KernelCase& test) {
    const RandomWindow window = wide_window(test);
    const Filters filters{test.between(1, 3), test.between(1, 7), test.between(1, 3), test.one_in(4)};
    const Tensor images =
        test.sprinkled(window.images(test, filters.groups * filters.channels), {kInf, kNaN});
    test.output(convolve(test, test.batch_input(images), window, filters));
  });
}

TEST(Convolution, WithFewFiltersForManyChannels) {
  check_cases(30, {"ChannelsLast direct"}, [](KernelCase& test) {
    output_convolution(test, {test, test.between(1, 2), 3},
                       {test.between(30, 120), test.between(1, 4), test.between(1, 2), test.one_in(5)});
  });
}

TEST(Convolution, WinogradWithFedWeights) {
  check_cases(3, {"winograd or direct with packing"}, [](KernelCase& test) {
    test.tolerance = 3e-5;
    output_convolution(test, {test.several(2, 32, 35), 3, 1, {1, 1, 1, 1}}, {32, 33, 1, true});
  });
}

TEST(Convolution, Pointwise) {
  check_cases(40, {"pointwise"}, [](KernelCase& test) {
    output_convolution(test, {test, test.between(1, 3), 1}, {test.between(1, 40), test.between(2, 140)});
  });
}

TEST(Convolution, DeeperThanOneBlock) {
  check_cases(12, {"direct", "pointwise"}, [](KernelCase& test) {
    const int64_t width = test.between(1, 3);
    output_convolution(test, {test.several(2, 3, 6), width, 2, test.several(4, 0, 1)},
                       {test.between(700, 2400) / width, test.between(2, 35), test.between(1, 2)});
  });
}

TEST(Convolution, Grouped) {
  check_cases(40, {"direct"}, [](KernelCase& test) {
    output_convolution(test, {test, test.between(1, 3), 3},
                       {test.between(1, 6), test.between(2, 20), test.between(2, 4)});
  });
}

TEST(Convolution, InSmallGroups) {
  check_cases(24, {"direct in small groups"}, [](KernelCase& test) {
    const Ints size{test.between(13, 20), test.one_in(5) ? 150 : test.between(13, 20)};
    const RandomWindow window(size, test.pick({3, 3, 5}), test.between(1, 2), test.several(4, 0, 3));
    output_convolution(test, window, {test.pick({3, 16, 24, 32}), test.between(17, 26), test.between(2, 3)});
  });
}

TEST(Convolution, InGroupsNarrowerThanAVector) {
  check_cases(60, {}, [](KernelCase& test) {
    const int64_t size = int64_t{1} << test.between(1, 3);
    output_convolution(test, {test, test.between(1, 3), 3},
                       {size, size, test.between(2, 11), test.one_in(5)});
  });
}

TEST(Convolution, WithFedWeights) {
  check_cases(30, {"direct with packing"}, [](KernelCase& test) {
    output_convolution(test, {test, test.between(1, 2), 3},
                       {test.between(1, 6), test.between(1, 20), test.between(1, 3), true});
  });
}

TEST(Convolution, DepthwiseWithAnyWindow) {
  check_cases(50, {"depthwise"}, [](KernelCase& test) {
    output_convolution(test, {test, test.between(1, 3), 7}, {1, 1, test.between(1, 40)});
  });
}

TEST(Convolution, DepthwiseWithCommonWindows) {
  check_cases(40, {"depthwise"}, [](KernelCase& test) {
    const int64_t width = test.pick({3, 5, 7});
    const bool is_long = test.one_in(5);
    const Ints size = is_long ? Ints{test.between(500, 1200)} : test.several(2, width, 24);
    output_convolution(test, {size, width, test.between(1, 2), test.several(2 * size.size(), 0, width)},
                       {1, 1, test.between(16, 50)});
  });
}

TEST(Convolution, InChunksOfChannels) {
  check_cases(70, {"depthwise in chunks"}, [](KernelCase& test) {
    const int64_t size = test.one_in(2) ? 1 : int64_t{1} << test.between(1, 4);
    const int64_t width = test.pick({3, 3, 5, 7});
    RandomWindow window =
        test.one_in(4) ? RandomWindow(test, 2, 4)
                       : RandomWindow({width, width}, width, test.between(1, 2), test.several(4, 0, width));
    for (int64_t& length : window.size) length += test.between(9, 16);
    output_convolution(test, window,
                       {size, size, size == 1 ? test.pick({16, 24, 48, 80}) : test.between(2, 70 / size)});
  });
}

/// Each chunk comes back to its ring for the next strip of lines.
TEST(Convolution, InChunksOfAnImageLargerThanTheCache) {
  check_cases(4, {"depthwise in chunks", "pointwise and depthwise"}, [](KernelCase& test) {
    const RandomWindow window({45, test.between(200, 230)}, test.pick({3, 5}), test.between(1, 2),
                              test.several(4, 0, 2));
    const RandomWindow single(window.size, 1, 1, {0, 0, 0, 0});
    const RandomWindow wide(window.size, 5, 1, window.pads);
    test.output(convolve(test, test.image_input(wide.images(test, 48)), wide, {1, 1, 48}));
    Wire* expanded = convolve(test, test.image_input(window.images(test, 16)), single, {16, 35});
    test.output(convolve(test, test.add("HardSwish", {expanded}), window, {1, 1, 35}));
  });
}

TEST(Convolution, PointwiseAfterAGate) {
  check_cases(30, {"gate and pointwise"}, [](KernelCase& test) {
    const RandomWindow window(test.several(2, 14, 22), 1, 1, {0, 0, 0, 0});
    const int64_t channels = test.one_in(10) ? 800 : test.between(2, 70);
    Wire* images = test.image_input(test.sprinkled(window.images(test, channels), {kInf, kNaN}));
    // Only gates of at most 1 are moved to the weights.
    Wire* gates = test.image_input(
        test.sprinkled(test.noise({test.batch, channels, 1, 1}, test.one_in(3) ? 2 : 0.5), {0}));
    Wire* gated = test.add("Mul", test.one_in(2) ? Wires{images, gates} : Wires{gates, images});
    output_with_epilogue(test, convolve(test, gated, window, {channels, test.between(16, 40)}), true);
  });
}

/// The gate's product with a weight would be denormal, or infinite.
TEST(Convolution, AfterAGateThatUndoesTheSizeOfItsImage) {
  check_cases(6, {"gate and pointwise"}, [](KernelCase& test) {
    const bool is_small = test.one_in(2);
    Wire* images = test.image_input(test.noise({test.batch, 8, 12, 12}, is_small ? 1e37 : 1e-37));
    Wire* gates = test.image_input(test.noise({test.batch, 8, 1, 1}, is_small ? 1e-37 : 1e37));
    Wire* weights = test.weights(test.noise({16, 8, 1, 1}, is_small ? 1e-6 : 1e6));
    Wire* sums = test.add("Conv", {test.add("Mul", {images, gates}), weights});
    test.output(test.add("Mul", {test.add("Abs", {sums}), test.scalar(DType::kFloat32, 1e6)}));
  });
}

/// The two are joined unless images are typically tiny, and then at any size.
TEST(Convolution, PointwiseWithDepthwise) {
  check_cases(60, {"pointwise and depthwise"}, [](KernelCase& test) {
    const int64_t width = test.pick({3, 5});
    const RandomWindow window = test.one_in(2) ? RandomWindow(test, 2, 5)
                                : test.one_in(8)
                                    ? RandomWindow(test.several(2, 0, 1), 3, 1, {2, 2, 2, 2})
                                    : RandomWindow({test.between(5, 12), test.between(5, 70)}, width,
                                                   test.between(1, 2), test.several(4, 0, 2));
    const int64_t channels = test.one_in(15) ? 800 : test.between(2, 9);
    const int64_t expanded = test.between(2, 50);
    Wire* feed = test.batch_input(test.noise(joined(joined({test.batch}, window.size), {channels})));
    for (const size_t axis : {1, 2}) (*feed->fact.shape)[axis] = Dim::symbol("side", 1000);
    const auto activated = [&](Wire* images) {
      if (test.one_in(3)) images = test.add("PRelu", {images, test.weights(test.noise({expanded, 1, 1}))});
      return test.one_in(4) ? images : test.add(test.pick({"Relu", "HardSwish"}), {images});
    };
    Wire* images = test.transpose(feed, {0, 3, 1, 2});
    images = activated(convolve(test, images, {window.size, 1, 1, {0, 0, 0, 0}}, {channels, expanded}));
    if (test.one_in(5)) {
      Wire* operand = test.batch_input(test.noise({test.batch, 1, 1, expanded}));
      images = test.add("Sub", {images, test.transpose(operand, {0, 3, 1, 2})});
    }
    images = activated(convolve(test, images, window, {1, 1, expanded}));
    if (test.one_in(3))
      images = test.add("Concat", {test.add("Tanh", {images}), images}, {{"axis", int64_t{1}}});
    test.output(images);
  });
}

/// Images that are typically huge are joined with their neighbours at any size. The largest here take several
/// strips.
TEST(Convolution, PointwiseWithDepthwiseAndTheirNeighbours) {
  check_cases(50, {"from planes", "to planes", "then pointwise"}, [](KernelCase& test) {
    const bool has_residual = test.one_in(4);
    const Ints size =
        test.one_in(6) ? Ints{test.between(20, 30), test.between(200, 230)} : test.several(2, 5, 30);
    const RandomWindow window =
        has_residual     ? RandomWindow(size, 3, 1, {1, 1, 1, 1})
        : test.one_in(3) ? RandomWindow(test, 2, 5)
        : test.one_in(8) ? RandomWindow(test.several(2, 0, 1), 3, 1, {4, 2, 4, 2})
                         : RandomWindow(size, test.pick({3, 5}), test.between(1, 2), test.several(4, 0, 2));
    const int64_t channels = test.between(8, 20);
    const int64_t expanded = window.size[1] < 30 && test.one_in(10) ? 800 : test.between(17, 50);
    const bool is_planar = test.one_in(2);
    Wire* feed =
        test.batch_input(test.noise(is_planar ? joined({test.batch, channels}, window.size)
                                              : joined(joined({test.batch}, window.size), {channels})));
    for (const size_t axis : {1, 2})
      (*feed->fact.shape)[axis + (is_planar ? 1 : 0)] = Dim::symbol("side", 4000);
    const auto activated = [&](Wire* images, int64_t count) {
      if (test.one_in(3)) images = test.add("PRelu", {images, test.weights(test.noise({count, 1, 1}))});
      return test.one_in(4) ? images : test.add(test.pick({"Relu", "HardSwish"}), {images});
    };
    const RandomWindow single(window.size, 1, 1, {0, 0, 0, 0});
    Wire* input = is_planar ? feed : test.transpose(feed, {0, 3, 1, 2});
    Wire* images = activated(convolve(test, input, single, {channels, expanded}), expanded);
    images = activated(convolve(test, images, window, {1, 1, expanded}), expanded);
    if (has_residual) {
      images = test.add("Add", {convolve(test, images, single, {expanded, channels}), input});
    } else if (test.one_in(2)) {
      const int64_t filters = test.between(4, 70);
      images = activated(convolve(test, images, single, {expanded, filters}), filters);
      if (test.one_in(3))
        images = test.add("Concat", {test.add("Tanh", {images}), images}, {{"axis", int64_t{1}}});
    }
    test.output(images);
  });
}

TEST(Convolution, InGroupsOnAFewRows) {
  const auto build = [](KernelCase& test) {
    const int64_t width = test.pick({3, 5, 7});
    const RandomWindow window({test.between(1, 3), test.between(50, 80)}, width, test.between(1, 2),
                              Ints(4, width / 2));
    const int64_t size = test.pick({2, 4, 8, 16, 24});
    output_convolution(test, window, {size, size, test.between(2, 5)});
  };
  check_cases(10, {"direct in small groups"}, build, {"baseline"});
  // The baseline may have a single lane, for which no group is narrow.
  std::vector<std::string> vector_isas = available_isas();
  std::erase(vector_isas, "baseline");
  check_cases(30, {"narrow groups in chunks", "direct in small groups"}, build, vector_isas);
}

/// F(4,3) pays on large images, and F(2,3) on small ones.
TEST(Convolution, Winograd) {
  check_cases(40, {"winograd F(2,3)", "winograd F(4,3)"}, [](KernelCase& test) {
    test.tolerance = 3e-5;
    const Ints size = test.one_in(2) ? test.several(2, 3, 9) : test.several(2, 11, 26);
    output_convolution(test, {size, 3, 1, test.several(4, 0, 2)},
                       {test.between(17, 50), test.between(17, 70)});
  });
}

TEST(Convolution, WinogradDeeperThanOneBlock) {
  check_cases(3, {"winograd"}, [](KernelCase& test) {
    test.tolerance = 3e-5;
    output_convolution(test, {test.several(2, 11, 12), 3, 1, {1, 1, 1, 1}}, {test.between(1030, 1060), 19});
  });
}

TEST(Convolution, WinogradInSeveralGroupsOfTiles) {
  check_cases(2, {"winograd"}, [](KernelCase& test) {
    test.tolerance = 3e-5;
    output_convolution(test, {test.several(2, 61, 70), 3, 1, {1, 1, 1, 1}}, {17, 31});
  });
}

TEST(Convolution, OfEmptyImages) {
  check_cases(30, {"direct", "depthwise"}, [](KernelCase& test) {
    if (test.one_in(4)) test.batch = 0;
    const Ints size = test.one_in(2) ? Ints{0, 5} : Ints{4, 0};
    output_convolution(test, {size, 3, 1, {2, 1, 2, 2}},
                       test.one_in(2) ? Filters{1, 1, 19} : Filters{test.pick({2, 32}), 32});
  });
}

/// A stride of 2 rules Winograd out.
TEST(Convolution, KeepsNonFiniteInputsToTheirWindows) {
  check_cases(30, {"direct", "depthwise"}, [](KernelCase& test) {
    const RandomWindow window(test.several(2, 5, 20), 3, 2, test.several(4, 0, 2));
    const Filters filters = test.one_in(2) ? Filters{1, 1, 21} : Filters{3, 18, test.between(1, 2)};
    const Tensor images =
        test.sprinkled(window.images(test, filters.groups * filters.channels), {kInf, -kInf, kNaN});
    test.output(test.add("Relu", {convolve(test, test.image_input(images), window, filters)}));
  });
}

}  // namespace
}  // namespace sardonyx
