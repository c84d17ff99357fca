// The bounds that docs/accuracy.md states. Each test records what it measured, for --gtest_output to show.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <numbers>

#include "base/text.h"
#include "cpu/cpu_provider.h"
#include "cpu/kernel_case.h"

namespace sardonyx {
namespace {

using Limits = std::numeric_limits<float>;

struct Function {
  const char* name;
  double (*exact)(double);
  /// The greatest error, in units in the last place of the exact result.
  double ulps;
  /// Below this argument, the bound is `tail_error` instead, and absolute.
  float tail = -kInf;
  double tail_error = 0;
  /// Further units in the last place for each unit that the argument is below zero.
  double growth = 0;
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double gelu_tanh(double x) {
  return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}

const Function kFunctions[] = {
    {"Exp", [](double x) { return std::exp(x); }, 3},
    {"Log", [](double x) { return std::log(x); }, 3},
    {"Erf", [](double x) { return std::erf(x); }, 4},
    {"Tanh", [](double x) { return std::tanh(x); }, 3},
    {"Sigmoid", sigmoid, 4, -87, 1e-38, 1.25},
    {"Swish", [](double x) { return x * sigmoid(x); }, 4, -87, 1e-36, 1.25},
    {"Gelu", [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }, 6, -1, 1e-7},
    {"GeluTanh", gelu_tanh, 4, -1, 1e-7},
    {"Elu", [](double x) { return x < 0 ? std::expm1(x) : x; }, 4},
    {"Softplus", softplus, 4, -87, 1e-38},
    {"Mish", [](double x) { return x * std::tanh(softplus(x)); }, 7, -87, 1e-36},
    {"Sin", [](double x) { return std::sin(x); }, 4},
    {"Cos", [](double x) { return std::cos(x); }, 4},
    {"Tan", [](double x) { return std::tan(x); }, 6},
    {"Asin", [](double x) { return std::asin(x); }, 5},
    {"Acos", [](double x) { return std::acos(x); }, 5},
    {"Atan", [](double x) { return std::atan(x); }, 3},
    {"Sinh", [](double x) { return std::sinh(x); }, 4},
    {"Cosh", [](double x) { return std::cosh(x); }, 3},
    {"Asinh", [](double x) { return std::asinh(x); }, 5},
    {"Acosh", [](double x) { return std::acosh(x); }, 5},
    {"Atanh", [](double x) { return std::atanh(x); }, 5},
    {"Expm1", [](double x) { return std::expm1(x); }, 3},
    {"Log1p", [](double x) { return std::log1p(x); }, 4},
    {"Celu", [](double x) { return x < 0 ? std::expm1(x) : x; }, 4},
    {"Selu", [](double x) { return 1.05070102F * (x < 0 ? 1.67326319F * std::expm1(x) : x); }, 5},
    {"Softsign", [](double x) { return x / (1 + std::abs(x)); }, 2},
    {"Round", [](double x) { return std::rint(x); }, 0},
    {"Sqrt", [](double x) { return std::sqrt(x); }, 0.5},
    {"Reciprocal", [](double x) { return 1 / x; }, 0.5},
    {"Floor", [](double x) { return std::floor(x); }, 0},
    {"Ceil", [](double x) { return std::ceil(x); }, 0},
};

/// Floats evenly spread over all bit patterns, with those at which an approximation changes or a result
/// overflows.
std::vector<float> arguments() {
  std::vector<float> values{kNaN};
  for (const float edge : {0.0F,          Limits::denorm_min(),
                           Limits::min(), 0.55F,
                           0.70710678F,   0.75F,
                           1.0F,          1.1F,
                           10.0F,         20.0F,
                           87.0F,         87.336548F,
                           88.0F,         88.376266F,
                           88.722839F,    103.97208F,
                           8192.0F,       8388608.0F,
                           0x1p28F,       89.415985F,
                           0.34657359F,   0.5F,
                           2.5F,          2147483648.0F,
                           Limits::max(), kInf}) {
    for (const float x : {std::nextafter(edge, 0.0F), edge, std::nextafter(edge, kInf)})
      values.insert(values.end(), {x, -x});
  }
  // Sine and cosine lose most near their zeros.
  for (int quarter = 1; quarter < 5300; ++quarter)
    values.push_back(static_cast<float>(quarter * std::numbers::pi / 2));
  const char* chosen = std::getenv("SARDONYX_SWEEP_STEP");
  const uint64_t step = chosen ? std::stoul(chosen) : 20011 * kThinning + 2;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += step)
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  return values;
}

/// Infinity counts as the float after the greatest.
double bounded(double value) { return std::clamp(value, -0x1p128, 0x1p128); }

double error_of(float actual, double exact) {
  if (std::isnan(exact) || std::isnan(actual)) return std::isnan(exact) == std::isnan(actual) ? 0 : kInf;
  return std::abs(bounded(actual) - bounded(exact));
}

double unit_in_last_place(double value) {
  if (!std::isfinite(value)) return 1;
  return std::ldexp(1.0, std::clamp(std::ilogb(value), -126, 127) - 23);
}

struct Worst {
  void note(double found, float at) {
    if (found > error) *this = {found, at};
  }
  double error = 0;
  float argument = 0;
};

class VectorFunction : public testing::TestWithParam<Function> {};

TEST_P(VectorFunction, KeepsWithinItsBound) {
  static const std::vector<float> values = arguments();
  const Function& function = GetParam();
  KernelCase test(0);
  Wire* x = test.input(Tensor::of({std::ssize(values)}, values));
  test.output(function.exact == gelu_tanh ? test.add("Gelu", {x}, {{"approximate", "tanh"}})
                                          : test.add(function.name, {x}));
  std::vector<double> exact(values.size());
  std::ranges::transform(values, exact.begin(), function.exact);
  for (const std::string& isa : available_isas()) {
    const Tensor result = test.load(isa)->run(test.feeds(), {ThreadPool::serial()}).front().tensor();
    const float* actual = result.data<float>();
    Worst ulps;
    Worst tail;
    for (size_t i = 0; i < values.size(); ++i) {
      const double error = error_of(actual[i], exact[i]);
      if (values[i] < function.tail) {
        tail.note(error, values[i]);
      } else if (error != 0) {
        const double allowance = values[i] < 0 && function.growth > 0 ? -values[i] * function.growth : 0;
        ulps.note(error / unit_in_last_place(exact[i]) - allowance, values[i]);
      }
    }
    RecordProperty(isa, format_text("{} ulps, and {} in the tail", ulps.error, tail.error));
    EXPECT_LE(ulps.error, function.ulps) << isa << " at " << ulps.argument;
    EXPECT_LE(tail.error, function.tail_error) << isa << " at " << tail.argument;
  }
}

INSTANTIATE_TEST_SUITE_P(, VectorFunction, testing::ValuesIn(kFunctions),
                         [](const auto& instance) { return instance.param.name; });

TEST(VectorPower, KeepsWithinItsBound) {
  constexpr double kUlps = 0.51;
  const std::vector<float> special{0,       Limits::denorm_min(), 0.5F, 1,   2, 3, 10, 0x1.000002p23F,
                                   0x1p24F, Limits::max(),        kInf, kNaN};
  std::vector<float> bases;
  std::vector<float> exponents;
  for (const float x : special) {
    for (const float y : special) {
      bases.insert(bases.end(), {x, x, -x, -x});
      exponents.insert(exponents.end(), {y, -y, y, -y});
    }
  }
  KernelCase test(0);
  for (const float x : arguments()) {
    // Results from beyond one end of the floats to beyond the other.
    const auto y = static_cast<float>(static_cast<double>(test.between(-155000, 135000)) / 1000 /
                                      std::log2(std::abs(x)));
    bases.push_back(x);
    exponents.push_back(x < 0 ? std::rint(y) : y);
  }
  const Shape shape{std::ssize(bases)};
  test.output(
      test.add("Pow", {test.input(Tensor::of(shape, bases)), test.input(Tensor::of(shape, exponents))}));
  for (const std::string& isa : available_isas()) {
    const Tensor result = test.load(isa)->run(test.feeds(), {ThreadPool::serial()}).front().tensor();
    for (size_t i = 0; i < bases.size(); ++i) {
      const double exact = std::pow(double{bases[i]}, double{exponents[i]});
      const float actual = result.data<float>()[i];
      ASSERT_TRUE(error_of(actual, exact) <= kUlps * unit_in_last_place(exact) &&
                  (std::isnan(exact) || std::signbit(actual) == std::signbit(exact)))
          << format_text("{}: {} to the power {} is {}, not {}", isa, bases[i], exponents[i], exact, actual);
    }
  }
}

struct Convolution {
  const char* name;
  const char* kernel;
  int64_t side;
  /// Weights that are fed rule Winograd out.
  bool feeds_weights;
  /// The greatest norm of the error, over that of the exact result.
  double bound;
};

class ConvolutionError : public testing::TestWithParam<Convolution> {};

TEST_P(ConvolutionError, KeepsWithinItsBound) {
  constexpr int64_t kChannels = 64;
  const Convolution& convolution = GetParam();
  KernelCase test(0);
  Wire* images = test.input(test.noise({1, kChannels, convolution.side, convolution.side}));
  const Tensor tensor = test.noise({32, kChannels, 3, 3});
  Wire* weights = convolution.feeds_weights ? test.input(tensor) : test.weights(tensor);
  Wire* rounded = test.cast(test.add("Conv", {images, weights}), DType::kFloat64);
  Wire* exact = test.add("Conv", {test.cast(images, DType::kFloat64), test.cast(weights, DType::kFloat64)});
  test.output(test.add(
      "Div", {test.add("ReduceL2", {test.add("Sub", {rounded, exact})}), test.add("ReduceL2", {exact})}));
  for (const std::string& isa : available_isas()) {
    KernelNames kernels;
    const std::vector<Value> outputs =
        test.load(isa)->run(test.feeds(), {.pool = ThreadPool::serial(), .observer = &kernels});
    const double error = *outputs.front().tensor().data<double>();
    RecordProperty(isa, format_text("{}", error));
    EXPECT_TRUE(kernels.names.contains(std::string("ConvChannelsLast ") + convolution.kernel)) << isa;
    EXPECT_LE(error, convolution.bound) << isa;
  }
}

INSTANTIATE_TEST_SUITE_P(, ConvolutionError,
                         testing::Values(Convolution{"Direct", "direct with packing", 18, true, 6e-7},
                                         Convolution{"Winograd2", "winograd F(2,3)", 8, false, 4e-7},
                                         Convolution{"Winograd4", "winograd F(4,3)", 18, false, 1.2e-6}),
                         [](const auto& instance) { return instance.param.name; });

}  // namespace
}  // namespace sardonyx
