// The kernels for 8-bit codes must give the very bits of the portable ones, with and without dot products.

#include <gtest/gtest.h>

#include <cmath>

#include "base/convert.h"
#include "base/copy.h"
#include "cpu/epilogues.h"
#include "cpu/isa.h"
#include "cpu/kernels/bytes/bytes.h"

namespace sardonyx {
namespace {

void check_exactly(int count, std::initializer_list<const char*> kernels,
                   const std::function<void(KernelCase&)>& build) {
  const auto build_exact = [&](KernelCase& test) {
    test.tolerance = 0;
    build(test);
  };
  check_cases(count, kernels, build_exact, isa_variants());
}

DType any_byte(KernelCase& test) { return test.one_in(2) ? DType::kInt8 : DType::kUInt8; }

Tensor codes(KernelCase& test, DType dtype, const Shape& shape) {
  const int64_t lowest = dtype == DType::kInt8 ? -128 : 0;
  return converted(ints_tensor(test.several(element_count(shape), lowest, lowest + 255)), dtype)
      .reshaped(shape);
}

Wire* scale(KernelCase& test, double typical) {
  return test.scalar(DType::kFloat32, typical * static_cast<double>(test.between(700, 1400)) / 1000);
}

void output_as_float(KernelCase& test, Wire* wire) { test.output(test.cast(wire, DType::kFloat32)); }

/// Codes, and what they stand for.
struct Coded {
  Coded(KernelCase& test, DType dtype, double step)
      : scale(sardonyx::scale(test, step)), zero(test.constant(codes(test, dtype, {}))) {}

  Wire* encode(KernelCase& test, Wire* values) const {
    return test.add("QuantizeLinear", {values, scale, zero});
  }
  Wire* decode(KernelCase& test, Wire* wire) const {
    return test.add("DequantizeLinear", {wire, scale, zero});
  }

  Wire* scale;
  Wire* zero;
};

/// Weights that lie around their zero point as trained ones do. A few lie anywhere.
Tensor clustered_codes(KernelCase& test, DType dtype, const Shape& shape, int64_t zero) {
  const int64_t lowest = dtype == DType::kInt8 ? -128 : 0;
  const int64_t reach = test.pick({30, 64});
  Ints values = test.several(element_count(shape), zero - reach, zero + reach);
  for (int64_t& value : values) {
    if (test.one_in(300)) value = lowest + 255 * test.between(0, 1);
  }
  return converted(ints_tensor(values), dtype).reshaped(shape);
}

/// The operands of a product, each of whose filters has `depth` weights.
struct Operands {
  Operands(KernelCase& test, Wire* input_codes, const Shape& weights_shape, int64_t filters)
      : input(input_codes), input_code(test, input->fact.dtype, 0.02) {
    const DType dtype = any_byte(test);
    const Shape each = test.one_in(2) ? Shape{filters} : Shape{};
    const auto depth = static_cast<double>(element_count(weights_shape)) / static_cast<double>(filters);
    if (test.one_in(2)) {
      const int64_t zero = (dtype == DType::kInt8 ? 0 : 128) + test.between(-60, 60);
      weights = test.weights(clustered_codes(test, dtype, weights_shape, zero));
      weight_zeros = test.weights(broadcast_to(scalar_tensor(dtype, static_cast<double>(zero)), each));
    } else {
      weights = test.weights(codes(test, dtype, weights_shape));
      weight_zeros = test.weights(test.one_in(2) ? zeros(dtype, each) : codes(test, dtype, each));
    }
    weight_scales = test.compute("Abs", {test.constant(test.noise(each, 0.005 / std::sqrt(depth)))});
  }

