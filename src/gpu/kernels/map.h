#pragma once

#include "gpu/kernels/activation.h"

namespace sardonyx::gpu {

SARDONYX_DEVICE float softplus(float x) { return greater_of(x, 0.0F) + log1pf(expf(-fabsf(x))); }

/// Returns use(the arithmetic) of a function that needs floats, or false for one without a case.
template <class Use>
SARDONYX_DEVICE bool with_real_formula(const ElementFunction& function, const Use& use) {
  switch (function.opcode) {
    case Opcode::kDiv: return use([](float x, float y) { return x / y; });
    case Opcode::kPow: return use([](float x, float y) { return y == 2 ? x * x : powf(x, y); });
    case Opcode::kPRelu: return use([](float x, float y) { return x < 0 ? x * y : x; });
    case Opcode::kCeil: return use([](float x) { return ceilf(x); });
    case Opcode::kCos: return use([](float x) { return cosf(x); });
    case Opcode::kErf: return use([](float x) { return erff(x); });
    case Opcode::kExp: return use([](float x) { return expf(x); });
    case Opcode::kFloor: return use([](float x) { return floorf(x); });
    case Opcode::kIsNaN: return use([](float x) { return is_nan(x); });
    case Opcode::kLog: return use([](float x) { return logf(x); });
    case Opcode::kMish: return use([](float x) { return x * tanhf(softplus(x)); });
    case Opcode::kReciprocal: return use([](float x) { return 1 / x; });
    case Opcode::kRound: return use([](float x) { return rintf(x); });
    case Opcode::kSin: return use([](float x) { return sinf(x); });
    case Opcode::kSoftplus: return use([](float x) { return softplus(x); });
    case Opcode::kSqrt: return use([](float x) { return sqrtf(x); });
    default: return with_activation(function, use);
  }
}

/// The same for any function of T, which is float or int64_t. The host calls this too, and declines a
/// function for which it returns false.
template <class T, class Use>
SARDONYX_DEVICE bool with_formula(const MapJob::Instruction& instruction, const Use& use) {
  // Unsigned integers wrap, and have the same bits as signed ones.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (instruction.function.opcode) {
    case Opcode::kWhere: return use([](T condition, T x, T y) { return condition != 0 ? x : y; });
    case Opcode::kClip: {
      const bool has_lowest = instruction.sources[1].kind != MapJob::Source::Kind::kNone;
      const bool has_highest = instruction.sources[2].kind != MapJob::Source::Kind::kNone;
      return use([=](T x, T lowest, T highest) {
        if (has_lowest && x < lowest) x = lowest;
        if (has_highest && x > highest) x = highest;
        return x;
      });
    }
    case Opcode::kAdd: return use([](Wrapping x, Wrapping y) { return x + y; });
    case Opcode::kSub: return use([](Wrapping x, Wrapping y) { return x - y; });
    case Opcode::kMul: return use([](Wrapping x, Wrapping y) { return x * y; });
    case Opcode::kMax: return use([](T x, T y) { return greater_of(x, y); });
    case Opcode::kMin: return use([](T x, T y) { return lesser_of(x, y); });
    case Opcode::kAnd: return use([](T x, T y) { return x != 0 && y != 0; });
    case Opcode::kOr: return use([](T x, T y) { return x != 0 || y != 0; });
    case Opcode::kXor: return use([](T x, T y) { return (x != 0) != (y != 0); });
    case Opcode::kEqual: return use([](T x, T y) { return x == y; });
    case Opcode::kGreater: return use([](T x, T y) { return x > y; });
    case Opcode::kGreaterOrEqual: return use([](T x, T y) { return x >= y; });
    case Opcode::kLess: return use([](T x, T y) { return x < y; });
    case Opcode::kLessOrEqual: return use([](T x, T y) { return x <= y; });
    case Opcode::kCopy: return use([](T x) { return x; });
    case Opcode::kAbs:
      return use([](T x) { return x <= 0 ? 0 - static_cast<Wrapping>(x) : static_cast<Wrapping>(x); });
    case Opcode::kNeg: return use([](Wrapping x) { return -x; });
    case Opcode::kNot: return use([](T x) { return x == 0; });
    case Opcode::kRelu: return use([](T x) { return x < 0 ? 0 : x; });
    default:
      if constexpr (std::is_floating_point_v<T>) {
        return with_real_formula(instruction.function, use);
      } else {
        return false;
      }
  }
}

/// Calls the arithmetic with as many of the operands as it takes.
template <class T, class Arithmetic>
SARDONYX_DEVICE T call_formula(const Arithmetic& arithmetic, T a, T b, T c) {
  if constexpr (std::is_invocable_v<Arithmetic, T>) {
    return static_cast<T>(arithmetic(a));
  } else if constexpr (std::is_invocable_v<Arithmetic, T, T>) {
    return static_cast<T>(arithmetic(a, b));
  } else {
    return static_cast<T>(arithmetic(a, b, c));
  }
}

/// a = function(a, b, c)
template <class T>
SARDONYX_DEVICE void apply(const MapJob::Instruction& instruction, Pack<T>& a, const Pack<T>& b,
                           const Pack<T>& c) {
  with_formula<T>(instruction, [&](const auto& arithmetic) {
    SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) a.items[i] =
        call_formula(arithmetic, a.items[i], b.items[i], c.items[i]);
    return true;
  });
}

template <class T>
SARDONYX_DEVICE void interpret(const MapJob& job, int64_t pack) {
  using Kind = MapJob::Source::Kind;
  const int last = job.axes.rank - 1;
  int64_t row = pack;
  const Span within = span_of(0, take_digit(row, job.packs_of_row), job.axes.lengths[last].value, false);
  const auto locate = [&](const MapJob::Operand& operand) -> Span {
    const int64_t stride = operand.strides.along[last];
    return {offset_at(row, job.axes, last, operand.strides) + within.offset * stride, stride, within.count,
            operand.is_packed && within.count == kPack};
  };

  // An array that is indexed at run time lies in local memory, so a plain chain stays clear of it.
  Pack<T> kept[MapJob::kMostInstructions];
  Pack<T> previous{};
  for (int index = 0; index < job.instruction_count; ++index) {
    const MapJob::Instruction& instruction = job.instructions[index];
    const auto read = [&](const MapJob::Source& source) -> Pack<T> {
      if (source.kind == Kind::kOperand)
        return load_pack<T>(job.operands[source.index].memory, locate(job.operands[source.index]));
      if (source.kind == Kind::kResult && source.index != index - 1) return kept[source.index];
      return previous;
    };
    Pack<T> result = read(instruction.sources[0]);
    apply(instruction, result, read(instruction.sources[1]), read(instruction.sources[2]));
    previous = result;
    if (instruction.is_kept) kept[index] = result;
    if (instruction.target.kind == Kind::kOperand) {
      const MapJob::Operand& target = job.operands[instruction.target.index];
      store_pack(target.memory, locate(target), result);
    }
  }
}

/// The two are separate kernels, since the integers' registers would halve the threads that floats can have.
template <class T>
SARDONYX_DEVICE void run_map(const MapJob& job) {
  if (global_index() < job.packs) interpret<T>(job, global_index());
}

}  // namespace sardonyx::gpu
