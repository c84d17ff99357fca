#pragma once

#include "gpu/kernels/activation.h"

namespace sardonyx::gpu {

SARDONYX_DEVICE float softplus(float x) { return greater_of(x, 0.0F) + log1pf(expf(-fabsf(x))); }

template <class T, class Formula>
SARDONYX_DEVICE void apply_each(Pack<T>& a, const Pack<T>& b, const Formula& formula) {
  SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) a.items[i] =
      static_cast<T>(formula(a.items[i], b.items[i]));
}

SARDONYX_DEVICE void apply_real(const MapJob::Instruction& instruction, Pack<float>& a,
                                const Pack<float>& b) {
  const auto each = [&](const auto& formula) { apply_each(a, formula); };
  switch (instruction.opcode) {
    case Opcode::kDiv: return apply_each(a, b, [](float x, float y) { return x / y; });
    case Opcode::kPow: return apply_each(a, b, [](float x, float y) { return y == 2 ? x * x : powf(x, y); });
    case Opcode::kPRelu: return apply_each(a, b, [](float x, float y) { return x < 0 ? x * y : x; });
    case Opcode::kCeil: return each([](float x) { return ceilf(x); });
    case Opcode::kCos: return each([](float x) { return cosf(x); });
    case Opcode::kErf: return each([](float x) { return erff(x); });
    case Opcode::kExp: return each([](float x) { return expf(x); });
    case Opcode::kFloor: return each([](float x) { return floorf(x); });
    case Opcode::kIsNaN: return each([](float x) { return is_nan(x); });
    case Opcode::kLog: return each([](float x) { return logf(x); });
    case Opcode::kMish: return each([](float x) { return x * tanhf(softplus(x)); });
    case Opcode::kReciprocal: return each([](float x) { return 1 / x; });
    case Opcode::kRound: return each([](float x) { return rintf(x); });
    case Opcode::kSin: return each([](float x) { return sinf(x); });
    case Opcode::kSoftplus: return each([](float x) { return softplus(x); });
    case Opcode::kSqrt: return each([](float x) { return sqrtf(x); });
    default: return activate({instruction.opcode, instruction.alpha, instruction.beta}, a);
  }
}

/// a = opcode(a, b, c)
template <class T>
SARDONYX_DEVICE void apply(const MapJob::Instruction& instruction, Pack<T>& a, const Pack<T>& b,
                           const Pack<T>& c) {
  // Unsigned integers wrap, and have the same bits as signed ones.
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (instruction.opcode) {
    case Opcode::kWhere:
      SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) a.items[i] =
          a.items[i] != 0 ? b.items[i] : c.items[i];
      return;
    case Opcode::kClip: {
      const bool has_lowest = instruction.sources[1].kind != MapJob::Source::Kind::kNone;
      const bool has_highest = instruction.sources[2].kind != MapJob::Source::Kind::kNone;
      SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) {
        if (has_lowest && a.items[i] < b.items[i]) a.items[i] = b.items[i];
        if (has_highest && a.items[i] > c.items[i]) a.items[i] = c.items[i];
      }
      return;
    }
    case Opcode::kAdd: return apply_each(a, b, [](Wrapping x, Wrapping y) { return x + y; });
    case Opcode::kSub: return apply_each(a, b, [](Wrapping x, Wrapping y) { return x - y; });
    case Opcode::kMul: return apply_each(a, b, [](Wrapping x, Wrapping y) { return x * y; });
    case Opcode::kMax: return apply_each(a, b, [](T x, T y) { return greater_of(x, y); });
    case Opcode::kMin: return apply_each(a, b, [](T x, T y) { return lesser_of(x, y); });
    case Opcode::kAnd: return apply_each(a, b, [](T x, T y) { return x != 0 && y != 0; });
    case Opcode::kOr: return apply_each(a, b, [](T x, T y) { return x != 0 || y != 0; });
    case Opcode::kXor: return apply_each(a, b, [](T x, T y) { return (x != 0) != (y != 0); });
    case Opcode::kEqual: return apply_each(a, b, [](T x, T y) { return x == y; });
    case Opcode::kGreater: return apply_each(a, b, [](T x, T y) { return x > y; });
    case Opcode::kGreaterOrEqual: return apply_each(a, b, [](T x, T y) { return x >= y; });
    case Opcode::kLess: return apply_each(a, b, [](T x, T y) { return x < y; });
    case Opcode::kLessOrEqual: return apply_each(a, b, [](T x, T y) { return x <= y; });
    case Opcode::kCopy: return;
    case Opcode::kAbs:
      return apply_each(
          a, b, [](T x, T) { return x <= 0 ? 0 - static_cast<Wrapping>(x) : static_cast<Wrapping>(x); });
    case Opcode::kNeg: return apply_each(a, b, [](Wrapping x, T) { return -x; });
    case Opcode::kNot: return apply_each(a, b, [](T x, T) { return x == 0; });
    case Opcode::kRelu: return apply_each(a, b, [](T x, T) { return x < 0 ? 0 : x; });
    default:
      if constexpr (std::is_floating_point_v<T>) apply_real(instruction, a, b);
  }
}

template <class T>
SARDONYX_DEVICE void interpret(const MapJob& job, int64_t pack) {
  using Kind = MapJob::Source::Kind;
  const int last = job.axes.rank - 1;
  const int64_t packs_of_row = (job.axes.lengths[last] + kPack - 1) / kPack;
  const int64_t row = last == 0 ? 0 : pack / packs_of_row;
  const Span within = span_of(0, pack - row * packs_of_row, job.axes.lengths[last], false);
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