  Wire* input;
  Coded input_code;
  Wire* weights;
  Wire* weight_zeros;
  Wire* weight_scales;
};

Shape shape_of_result(const KernelCase& test, const Wire* wire) {
  Shape shape;
  for (const Dim& length : *wire->fact.shape)
    shape.push_back(length.is_known() ? length.value() : test.batch);
  return shape;
}

/// Follows a layer's codes with what a quantised model has between layers.
void output_codes(KernelCase& test, Wire* wire, const Coded& code, bool is_image) {
  if (test.one_in(3)) return output_as_float(test, wire);
  Wire* value = code.decode(test, wire);
  if (test.one_in(5)) output_as_float(test, wire);
  if (!test.one_in(4)) {
    const Coded other(test, any_byte(test), 0.03);
    const Tensor feed = codes(test, other.zero->fact.dtype, shape_of_result(test, wire));
    Wire* addend = is_image ? test.image_input(feed) : test.batch_input(feed);
    // A step's result, whose memory the sum may take.
    if (test.one_in(2)) addend = test.add("BitwiseNot", {addend});
    addend = other.decode(test, addend);
    value = test.add(test.one_in(5) ? "Mul" : "Add",
                     test.one_in(2) ? Wires{value, addend} : Wires{addend, value});
  }
  if (test.one_in(3)) value = test.add("Relu", {value});
  if (test.one_in(5)) return test.output(value);
  Wire* result = Coded(test, any_byte(test), 0.04).encode(test, value);
  output_as_float(test,
                  test.one_in(3) ? test.add("Concat", {result, result}, {{"axis", int64_t{1}}}) : result);
}

/// Scales sums as dynamic quantisation does.
void output_sums(KernelCase& test, Wire* sums, Wire* weight_scales, bool is_image) {
  if (test.one_in(3)) return output_as_float(test, sums);
  Wire* factor = test.add("Mul", {test.input(Tensor::of<float>({}, {0.02F})), weight_scales});
  Wire* value = test.add("Mul", {test.cast(sums, DType::kFloat32), factor});
  if (test.one_in(3)) {
    value = test.add("Abs", {value});
    if (test.one_in(2)) test.output(value);
    return output_as_float(test, Coded(test, any_byte(test), 0.02).encode(test, value));
  }
  test.tolerance = 1e-5;
  output_with_epilogue(test, value, is_image);
}

/// `channels` and `filters` are those of one group.
void convolve(KernelCase& test, int64_t groups, int64_t channels, int64_t filters, const Ints& kernel) {
  const size_t rank = kernel.size();
  const Ints dilations = test.several(rank, 1, test.one_in(4) ? 2 : 1);
  Ints pads(2 * rank);
  Ints size;
  for (size_t axis = 0; axis < rank; ++axis) {
    for (const size_t end : {axis, axis + rank}) pads[end] = test.between(0, kernel[axis] - 1);
    size.push_back((kernel[axis] - 1) * dilations[axis] + test.between(1, rank == 1   ? 60
                                                                          : rank == 2 ? 11
                                                                                      : 3));
  }
  const Attributes attributes{
      {"strides", test.several(rank, 1, 2)}, {"dilations", dilations}, {"pads", pads}, {"group", groups}};
  Wire* images = test.image_input(codes(test, any_byte(test), joined({test.batch, groups * channels}, size)));
  const Operands in(test, images, joined({groups * filters, channels}, kernel), groups * filters);
  if (test.one_in(3)) {
    Wire* sums =
        test.add("ConvInteger", {images, in.weights, in.input_code.zero, in.weight_zeros}, attributes);
    return output_sums(test, sums, test.reshape(in.weight_scales, joined({-1}, Ints(rank, 1))), true);
  }
  const Coded out(test, images->fact.dtype, 0.02);
  Wire* bias =
      test.constant(converted(ints_tensor(test.several(groups * filters, -9999, 9999)), DType::kInt32));
  Wire* result = test.add("QLinearConv",
                          {images, in.input_code.scale, in.input_code.zero, in.weights, in.weight_scales,
                           in.weight_zeros, out.scale, out.zero, test.one_in(3) ? nullptr : bias},
                          attributes);
  output_codes(test, result, out, true);
}

TEST(Integers, ConvolveDirectly) {
  check_exactly(90, {"int8 direct", "int8 pointwise", "FusedIntegerConv"}, [](KernelCase& test) {
    const int64_t rank = test.pick({1, 2, 2, 2, 3});
    convolve(test, test.pick({1, 1, 1, 2, 3}), test.pick({1, 2, 3, 4, 5, 8, 19}),
             test.pick({3, 16, 24, 48, 64, 70}), test.several(rank, 1, test.one_in(3) ? 1 : 3));
  });
}

TEST(Integers, ConvolveDepthwise) {
  check_exactly(60, {"int8 depthwise"}, [](KernelCase& test) {
    const int64_t members = test.pick({1, 1, 1, 2, 4});
    convolve(test, test.pick({2, 5, 16, 21, 40, 64, 75}), members, members,
             Ints(test.between(1, 2), test.pick({2, 3, 3, 5, 7})));
  });
}

std::vector<std::string> isas_without_byte_dots() {
  std::vector<std::string> names;
  for (const cpu::Isa& isa : cpu::usable_isas()) {
    if (isa.kernels() && isa.kernels()->int8->winograd) names.push_back(isa.name);
  }
  return names;
}

TEST(Integers, ConvolveByWinograd) {
  const auto build = [](KernelCase& test) {
    test.tolerance = 0;
    // Only a small image with many channels is better off with small tiles.
    const bool is_small = test.one_in(3);
    const int64_t channels = is_small ? 98 : test.pick({32, 38});
    const int64_t filters = is_small ? 45 : test.pick({16, 21, 40});
    const Ints size = is_small ? Ints{7, 8} : test.several(2, 10, 18);
    Wire* images = test.image_input(codes(test, any_byte(test), joined({test.batch, channels}, size)));
    const Operands in(test, images, {filters, channels, 3, 3}, filters);
    const Attributes pads{{"pads", is_small ? Ints(4, 1) : test.several(4, 0, 2)}};
    if (test.one_in(2)) {
      Wire* sums = test.add("ConvInteger", {images, in.weights, in.input_code.zero, in.weight_zeros}, pads);
      return output_sums(test, sums, test.reshape(in.weight_scales, {-1, 1, 1}), true);
    }
    const Coded out(test, images->fact.dtype, 0.02);
    Wire* result = test.add("QLinearConv",
                            {images, in.input_code.scale, in.input_code.zero, in.weights, in.weight_scales,
                             in.weight_zeros, out.scale, out.zero},
                            pads);
    output_codes(test, result, out, true);
  };
  check_cases(12, {"winograd F(2,3)", "winograd F(4,3)"}, build, isas_without_byte_dots());
}

TEST(Integers, TakeLargeTilesOnlyIfEverySumSurvives) {
  // 9 * 255 * 255 times 56 channels is just below 2^25, and times 58 just above.
  for (const auto& [channels, kernel] : {std::pair{56, "F(4,3)"}, {58, "F(2,3)"}}) {
    KernelCase test(0);
    const auto filled = [](const Shape& shape) {
      return broadcast_to(scalar_tensor(DType::kUInt8, 255), shape);
    };
    test.output(test.add("ConvInteger", {test.input(filled({1, channels, 18, 18})),
                                         test.weights(filled({32, channels, 3, 3}))}));
    for (const std::string& isa : isas_without_byte_dots()) {
      KernelNames kernels;
      const std::vector<Value> sums =
          test.load(isa)->run(test.feeds(), {.pool = ThreadPool::serial(), .observer = &kernels});
      EXPECT_EQ(to_ints(sums[0].tensor()), Ints(sums[0].tensor().size(), channels * 9 * 255 * 255)) << isa;
      EXPECT_NE(join({kernels.names.begin(), kernels.names.end()}, " ").find(kernel), std::string::npos)
          << isa;
    }
  }
}

TEST(Integers, MultiplyMatrices) {
  check_exactly(90, {"int8 gemm", "FusedIntegerMatMul"}, [](KernelCase& test) {
    const int64_t depth = test.pick({1, 3, 4, 30, 64, 131});
    const int64_t columns = test.pick({1, 7, 32, 48, 100, 300});
    Wire* left =
        test.batch_input(codes(test, any_byte(test), {test.batch, test.pick({1, 1, 5, 6, 23}), depth}));
    const Operands in(test, left, {depth, columns}, columns);
    if (test.one_in(2)) {
      Wire* zero = test.one_in(4) ? nullptr : test.input(codes(test, left->fact.dtype, {}));
      return output_sums(test, test.add("MatMulInteger", {left, in.weights, zero, in.weight_zeros}),
                         in.weight_scales, false);
    }
    const Coded out(test, left->fact.dtype, 0.02);
    Wire* result = test.add("QLinearMatMul", {left, in.input_code.scale, in.input_code.zero, in.weights,
                                              in.weight_scales, in.weight_zeros, out.scale, out.zero});
    output_codes(test, result, out, false);
  });
}

TEST(Integers, MultiplyActivations) {
  check_exactly(40, {"int8 gemm with packing"}, [](KernelCase& test) {
    const int64_t depth = test.pick({1, 3, 32, 45});
    const int64_t heads = test.pick({1, 2, 7});
    Wire* left =
        test.batch_input(codes(test, any_byte(test), {test.batch, heads, test.pick({1, 6, 23, 270}), depth}));
    Wire* right =
        test.input(codes(test, any_byte(test), {test.one_in(2) ? 1 : heads, depth, test.pick({1, 17, 80})}));
    const auto zero = [&](const Wire* of) {
      return test.one_in(4) ? nullptr : test.input(codes(test, of->fact.dtype, {}));
    };
    output_as_float(test, test.add("MatMulInteger", {left, right, zero(left), zero(right)}));
  });
}

TEST(Integers, NeverSaturateASum) {
  constexpr int64_t kDepth = 4099;
  const auto filled = [](DType dtype, const Shape& shape, double value) {
    return broadcast_to(scalar_tensor(dtype, value), shape);
  };
  for (const auto& [left, right] :
       {std::pair{255, -128}, {255, 127}, {255, 255}, {-128, -128}, {-128, 255}}) {
    const auto type_of = [](int code) { return code > 127 ? DType::kUInt8 : DType::kInt8; };
    KernelCase test(0);
    test.output(test.add("MatMulInteger", {test.input(filled(type_of(left), {7, kDepth}, left)),
                                           test.weights(filled(type_of(right), {kDepth, 70}, right))}));
    for (const std::string& isa : isa_variants()) {
      KernelNames kernels;
      const std::vector<Value> sums =
          test.load(isa)->run(test.feeds(), {.pool = ThreadPool::serial(), .observer = &kernels});
      EXPECT_EQ(to_ints(sums[0].tensor()), Ints(490, kDepth * left * right)) << isa;
      EXPECT_EQ(kernels.names, std::set<std::string>{"IntegerMatMul int8 gemm"});
    }
  }
}

// Every input is the greatest code, so a 16-bit sum saturates if its weights have one more than it has room
// for.
TEST(Integers, PairBytesOnlyAsFarAsTheirSumsHaveRoom) {
  constexpr int64_t kDepth = 260;
  constexpr int64_t kColumns = 45;
  constexpr int64_t kRows = 15;
  // Four of the first fill a sum exactly, and two of the second.
  for (const int64_t usual : {32, -32, 64, -64}) {
    KernelCase test(0);
    Ints weights(kDepth * kColumns, usual);
    for (const int64_t odd : {usual + 1, usual - 1, int64_t{127}, int64_t{-128}}) {
      for (int i = 0; i < 6; ++i) weights[test.between(0, std::ssize(weights) - 1)] = odd;
    }
    Ints expected(kRows * kColumns);
    for (int64_t i = 0; i < kRows * kDepth * kColumns; ++i)
      expected[i / (kDepth * kColumns) * kColumns + i % kColumns] += 255 * weights[i % (kDepth * kColumns)];
    test.output(
        test.add("MatMulInteger",
                 {test.input(broadcast_to(scalar_tensor(DType::kUInt8, 255), {kRows, kDepth})),
                  test.weights(converted(ints_tensor(weights), DType::kInt8).reshaped({kDepth, kColumns}))}));
    for (const cpu::Isa& isa : cpu::usable_isas()) {
      if (!isa.kernels()) continue;
      KernelNames kernels;
      const std::vector<Value> sums =
          test.load(isa.name)->run(test.feeds(), {.pool = ThreadPool::serial(), .observer = &kernels});
      EXPECT_EQ(to_ints(sums[0].tensor()), expected) << isa.name;
      EXPECT_EQ(kernels.names.contains("IntegerMatMul int8 gemm in pairs"),
                isa.kernels()->int8->byte_pairs != nullptr);
    }
  }
}

TEST(Codes, AreRoundedFromTheTrueQuotient) {
  check_exactly(120, {"QuantizeLinear elementwise"}, [](KernelCase& test) {
    // Some scales have a significand of all ones, or nearly, whose reciprocal is the least exact.
    const int64_t significand =
        test.one_in(4) ? (1 << 24) - test.between(1, 3) : test.between(1 << 23, 1 << 24);
    const float step = std::ldexp(static_cast<float>(significand), static_cast<int>(test.between(-95, 50)));
    std::vector<float> values;
    for (int code = -128; code < 128; ++code) {
      float value = (static_cast<float>(code) + 0.5F) * step;
      for (int i = 0; i < 2; ++i) value = std::nextafter(value, -kInf);
      // Each lies in several vectors.
      for (int i = 0; i < 5; ++i, value = std::nextafter(value, kInf)) values.insert(values.end(), 32, value);
    }
    Wire* input = test.input(
        test.sprinkled(Tensor::of<float>({std::ssize(values)}, values), {kInf, -kInf, kNaN, 3e38F, -3e38F}));
    output_as_float(test, test.add("QuantizeLinear", {input, test.scalar(DType::kFloat32, step),
                                                      test.scalar(DType::kInt8, 0)}));
  });
}

TEST(Codes, MayHaveSixteenBits) {
  check_exactly(20, {"encode channels"}, [](KernelCase& test) {
    const Shape each = test.one_in(2) ? Shape{3} : Shape{};
    const Tensor values =
        test.sprinkled(test.noise({test.batch, 3, test.between(32, 90)}, 30), {kNaN, kInf, -kInf});
    const Tensor zeros = converted(converted(test.noise(each, 9000), DType::kInt32),
                                   test.one_in(2) ? DType::kInt16 : DType::kUInt16);
    Wire* scales = test.constant(test.noise(each, 0.001));
    output_as_float(test,
                    test.add("QuantizeLinear", {test.batch_input(values), scales, test.constant(zeros)}));
  });
}

TEST(Codes, AreAveraged) {
  check_cases(24, {"MeanOfCodes sum of codes"}, [](KernelCase& test) {
    const Shape shape{test.batch, test.between(1, 20), test.between(1, 20), test.pick({16, 43, 300})};
    Wire* images = test.batch_input(codes(test, any_byte(test), shape));
    Wire* values = Coded(test, images->fact.dtype, 0.1).decode(test, images);
    test.output(test.add("ReduceMean", {values, test.ints(test.one_in(2) ? Ints{1, 2} : Ints{2, 3})},
                         {{"keepdims", test.between(0, 1)}}));
  });
}

TEST(Codes, AreMadeAndReadAsTheStandardSays) {
  check_exactly(40, {"QuantizeLinear elementwise", "FusedElementwise"}, [](KernelCase& test) {
    Tensor values = test.noise({test.batch, test.pick({1, 15, 32, 50, 64, 1111})});
    // With a scale of 1/4, half of these lie exactly between two codes.
    if (test.one_in(2)) {
      for (float& value : values.values<float>()) value = std::round(value * 80) / 8;
    }
    Coded code(test, any_byte(test), 0.01);
    if (test.one_in(2)) code.scale = test.scalar(DType::kFloat32, 0.25);
    Wire* wire =
        code.encode(test, test.batch_input(test.sprinkled(values, {kNaN, kInf, -kInf, 3e9F, -3e9F})));
    output_codes(test, wire, code, false);
  });
}

TEST(Codes, AreChosenForTheRangeOfTheValues) {
  check_exactly(20, {"dynamic quantize"}, [](KernelCase& test) {
    const Tensor values = test.noise({test.pick({1, 9, 70, 1000, 50001})}, test.one_in(6) ? 0 : 3);
    Wire* input = test.input(test.one_in(3) ? test.sprinkled(values, {kNaN}) : values);
    if (test.one_in(3)) input = test.add("Abs", {input});
    for (Wire* result : test.add_many("DynamicQuantizeLinear", {input}, {}, 3)) output_as_float(test, result);
  });
}

TEST(Codes, AreLookedUpAfterAnyActivation) {
  check_exactly(20, {"LookUp elementwise"}, [](KernelCase& test) {
    Wire* input = test.batch_input(codes(test, any_byte(test), {test.batch, test.pick({1, 15, 64, 700})}));
    Wire* value = Coded(test, input->fact.dtype, 0.03).decode(test, input);
    const Coded inner(test, any_byte(test), 0.004);
    Wire* gate =
        inner.decode(test, inner.encode(test, test.add(test.pick({"Sigmoid", "Tanh", "Atan"}), {value})));
    output_as_float(test, Coded(test, any_byte(test), 0.02).encode(test, test.add("Mul", {value, gate})));
  });
}

TEST(Codes, ArePooled) {
  check_exactly(24, {"MaxPoolChannelsLast pool"}, [](KernelCase& test) {
    const Shape shape = joined({test.batch, test.pick({1, 9, 64, 77})}, test.several(2, 3, 9));
    const Attributes window{{"kernel_shape", test.several(2, 2, 3)},
                            {"strides", test.several(2, 1, 2)},
                            {"pads", test.several(4, 0, 1)}};
    Wire* images = test.image_input(codes(test, any_byte(test), shape));
    if (test.one_in(2)) return output_as_float(test, test.add("MaxPool", {images}, window));
    test.output(test.add("MaxPool", {Coded(test, images->fact.dtype, 0.1).decode(test, images)}, window));
  });
}

TEST(Codes, AreTransposed) {
  check_exactly(30, {"Transpose transpose"}, [](KernelCase& test) {
    const Shape shape{test.pick({1, 3}), test.pick({3, 16, 21}), test.pick({2, 16, 37, 150})};
    Wire* moved = test.transpose(test.input(codes(test, any_byte(test), shape)), test.permutation(3));
    // A Cast would draw the transposition past itself.
    output_as_float(test, test.add("Gather", {moved, test.ints(iota(moved->fact.shape->front().value()))}));
  });
}

}  // namespace
}  // namespace sardonyx
