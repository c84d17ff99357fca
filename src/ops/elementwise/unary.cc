#include "ops/elementwise/unary.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/blocked_loop.h"
#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/symbolic.h"

namespace sardonyx {
namespace {

using Function = UnaryOp::Function;

template <class T>
T sigmoid(T x) {
  const T small = std::exp(-std::fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

template <class T>
T softplus(T x) {
  return std::max<T>(x, 0) + std::log1p(std::exp(-std::fabs(x)));
}

template <class T>
void apply_to_floats(const UnaryOp& op, const T* in, T* out, int64_t count) {
  const auto each = [&](auto formula) {
    for (int64_t i = 0; i < count; ++i) out[i] = formula(in[i]);
  };
  const T alpha = op.alpha;
  const T beta = op.beta;
  switch (op.function) {
    using enum UnaryOp::Function;
    case kAbs: return each([](T x) { return std::fabs(x); });
    case kAcos: return each([](T x) { return std::acos(x); });
    case kAcosh: return each([](T x) { return std::acosh(x); });
    case kAsin: return each([](T x) { return std::asin(x); });
    case kAsinh: return each([](T x) { return std::asinh(x); });
    case kAtan: return each([](T x) { return std::atan(x); });
    case kAtanh: return each([](T x) { return std::atanh(x); });
    case kCeil: return each([](T x) { return std::ceil(x); });
    case kCelu: return each([=](T x) { return x > 0 ? x : alpha * std::expm1(x / alpha); });
    case kCos: return each([](T x) { return std::cos(x); });
    case kCosh: return each([](T x) { return std::cosh(x); });
    case kElu: return each([=](T x) { return x < 0 ? alpha * std::expm1(x) : x; });
    case kErf: return each([](T x) { return std::erf(x); });
    case kExp: return each([](T x) { return std::exp(x); });
    case kExpm1: return each([](T x) { return std::expm1(x); });
    case kFloor: return each([](T x) { return std::floor(x); });
    // Both are written without 1 + erf or 1 + tanh, which cancel for negative x.
    case kGelu: return each([](T x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<T>); });
    case kGeluTanh:
      return each([](T x) {
        constexpr auto kScale = static_cast<T>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
        return x * sigmoid(kScale * (x + static_cast<T>(0.044715) * x * x * x));
      });
    case kHardSigmoid: return each([=](T x) { return std::clamp<T>(alpha * x + beta, 0, 1); });
    case kHardSwish: return each([](T x) { return x * std::clamp<T>(x / 6 + T{0.5}, 0, 1); });
    case kLeakyRelu: return each([=](T x) { return x < 0 ? alpha * x : x; });
    case kLog: return each([](T x) { return std::log(x); });
    case kLog1p: return each([](T x) { return std::log1p(x); });
    case kMish: return each([](T x) { return x * std::tanh(softplus(x)); });
    case kNeg: return each([](T x) { return -x; });
    case kReciprocal: return each([](T x) { return 1 / x; });
    case kRelu: return each([](T x) { return x < 0 ? 0 : x; });
    case kRound: return each([](T x) { return std::rint(x); });
    case kSelu: return each([=](T x) { return beta * (x > 0 ? x : alpha * std::expm1(x)); });
    case kShrink: return each([=](T x) { return x < -alpha ? x + beta : x > alpha ? x - beta : 0; });
    case kSigmoid: return each([](T x) { return sigmoid(x); });
    case kSign: return each([](T x) { return x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x; });
    case kSin: return each([](T x) { return std::sin(x); });
    case kSinh: return each([](T x) { return std::sinh(x); });
    case kSoftplus: return each([](T x) { return softplus(x); });
    case kSoftsign: return each([](T x) { return x / (1 + std::fabs(x)); });
    case kSqrt: return each([](T x) { return std::sqrt(x); });
    case kSwish: return each([=](T x) { return x * sigmoid(alpha * x); });
    case kTan: return each([](T x) { return std::tan(x); });
    case kTanh: return each([](T x) { return std::tanh(x); });
    case kThresholdedRelu: return each([=](T x) { return x > alpha ? x : 0; });
    case kBitwiseNot:
    case kNot: fail("the input must not be a float");
  }
}

/// Returns false for a function that is defined through real numbers.
template <class T>
bool apply_to_integers(const UnaryOp& op, const T* in, T* out, int64_t count) {
  const auto each = [&](auto formula) {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(formula(in[i], std::cmp_less(in[i], 0)));
    return true;
  };
  // On uint64_t, so that negation wraps.
  switch (op.function) {
    using enum UnaryOp::Function;
    case kAbs: return each([](uint64_t x, bool negative) { return negative ? -x : x; });
    case kBitwiseNot: return each([](uint64_t x, bool /*negative*/) { return ~x; });
    case kNeg: return each([](uint64_t x, bool /*negative*/) { return -x; });
    case kRelu: return each([](uint64_t x, bool negative) { return negative ? 0 : x; });
    case kSign: return each([](uint64_t x, bool negative) { return negative ? -1 : x != 0 ? 1 : 0; });
    case kShrink:
      // A whole bias needs no detour through doubles, which would lose the low bits of large values.
      if (op.beta != std::trunc(op.beta) || std::fabs(op.beta) >= 0x1p63F) return false;
      return each([&](T x, bool /*negative*/) {
        const auto bias = static_cast<uint64_t>(static_cast<int64_t>(op.beta));
        const auto real = static_cast<double>(x);
        return real < -op.alpha ? x + bias : real > op.alpha ? x - bias : 0;
      });
    default: return false;
  }
}

void apply_in_parallel(const UnaryOp& op, const Tensor& input, Tensor& output, ThreadPool& pool) {
  dispatch_float(input.dtype(), [&]<class T>() {
    pool.for_ranges(input.size(), 8, [&](int64_t begin, int64_t end) {
      apply_to_floats(op, input.data<T>() + begin, output.data<T>() + begin, end - begin);
    });
  });
}

/// IsNaN and IsInf.
class FloatTest final : public FloatOp {
 public:
  FloatTest(AttributeReader& attributes, bool finds_nan)
      : finds_nan_(finds_nan),
        finds_negative_(!finds_nan && attributes.get<bool>("detect_negative", true)),
        finds_positive_(!finds_nan && attributes.get<bool>("detect_positive", true)) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kBool);
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    dispatch_float(context.input(0).dtype(), [&]<class T>() {
      const T* in = context.input(0).data<T>();
      bool* out = context.output().data<bool>();
      const int64_t count = context.output().size();
      if (finds_nan_) return generate_blocked(out, count, [=](int64_t i) { return std::isnan(in[i]); });
      for (int64_t i = 0; i < count; ++i)
        out[i] = std::isinf(in[i]) && (in[i] < 0 ? finds_negative_ : finds_positive_);
    });
  }

