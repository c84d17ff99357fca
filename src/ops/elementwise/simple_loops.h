#pragma once

// The functions that take a few instructions and no branch, so that compilers vectorise them. The portable
// kernels compile these loops once, and the CPU provider again for its wider vectors.

#include <type_traits>

#include "ops/elementwise/element_loop.h"
#include "ops/elementwise/opcode.h"
#include "sardonyx/dtype.h"

namespace sardonyx {

template <class Target>
class SimpleLoops {
 public:
  /// Null if there is none. For kWhere, `dtype` is that of the choices.
  static ElementLoop find(Opcode function, DType dtype) {
    switch (dtype) {
      case DType::kFloat32: return of_floats<float, uint32_t>(function);
      case DType::kFloat64: return of_floats<double, uint64_t>(function);
      case DType::kInt8: return of_integers<int8_t>(function);
      case DType::kUInt8: return of_integers<uint8_t>(function);
      case DType::kInt32: return of_integers<int32_t>(function);
      case DType::kUInt32: return of_integers<uint32_t>(function);
      case DType::kInt64: return of_integers<int64_t>(function);
      case DType::kUInt64: return of_integers<uint64_t>(function);
      case DType::kInt16: return of_integers<int16_t>(function);
      case DType::kUInt16: return of_integers<uint16_t>(function);
      case DType::kBool: return of_bools(function);
      case DType::kFloat16:
      case DType::kBFloat16: return function == Opcode::kWhere ? of_bits<uint16_t>(function) : nullptr;
      default: return nullptr;
    }
  }

 private:
  template <class Formula>
  static ElementLoop loop(Formula formula) {
    return loop_of<Target>(formula);
  }

  template <class Formula>
  static ElementLoop with_operands_swapped(Formula /*formula*/) {
    return [](const Elements& job) {
      Elements swapped = job;
      std::swap(swapped.operands[0], swapped.operands[1]);
      Target::template loop<Formula>(swapped);
    };
  }

  /// Those whose results have the same bits with or without a sign. Unsigned arithmetic wraps.
  template <class U>
  static ElementLoop of_bits(Opcode function) {
    // Narrower types would be promoted to int, which must not overflow.
    using Promoted = std::common_type_t<U, unsigned>;
    switch (function) {
      case Opcode::kAdd: return loop([](U a, U b) -> U { return a + b; });
      case Opcode::kSub: return loop([](U a, U b) -> U { return a - b; });
      case Opcode::kMul: return loop([](U a, U b) -> U { return Promoted{a} * b; });
      case Opcode::kNeg: return loop([](U x) -> U { return -x; });
      case Opcode::kBitwiseAnd: return loop([](U a, U b) -> U { return a & b; });
      case Opcode::kBitwiseOr: return loop([](U a, U b) -> U { return a | b; });
      case Opcode::kBitwiseXor: return loop([](U a, U b) -> U { return a ^ b; });
      case Opcode::kBitwiseNot: return loop([](U x) -> U { return ~x; });
      case Opcode::kShiftLeft:
        return loop([](U a, U b) -> U { return b < 8 * sizeof(U) ? Promoted{a} << b : 0; });
      case Opcode::kEqual: return loop([](U a, U b) { return a == b; });
      case Opcode::kWhere:
        return loop([](uint8_t condition, U x, U y) -> U {
          const U mask = -U{condition != 0};
          return (x & mask) | (y & ~mask);
        });
      default: return nullptr;
    }
  }

  template <class T>
  static ElementLoop of_ordered(Opcode function) {
    const auto greater = [](T a, T b) { return a > b; };
    const auto at_least = [](T a, T b) { return a >= b; };
    switch (function) {
      case Opcode::kGreater: return loop(greater);
      case Opcode::kGreaterOrEqual: return loop(at_least);
      case Opcode::kLess: return with_operands_swapped(greater);
      case Opcode::kLessOrEqual: return with_operands_swapped(at_least);
      // NOLINTNEXTLINE(misc-redundant-expression)
      case Opcode::kMax: return loop([](T a, T b) { return ((a > b) | (a != a)) ? a : b; });
      // NOLINTNEXTLINE(misc-redundant-expression)
      case Opcode::kMin: return loop([](T a, T b) { return ((a < b) | (a != a)) ? a : b; });
      case Opcode::kClip:
        return loop([](T x, T low, T high) {
          const T raised = x < low ? low : x;
          return high < raised ? high : raised;
        });
      default: return nullptr;
    }
  }

  template <class T>
  static ElementLoop of_integers(Opcode function) {
    using U = std::make_unsigned_t<T>;
    static constexpr U kBits = 8 * sizeof(T);
    if (const ElementLoop found = of_bits<U>(function)) return found;
    if constexpr (std::is_signed_v<T>) {
      switch (function) {
        case Opcode::kAbs:
          return loop([](T x) -> U { return x < 0 ? -static_cast<U>(x) : static_cast<U>(x); });
        case Opcode::kRelu: return loop([](T x) -> T { return x < 0 ? 0 : x; });
        case Opcode::kSign: return loop([](T x) -> T { return (x > 0) - (x < 0); });
        case Opcode::kShiftRight: return loop([](T a, U b) -> T { return a >> (b < kBits ? b : kBits - 1); });
        default: break;
      }
    } else {
      switch (function) {
        case Opcode::kAbs:
        case Opcode::kRelu: return loop([](T x) { return x; });
        case Opcode::kSign: return loop([](T x) -> T { return x != 0; });
        case Opcode::kShiftRight: return loop([](T a, T b) -> T { return b < kBits ? a >> b : 0; });
        default: break;
      }
    }
    return of_ordered<T>(function);
  }

  template <class T, class Bits>
  static ElementLoop of_floats(Opcode function) {
    switch (function) {
      case Opcode::kAdd: return loop([](T a, T b) { return a + b; });
      case Opcode::kSub: return loop([](T a, T b) { return a - b; });
      case Opcode::kMul: return loop([](T a, T b) { return a * b; });
      case Opcode::kDiv: return loop([](T a, T b) { return a / b; });
      case Opcode::kEqual: return loop([](T a, T b) { return a == b; });
      // NOLINTNEXTLINE(misc-redundant-expression)
      case Opcode::kIsNaN: return loop([](T x) { return x != x; });
      case Opcode::kWhere: return of_bits<Bits>(function);
      default: return of_ordered<T>(function);
    }
  }

  [[gnu::always_inline]] static uint8_t truth(uint8_t byte) { return byte < 1 ? byte : 1; }

  /// A bool is read as a byte, since compilers do not vectorise loads of bool. The logical functions, and a
  /// condition, take any byte but zero for true.
  static ElementLoop of_bools(Opcode function) {
    switch (function) {
      case Opcode::kAnd: return loop([](uint8_t a, uint8_t b) -> uint8_t { return truth(a) & truth(b); });
      case Opcode::kOr: return loop([](uint8_t a, uint8_t b) { return truth(a | b); });
      case Opcode::kXor: return loop([](uint8_t a, uint8_t b) -> uint8_t { return truth(a) ^ truth(b); });
      case Opcode::kEqual:
      case Opcode::kWhere: return of_bits<uint8_t>(function);
      case Opcode::kNot: return loop([](uint8_t x) { return x == 0; });
      default: return nullptr;
    }
  }
};

}  // namespace sardonyx
