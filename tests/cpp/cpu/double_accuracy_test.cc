// The bound that docs/accuracy.md states for functions of doubles.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "base/text.h"
#include "cpu/kernel_case.h"

namespace sardonyx {
namespace {

using Exact = long double;
using DoubleLimits = std::numeric_limits<double>;

struct DoubleFunction {
  const char* name;
  Exact (*exact)(Exact);
  /// Below this argument, the error counts in units in the last place of 1.
  double fading = -DoubleLimits::infinity();
};

Exact exact_softplus(Exact x) { return std::fmax(x, 0) + std::log1p(std::exp(-std::abs(x))); }

const DoubleFunction kDoubleFunctions[] = {
    {"Exp", [](Exact x) { return std::exp(x); }},
    {"Expm1", [](Exact x) { return std::expm1(x); }},
    {"Log", [](Exact x) { return std::log(x); }},
    {"Log1p", [](Exact x) { return std::log1p(x); }},
    {"Erf", [](Exact x) { return std::erf(x); }},
    {"Sin", [](Exact x) { return std::sin(x); }},
    {"Cos", [](Exact x) { return std::cos(x); }},
    {"Tan", [](Exact x) { return std::tan(x); }},
    {"Asin", [](Exact x) { return std::asin(x); }},
    {"Acos", [](Exact x) { return std::acos(x); }},
    {"Atan", [](Exact x) { return std::atan(x); }},
    {"Sinh", [](Exact x) { return std::sinh(x); }},
    {"Cosh", [](Exact x) { return std::cosh(x); }},
    {"Tanh", [](Exact x) { return std::tanh(x); }},
    {"Asinh", [](Exact x) { return std::asinh(x); }},
    {"Acosh", [](Exact x) { return std::acosh(x); }},
    {"Atanh", [](Exact x) { return std::atanh(x); }},
    {"Round", [](Exact x) { return std::rint(x); }},
    {"Sigmoid", [](Exact x) { return 1 / (1 + std::exp(-x)); }},
    {"Softplus", exact_softplus},
    {"Mish", [](Exact x) { return x * std::tanh(exact_softplus(x)); }, -700},
    {"Gelu", [](Exact x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<Exact>); }, -1},
};

std::vector<double> double_arguments() {
  std::vector<double> values{DoubleLimits::quiet_NaN()};
  for (const double edge : {0.0, DoubleLimits::denorm_min(), DoubleLimits::min(), 0.5, std::numbers::sqrt2,
                            1.0, 20.0, 28.0, 709.782712893384, 710.4758600739439, 745.1332191019411, 0x1p28,
                            0x1p30, 0x1p52, DoubleLimits::max(), DoubleLimits::infinity()}) {
    for (const double x : {std::nextafter(edge, 0.0), edge, std::nextafter(edge, DoubleLimits::infinity())})
      values.insert(values.end(), {x, -x});
  }
  constexpr int kCount = 5000 / kThinning;
  // An odd multiplier near 2^64 over the golden ratio spreads the bit patterns evenly.
  constexpr uint64_t kSpread = 0x9e3779b97f4a7c15;
  for (uint64_t i = 0; i < kCount; ++i) {
    const double within_one = static_cast<double>(static_cast<int64_t>(i * kSpread)) * 0x1p-63;
    values.insert(values.end(), {std::bit_cast<double>(i * kSpread), within_one, 6 * within_one,
                                 750 * within_one, static_cast<double>(i * i * 25) * std::numbers::pi / 2});
  }
  return values;
}

double ulps_between(double actual, Exact exact, bool is_absolute) {
  if (actual == static_cast<double>(exact) || (std::isnan(actual) && std::isnan(exact))) return 0;
  if (!std::isfinite(actual) || !std::isfinite(exact)) return DoubleLimits::infinity();
  const int exponent = is_absolute ? 0 : std::max(std::ilogb(exact), DoubleLimits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), DoubleLimits::digits - 1 - exponent));
}

class VectorFunctionOfDoubles : public testing::TestWithParam<DoubleFunction> {};

TEST_P(VectorFunctionOfDoubles, KeepsWithinItsBound) {
  constexpr double kUlps = 5;
  static const std::vector<double> values = double_arguments();
  const DoubleFunction& function = GetParam();
  KernelCase test(0);
  test.output(test.add(function.name, {test.input(Tensor::of({std::ssize(values)}, values))}));
  std::vector<Exact> exact(values.size());
  std::ranges::transform(values, exact.begin(), function.exact);
  for (const std::string& isa : available_isas()) {
    const Tensor result = test.load(isa)->run(test.feeds(), {ThreadPool::serial()}).front().tensor();
    double worst = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const double ulps = ulps_between(result.data<double>()[i], exact[i], values[i] < function.fading);
      ASSERT_LE(ulps, kUlps) << format_text("{} at {}", isa, values[i]);
      worst = std::max(worst, ulps);
    }
    RecordProperty(isa, format_text("{} ulps", worst));
  }
}

INSTANTIATE_TEST_SUITE_P(, VectorFunctionOfDoubles, testing::ValuesIn(kDoubleFunctions),
                         [](const auto& instance) { return instance.param.name; });

}  // namespace
}  // namespace sardonyx