 private:
  bool finds_nan_;
  bool finds_negative_;
  bool finds_positive_;
};

std::shared_ptr<const Op> make_unary(AttributeReader& attributes, Function function) {
  const bool is_first_version = attributes.opset() < 6;
  if (is_first_version) attributes.ignore("consumed_inputs");
  float alpha = 1;
  float beta = 0;
  switch (function) {
    using enum UnaryOp::Function;
    case kCelu:
    case kElu:
    case kSwish:
    case kThresholdedRelu: alpha = attributes.get<float>("alpha", 1); break;
    case kLeakyRelu: alpha = attributes.get<float>("alpha", 0.01F); break;
    case kHardSigmoid:
      alpha = attributes.get<float>("alpha", 0.2F);
      beta = attributes.get<float>("beta", 0.5F);
      break;
    case kSelu:
      alpha = attributes.get<float>("alpha", is_first_version ? 1.6732F : 1.67326319F);
      beta = attributes.get<float>("gamma", is_first_version ? 1.0507F : 1.05070102F);
      break;
    case kShrink:
      alpha = attributes.get<float>("lambd", 0.5F);
      beta = attributes.get<float>("bias", 0);
      break;
    case kGelu:
      function = attributes.choice<Function>("approximate", {{"none", kGelu}, {"tanh", kGeluTanh}});
      break;
    default: break;
  }
  return share(new UnaryOp(function, alpha, beta));
}

template <Function kFunction>
std::shared_ptr<const Op> unary(AttributeReader& attributes) {
  return make_unary(attributes, kFunction);
}

const OpRegistration kRegistration{
    {"Abs", unary<Function::kAbs>},
    {"Acos", unary<Function::kAcos>},
    {"Acosh", unary<Function::kAcosh>},
    {"Asin", unary<Function::kAsin>},
    {"Asinh", unary<Function::kAsinh>},
    {"Atan", unary<Function::kAtan>},
    {"Atanh", unary<Function::kAtanh>},
    {"BitwiseNot", unary<Function::kBitwiseNot>},
    {"Ceil", unary<Function::kCeil>},
    {"Celu", unary<Function::kCelu>},
    {"Cos", unary<Function::kCos>},
    {"Cosh", unary<Function::kCosh>},
    {"Elu", unary<Function::kElu>},
    {"Erf", unary<Function::kErf>},
    {"Exp", unary<Function::kExp>},
    {"Expm1", unary<Function::kExpm1>},
    {"Floor", unary<Function::kFloor>},
    {"Gelu", unary<Function::kGelu>},
    {"HardSigmoid", unary<Function::kHardSigmoid>},
    {"HardSwish", unary<Function::kHardSwish>},
    {"IsInf", make_op<FloatTest, false>},
    {"IsNaN", make_op<FloatTest, true>},
    {"LeakyRelu", unary<Function::kLeakyRelu>},
    {"Log", unary<Function::kLog>},
    {"Log1p", unary<Function::kLog1p>},
    {"Mish", unary<Function::kMish>},
    {"Neg", unary<Function::kNeg>},
    {"Not", unary<Function::kNot>},
    {"Reciprocal", unary<Function::kReciprocal>},
    {"Relu", unary<Function::kRelu>},
    {"Round", unary<Function::kRound>},
    {"Selu", unary<Function::kSelu>},
    {"Shrink", unary<Function::kShrink>},
    {"Sigmoid", unary<Function::kSigmoid>},
    {"Sign", unary<Function::kSign>},
    {"Sin", unary<Function::kSin>},
    {"Sinh", unary<Function::kSinh>},
    {"Softplus", unary<Function::kSoftplus>},
    {"Softsign", unary<Function::kSoftsign>},
    {"Sqrt", unary<Function::kSqrt>},
    {"Swish", unary<Function::kSwish>},
    {"Tan", unary<Function::kTan>},
    {"Tanh", unary<Function::kTanh>},
    {"ThresholdedRelu", unary<Function::kThresholdedRelu>},
};

}  // namespace

