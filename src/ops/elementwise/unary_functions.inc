// Every function of one real number, declared once. A line here makes the operator, its portable kernel and
// its Opcode. A backend that has arithmetic for that Opcode computes and fuses it, and any other declines it:
//   CPU: src/cpu/kernels/float/elementwise.cc
//   GPU: src/gpu/kernels/map.h, or activation.h beside it for a light function that often follows a layer
//
// SARDONYX_UNARY(name, formula, fields...)
//   formula   In terms of x, alpha and beta, whose type T is float or double.
//   .traits   Required. See ops/core/traits.h.
//   .alpha    The attribute that gives alpha, and its default. Likewise .beta.

SARDONYX_UNARY(Abs, std::fabs(x), .traits = {kPlain})
SARDONYX_UNARY(Acos, std::acos(x), .traits = {kKept})
SARDONYX_UNARY(Acosh, std::acosh(x), .traits = {kKept})
SARDONYX_UNARY(Asin, std::asin(x), .traits = {kKept})
SARDONYX_UNARY(Asinh, std::asinh(x), .traits = {kKept})
SARDONYX_UNARY(Atan, std::atan(x), .traits = {kKept})
SARDONYX_UNARY(Atanh, std::atanh(x), .traits = {kKept})
SARDONYX_UNARY(Ceil, std::ceil(x), .traits = {.role = kKept, .exact_inputs = InputSet::kAll})
SARDONYX_UNARY(Celu, x > 0 ? x : alpha * std::expm1(x / alpha), .traits = {kPlain}, .alpha = {"alpha", 1})
SARDONYX_UNARY(Cos, std::cos(x), .traits = {.role = kPrecise, .exact_inputs = InputSet::kAll})
SARDONYX_UNARY(Cosh, std::cosh(x), .traits = {kWidening})
SARDONYX_UNARY(Elu, x < 0 ? alpha * std::expm1(x) : x, .traits = {kPlain}, .alpha = {"alpha", 1})
SARDONYX_UNARY(Erf, std::erf(x), .traits = {kBounded})
SARDONYX_UNARY(Exp, std::exp(x), .traits = {kWidening})
SARDONYX_UNARY(Expm1, std::expm1(x), .traits = {kWidening})
SARDONYX_UNARY(Floor, std::floor(x), .traits = {.role = kKept, .exact_inputs = InputSet::kAll})
// Both forms are written without 1 + erf or 1 + tanh, which cancel for negative x.
SARDONYX_UNARY(Gelu, x / 2 * std::erfc(-x / std::numbers::sqrt2_v<T>), .traits = {kPlain})
SARDONYX_UNARY(GeluTanh,
               x * sigmoid(T(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi) *
                           (x + T(0.044715) * x * x * x)),
               .traits = {kPlain}, .is_operator = false)
SARDONYX_UNARY(HardSigmoid, std::clamp<T>(alpha * x + beta, 0, 1),
               .traits = {kBounded}, .alpha = {"alpha", 0.2F}, .beta = {"beta", 0.5F})
SARDONYX_UNARY(HardSwish, x * std::clamp<T>(x / 6 + T{0.5}, 0, 1), .traits = {kPlain})
SARDONYX_UNARY(LeakyRelu, x < 0 ? alpha * x : x, .traits = {kPlain}, .alpha = {"alpha", 0.01F})
SARDONYX_UNARY(Log, std::log(x), .traits = {.role = kPrecise, .exact_inputs = InputSet::kAll})
SARDONYX_UNARY(Log1p, std::log1p(x), .traits = {kKept})
SARDONYX_UNARY(Mish, x * std::tanh(softplus(x)), .traits = {kPlain})
SARDONYX_UNARY(Neg, -x, .traits = {kPlain})
SARDONYX_UNARY(Reciprocal, 1 / x, .traits = {kWidening})
SARDONYX_UNARY(Relu, x < 0 ? 0 : x, .traits = {kPlain})
SARDONYX_UNARY(Round, std::rint(x), .traits = {.role = kKept, .exact_inputs = InputSet::kAll})
SARDONYX_UNARY(Selu, beta * (x > 0 ? x : alpha * std::expm1(x)),
               .traits = {kPlain}, .alpha = {"alpha", 1.67326319F}, .beta = {"gamma", 1.05070102F})
SARDONYX_UNARY(Shrink, x < -alpha ? x + beta : x > alpha ? x - beta : 0,
               .traits = {kKept}, .alpha = {"lambd", 0.5F}, .beta = {"bias", 0})
SARDONYX_UNARY(Sigmoid, sigmoid(x), .traits = {kBounded})
SARDONYX_UNARY(Sign, x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x,
               .traits = {.role = kBounded, .is_raised = false})
SARDONYX_UNARY(Sin, std::sin(x), .traits = {.role = kPrecise, .exact_inputs = InputSet::kAll})
SARDONYX_UNARY(Sinh, std::sinh(x), .traits = {kWidening})
SARDONYX_UNARY(Softplus, softplus(x), .traits = {kPlain})
SARDONYX_UNARY(Softsign, x / (1 + std::fabs(x)), .traits = {kBounded})
SARDONYX_UNARY(Sqrt, std::sqrt(x), .traits = {kPlain})
SARDONYX_UNARY(Swish, x * sigmoid(alpha * x), .traits = {kPlain}, .alpha = {"alpha", 1})
SARDONYX_UNARY(Tan, std::tan(x), .traits = {.role = kWidening, .exact_inputs = InputSet::kAll})
SARDONYX_UNARY(Tanh, std::tanh(x), .traits = {kBounded})
SARDONYX_UNARY(ThresholdedRelu, x > alpha ? x : 0, .traits = {kPlain}, .alpha = {"alpha", 1})
