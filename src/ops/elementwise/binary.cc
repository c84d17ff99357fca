#include "ops/elementwise/binary.h"

#include <cmath>
#include <string>

#include "base/convert.h"
#include "ops/elementwise/broadcast.h"
#include "ops/elementwise/symbolic.h"

namespace sardonyx {
namespace {

template <class T>
T floored_remainder(T a, T b) {
  const T rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(T{0}, b);
  return (rest < 0) == (b < 0) ? rest : rest + b;
}

template <class T>
ElementLoop float_loop(Opcode function) {
  switch (function) {
    case Opcode::kMod: return loop_of([](T a, T b) { return floored_remainder(a, b); });
    case Opcode::kFmod: return loop_of([](T a, T b) { return std::fmod(a, b); });
    case Opcode::kPow: return loop_of([](T a, T b) { return b == 2 ? a * a : std::pow(a, b); });
    case Opcode::kPRelu: return loop_of([](T a, T b) { return a < 0 ? a * b : a; });
    default: return nullptr;
  }
}

template <class T>
bool is_negative(T value) {
  return std::cmp_less(value, 0);
}

/// Whether the machine's division might trap on a quotient that does not fit. Throws for zero.
template <class T>
bool is_minus_one(T divisor) {
  require(divisor != 0, "an integer is divided by zero");
  return std::cmp_equal(divisor, -1);
}

template <class T>
T truncated_remainder(T a, T b) {
  return is_minus_one(b) ? 0 : a % b;
}

/// Wraps on overflow. A negative exponent gives the reciprocal, truncated.
template <class T>
T integer_power(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && !std::cmp_equal(base, -1)) return 0;
  uint64_t result = 1;
  auto factor = static_cast<uint64_t>(base);
  for (auto bits = static_cast<uint64_t>(exponent); bits != 0; bits >>= 1, factor *= factor) {
    if ((bits & 1) != 0) result *= factor;
  }
  return static_cast<T>(result);
}

template <class T>
ElementLoop integer_loop(Opcode function) {
  // Unsigned arithmetic wraps, and has the same bits as signed.
  using U = std::make_unsigned_t<T>;
  switch (function) {
    case Opcode::kDiv:
      return loop_of(
          [](T a, T b) -> T { return is_minus_one(b) ? static_cast<T>(-static_cast<U>(a)) : a / b; });
    case Opcode::kFmod: return loop_of([](T a, T b) { return truncated_remainder(a, b); });
    case Opcode::kMod:
      return loop_of([](T a, T b) {
        const T rest = truncated_remainder(a, b);
        return rest != 0 && is_negative(rest) != is_negative(b) ? rest + b : rest;
      });
    case Opcode::kPow: return loop_of([](T a, T b) { return integer_power(a, b); });
    case Opcode::kPRelu:
      return loop_of([](T a, T b) { return static_cast<U>(a) * static_cast<U>(is_negative(a) ? b : 1); });
    default: return nullptr;
  }
}

void compare_strings(const Elements& job) {
  const auto* a = static_cast<const std::string*>(job.operands[0].data);
  const auto* b = static_cast<const std::string*>(job.operands[1].data);
  for (int64_t i = 0; i < job.count; ++i) static_cast<bool*>(job.results)[i] = a[i] == b[i];
}

ElementLoop find_loop(Opcode function, DType dtype) {
  if (const ElementLoop loop = simple_loop(function, dtype)) return loop;
  switch (dtype) {
    case DType::kFloat32: return float_loop<float>(function);
    case DType::kFloat64: return float_loop<double>(function);
    case DType::kInt32: return integer_loop<int32_t>(function);
    case DType::kInt64: return integer_loop<int64_t>(function);
    case DType::kUInt64: return integer_loop<uint64_t>(function);
    case DType::kString:
      if (function != Opcode::kEqual) return nullptr;
      return compare_strings;
    default: return nullptr;
  }
}

/// A type that has loops, and in which the result is the same as in the inputs' own types.
DType working_type(Opcode function, const Tensor& a, const Tensor& b) {
  if (a.dtype() == b.dtype()) {
    if (!is_integer(a.dtype()) || find_loop(function, a.dtype())) return a.dtype();
    return bit_width(a.dtype()) < 32 ? DType::kInt32 : DType::kInt64;
  }
  if (is_integer(a.dtype()) && is_integer(b.dtype()))
    return b.dtype() == DType::kUInt64 ? DType::kUInt64 : DType::kInt64;
  const bool fits_base =
      is_float(a.dtype()) && b.size() == 1 && to_double(converted(b, a.dtype())) == to_double(b);
  return fits_base ? a.dtype() : DType::kFloat64;
}

int64_t cost_of(Opcode function) {
  if (function == Opcode::kPow) return 32;
  return function == Opcode::kDiv || function == Opcode::kMod || function == Opcode::kFmod ? 8 : 1;
}

}  // namespace

bool BinaryOp::gives_bool() const {
  switch (function) {
    case Opcode::kAnd:
    case Opcode::kOr:
    case Opcode::kXor:
    case Opcode::kEqual:
    case Opcode::kGreater:
    case Opcode::kGreaterOrEqual:
    case Opcode::kLess:
    case Opcode::kLessOrEqual: return true;
    default: return false;
  }
}

void BinaryOp::infer(ShapeContext& context) const {
  const DType a = context.dtype(0);
  const DType b = context.dtype(1);
  require(function == Opcode::kPow || a == b || a == DType::kUndefined || b == DType::kUndefined,
          "both inputs must have one type, but they are {} and {}", a, b);
  if (gives_bool()) context.set_dtype(0, DType::kBool);
  set_broadcast_shape(context);
  follow_elements(context,
                  [&](std::span<const Dim> x) { return apply_symbolically(function, a, x[0], x[1]); });
}

void BinaryOp::compute(KernelContext& context) const {
  const Tensor& a = context.input(0);
  const Tensor& b = context.input(1);
  Tensor& output = context.output();
  const DType dtype = working_type(function, a, b);
  const ElementLoop loop = find_loop(function, dtype);
  if (!loop) fail(ErrorCode::kNotImplemented, "the element type {} is not supported here", a.dtype());
  if (a.dtype() == dtype && b.dtype() == dtype)
    return run_broadcast(loop, {&a, &b}, output, context.pool(), cost_of(function));
  const Tensor wide_a = converted(a, dtype);
  const Tensor wide_b = converted(b, dtype);
  const bool is_direct = gives_bool() || output.dtype() == dtype;
  Tensor result = is_direct ? output : Tensor(dtype, output.shape());
  run_broadcast(loop, {&wide_a, &wide_b}, result, context.pool(), cost_of(function));
  if (!is_direct) convert_into(result, output);
}

}  // namespace sardonyx