void UnaryOp::infer(ShapeContext& context) const {
  context.set_shape(0, context.shape(0));
  follow_elements(context, [&](std::span<const Dim> x) -> std::optional<Dim> {
    if (function == Function::kNot) return 1 - x[0];
    if (function == Function::kRelu) return max(x[0], 0);
    if (function == Function::kAbs && x[0].is_nonnegative()) return x[0];
    if (function != Function::kNeg) return std::nullopt;
    return apply_symbolically(BinaryOp::Function::kSub, context.dtype(0), 0, x[0]);
  });
}

void UnaryOp::compute(KernelContext& context) const {
  const Tensor& input = context.input(0);
  Tensor& output = context.output();
  if (function == Function::kNot) {
    const auto* in = reinterpret_cast<const uint8_t*>(input.data<bool>());
    return generate_blocked(output.data<bool>(), output.size(), [=](int64_t i) { return in[i] == 0; });
  }
  if (is_float(input.dtype())) return apply_in_parallel(*this, input, output, context.pool());
  dispatch<int64_t, uint64_t>(input.dtype(), [&]<class T>() {
    if (apply_to_integers(*this, input.data<T>(), output.data<T>(), output.size())) return;
    Tensor reals = converted(input, DType::kFloat64);
    apply_in_parallel(*this, reals, reals, context.pool());
    convert_into(reals, output);
  });
}

}  // namespace sardonyx
