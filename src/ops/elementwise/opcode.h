#pragma once

// The kernels of every backend include this, so it must need nothing else of the engine.

#include <cstdint>

namespace sardonyx {

/// An elementwise function. The order means nothing.
enum class Opcode : uint8_t {
#define SARDONYX_UNARY(name, ...) k##name,
#include "ops/elementwise/unary_functions.inc"
#undef SARDONYX_UNARY

  // Other functions of one operand.
  kBitwiseNot,
  kClamp,  ///< Between alpha and beta.
  kCopy,
  kCube,
  kIsNaN,
  kNot,
  kSquare,

  // Functions of two operands.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMod,   ///< The result has the sign of the divisor.
  kFmod,  ///< The result has the sign of the dividend.
  kPow,
  kMax,  ///< NaN if either is, as for kMin.
  kMin,
  kPRelu,
  kBitwiseAnd,
  kBitwiseOr,
  kBitwiseXor,
  kShiftLeft,
  kShiftRight,
  kAnd,
  kOr,
  kXor,
  kEqual,
  kGreater,
  kGreaterOrEqual,
  kLess,
  kLessOrEqual,

  // Functions of three operands.
  kClip,  ///< Between its second and third operands.
  kWhere,
};

constexpr int operand_count(Opcode opcode) {
  switch (opcode) {
#define SARDONYX_UNARY(name, ...) case Opcode::k##name:
#include "ops/elementwise/unary_functions.inc"
#undef SARDONYX_UNARY
    case Opcode::kBitwiseNot:
    case Opcode::kClamp:
    case Opcode::kCopy:
    case Opcode::kCube:
    case Opcode::kIsNaN:
    case Opcode::kNot:
    case Opcode::kSquare: return 1;
    case Opcode::kClip:
    case Opcode::kWhere: return 3;
    default: return 2;
  }
}

/// A function with its parameters.
struct ElementFunction {
  Opcode opcode = Opcode::kCopy;
  float alpha = 1;
  float beta = 0;
};

}  // namespace sardonyx
