#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "cpu/cpu_provider.h"
#include "cpu/epilogues.h"

namespace sardonyx {
namespace {

/// A sliding window, and an image that it fits.
struct RandomWindow {
  /// A third of the windows are as plain as most models' are.
  RandomWindow(KernelCase& test, int64_t rank, int64_t widest) {
    const bool is_plain = test.one_in(3);
    const int64_t slack = rank == 1 ? 70 : rank == 2 ? 17 : 5;
    kernel = test.several(rank, 1, rank == 3 ? 3 : widest);
    strides = test.several(rank, 1, is_plain ? 1 : 3);
    dilations = test.several(rank, 1, is_plain || test.one_in(2) ? 1 : 2);
    pads.resize(2 * rank);
    for (int64_t axis = 0; axis < rank; ++axis) {
      const int64_t reach = (kernel[axis] - 1) * dilations[axis] + 1;
      pads[axis] = test.between(0, kernel[axis] - 1);
      pads[rank + axis] = test.between(0, kernel[axis] - 1);
      size.push_back(std::max<int64_t>(reach - pads[axis] - pads[rank + axis], 1) + test.between(0, slack));
    }
  }
  RandomWindow(Ints image_size, int64_t width, int64_t stride, Ints padding)
      : size(std::move(image_size)),
        kernel(size.size(), width),
        strides(size.size(), stride),
        dilations(size.size(), 1),
        pads(std::move(padding)) {}

  Attributes attributes() const {
    return {{"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }
  Tensor images(KernelCase& test, int64_t channels) const {
    return test.noise(joined({test.batch, channels}, size));
  }

  Ints size;
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads;
};

struct Filters {
  /// These two count one group.
  int64_t channels;
  int64_t count;
  int64_t groups = 1;
  bool are_fed = false;
};

Wire* convolve(KernelCase& test, Wire* images, const RandomWindow& window, const Filters& filters) {
  const auto depth = static_cast<double>(filters.channels * element_count(window.kernel));
  const int64_t count = filters.groups * filters.count;
  const Tensor weights = test.noise(joined({count, filters.channels}, window.kernel), 1 / std::sqrt(depth));
  const auto given = [&](const Tensor& tensor) {
    return filters.are_fed ? test.input(tensor) : test.weights(tensor);
  };
  Attributes attributes = window.attributes();
  attributes.emplace_back("group", filters.groups);
  return test.add("Conv", {images, given(weights), test.one_in(3) ? nullptr : given(test.noise({count}))},
                  attributes);
}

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

/// A window over planes with long rows, which sometimes take several blocks.
RandomWindow wide_window(KernelCase& test) {
  RandomWindow window(test, test.between(1, 3), 7);
  window.size.back() += test.one_in(6) ? 900 / std::ssize(window.size) : 40;
  if (test.one_in(5)) window.strides.back() = test.between(4, 9);
  if (window.size.size() == 1 && test.one_in(3)) {
    window.dilations[0] = 700;
    window.size[0] += 700 * window.kernel[0];
  }
  return window;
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
