// Elementwise loops in plain C++, which the compiler vectorises for this instruction set.

#include <hwy/highway.h>

#include <bit>
#include <cmath>
#include <limits>

#include "cpu/kernels/numbers/parts.h"
#include "ops/elementwise/simple_loops.h"

namespace sardonyx::cpu::SARDONYX_ISA {

#ifdef SARDONYX_BASELINE
// The portable kernels have the same vectors.
CheckedLoop find_element_loop(Opcode /*function*/, DType /*dtype*/) { return {}; }
CheckedLoop find_conversion(DType /*from*/, DType /*to*/) { return {}; }
#else
namespace {

struct Target {
  template <class Formula>
  HWY_ATTR static void loop(const Elements& job) {
    ElementMap<Formula>::run(job);
  }
};

template <class Faults, class... T>
[[gnu::always_inline]] inline bool has_no_faults(int64_t count, BlockCursor<T>... in) {
  decltype(Faults{}(T{}...)) faults = 0;
  for (; count >= Elements::kBlock; count -= Elements::kBlock) {
    for (int i = 0; i < Elements::kBlock; ++i) faults |= Faults{}(in.block[i]...);
    ((in.block += in.step), ...);
  }
  for (int64_t i = 0; i < count; ++i) faults |= Faults{}(in.block[i]...);
  return faults == 0;
}

/// `Faults` gives an integer that is zero for operands that a loop accepts.
template <class T, class Faults>
HWY_ATTR bool accepts_each(const Elements& job) {
  const BlockCursor<T> a(job.operands[0]);
  if constexpr (std::is_invocable_v<Faults, T>) {
    return has_no_faults<Faults>(job.count, a);
  } else {
    return has_no_faults<Faults>(job.count, a, BlockCursor<T>(job.operands[1]));
  }
}

template <class T>
using BitsOf = hwy::MakeSigned<T>;

/// Compares bits, since compilers will not make a selection among floats free of branches.
template <class T>
bool is_smaller(T a, T b) {
  return std::bit_cast<BitsOf<T> >(std::fabs(a)) < std::bit_cast<BitsOf<T> >(std::fabs(b));
}

template <class T>
T chosen(bool condition, T if_true, T if_false) {
  const BitsOf<T> mask = -BitsOf<T>{condition};
  return std::bit_cast<T>((std::bit_cast<BitsOf<T> >(if_true) & mask) |
                          (std::bit_cast<BitsOf<T> >(if_false) & ~mask));
}

/// Not every instruction set converts between int64s and floats, but all do for int32s.
template <class T>
struct BeyondInt32 {
  auto operator()(T x) const {
    if constexpr (std::is_floating_point_v<T>) {
      return BitsOf<T>{!is_smaller(x, T{0x1p31})};
    } else {
      return (static_cast<uint64_t>(x) + 0x80000000U) >> 32;
    }
  }
};

/// `To` is unsigned if it is an integer, since both signs wrap to the same bits.
template <class From, class To>
CheckedLoop conversion() {
  constexpr bool kChangesKind = std::is_floating_point_v<From> != std::is_floating_point_v<To>;
  using Integer = std::conditional_t<std::is_floating_point_v<From>, To, From>;
  if constexpr (std::is_same_v<From, To>) {
    return {};
  } else if constexpr (kChangesKind && sizeof(Integer) == 8) {
    return {.run = loop_of<Target>([](From x) { return static_cast<To>(static_cast<int32_t>(x)); }),
            .accepts = accepts_each<From, BeyondInt32<From> >};
  } else if constexpr (kChangesKind && std::is_floating_point_v<From> && !std::is_same_v<To, bool>) {
    // What does not fit becomes the least int32, as in the portable kernel.
    return {loop_of<Target>([](From x) {
      return static_cast<To>(static_cast<int32_t>(chosen(is_smaller(x, From{0x1p31}), x, From{-0x1p31})));
    })};
  } else {
    return {loop_of<Target>([](From x) { return static_cast<To>(x); })};
  }
}

template <class From>
CheckedLoop conversion_to(DType to) {
  switch (to) {
    case DType::kFloat32: return conversion<From, float>();
    case DType::kFloat64: return conversion<From, double>();
    case DType::kInt8:
    case DType::kUInt8: return conversion<From, uint8_t>();
    case DType::kInt16:
    case DType::kUInt16: return conversion<From, uint16_t>();
    case DType::kInt32: return conversion<From, uint32_t>();
    case DType::kInt64: return conversion<From, uint64_t>();
    case DType::kBool: return conversion<From, bool>();
    default: return {};
  }
}

template <class T>
struct HardToDivide {
  using U = std::make_unsigned_t<T>;
  U operator()(T a, T b) const {
    // The least int32 over -1 is no int32.
    const U faults =
        static_cast<U>(b == 0) | static_cast<U>(a == int64_t{std::numeric_limits<int32_t>::min()});
    if constexpr (sizeof(T) == 8 || std::is_same_v<T, uint32_t>)
      return faults | BeyondInt32<T>{}(a) | BeyondInt32<T>{}(b);
    return faults;
  }
};

/// No vector divides integers. But the quotient of two int32s as doubles has the right whole part.
template <class T>
CheckedLoop integer_division(Opcode function) {
  struct Parts {
    static int32_t quotient(int32_t a, int32_t b) {
      using Real = std::conditional_t<sizeof(T) <= 2, float, double>;
      return static_cast<int32_t>(static_cast<Real>(a) / static_cast<Real>(b));
    }
    static int32_t rest(int32_t a, int32_t b) { return a - quotient(a, b) * b; }
    static int32_t floored_rest(int32_t a, int32_t b) {
      const int32_t truncated = rest(a, b);
      return truncated + (((truncated != 0) & ((truncated ^ b) < 0)) ? b : 0);
    }
  };
  const auto checked = [](auto formula) {
    return CheckedLoop{.run = loop_of<Target>(formula), .accepts = accepts_each<T, HardToDivide<T> >};
  };
  switch (function) {
    case Opcode::kDiv: return checked([](T a, T b) -> T { return Parts::quotient(a, b); });
    case Opcode::kFmod: return checked([](T a, T b) -> T { return Parts::rest(a, b); });
    case Opcode::kMod: return checked([](T a, T b) -> T { return Parts::floored_rest(a, b); });
    default: return {};
  }
}

/// The square of an integer, where neither the integer nor a double would lose any of it.
template <class T>
CheckedLoop exact_square() {
  using U = std::make_unsigned_t<T>;
  struct TooLarge {
    U operator()(T x) const {
      constexpr int kBits = sizeof(T) == 4 ? 15 : 26;
      return (static_cast<U>(x) + (U{1} << kBits)) >> (kBits + 1);
    }
  };
  return {.run = loop_of<Target>([](U x) -> U { return x * x; }), .accepts = accepts_each<T, TooLarge>};
}

/// A remainder is easy if the divisor is finite, and the quotient an int32 that division gets right within 1.
template <class T>
struct HardRemainder {
  BitsOf<T> operator()(T a, T b) const {
    constexpr T kGreatestQuotient = std::is_same_v<T, float> ? 0x1p22 : 0x1p30;
    return BitsOf<T>{!is_smaller(a, b * kGreatestQuotient)} |
           BitsOf<T>{!is_smaller(b, std::numeric_limits<T>::infinity())};
  }
};

/// Exact, since every result along the way is a multiple of the divisor's last place and smaller than it.
template <class T>
[[gnu::always_inline]] inline T truncated_remainder(T a, T b) {
  const T dividend = std::fabs(a);
  const T divisor = std::fabs(b);
  const auto quotient = static_cast<T>(static_cast<int32_t>(dividend / divisor));
  const T rest = std::fma(-quotient, divisor, dividend);
  return std::copysign(rest + chosen(rest < 0, divisor, T{0}), a);
}

template <class T>
CheckedLoop float_remainder(Opcode function) {
  if (function != Opcode::kMod && function != Opcode::kFmod) return {};
  const auto floored = [](T a, T b) {
    const T rest = truncated_remainder(a, b);
    const bool has_other_sign =
        (rest != 0) & ((std::bit_cast<BitsOf<T> >(rest) ^ std::bit_cast<BitsOf<T> >(b)) < 0);
    return std::copysign(rest + chosen(has_other_sign, b, T{0}), b);
  };
  const auto truncated = [](T a, T b) { return truncated_remainder(a, b); };
  return {.run = function == Opcode::kMod ? loop_of<Target>(floored) : loop_of<Target>(truncated),
          .accepts = accepts_each<T, HardRemainder<T> >};
}

}  // namespace

CheckedLoop find_element_loop(Opcode function, DType dtype) {
  if (const ElementLoop loop = SimpleLoops<Target>::find(function, dtype)) return {loop};
  if (function == Opcode::kSquare && dtype == DType::kInt32) return exact_square<int32_t>();
  if (function == Opcode::kSquare && dtype == DType::kInt64) return exact_square<int64_t>();
  switch (dtype) {
    case DType::kInt8: return integer_division<int8_t>(function);
    case DType::kUInt8: return integer_division<uint8_t>(function);
    case DType::kInt16: return integer_division<int16_t>(function);
    case DType::kUInt32: return integer_division<uint32_t>(function);
    case DType::kInt32: return integer_division<int32_t>(function);
    case DType::kInt64: return integer_division<int64_t>(function);
    case DType::kFloat32: return float_remainder<float>(function);
    case DType::kFloat64: return float_remainder<double>(function);
    default: return {};
  }
}

CheckedLoop find_conversion(DType from, DType to) {
  switch (from) {
    case DType::kFloat32: return conversion_to<float>(to);
    case DType::kFloat64: return conversion_to<double>(to);
    case DType::kInt8: return conversion_to<int8_t>(to);
    case DType::kBool:
    case DType::kUInt8: return conversion_to<uint8_t>(to);
    case DType::kInt16: return conversion_to<int16_t>(to);
    case DType::kInt32: return conversion_to<int32_t>(to);
    case DType::kInt64: return conversion_to<int64_t>(to);
    default: return {};
  }
}
#endif

}  // namespace sardonyx::cpu::SARDONYX_ISA
