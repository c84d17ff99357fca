#include "gpu/straight_chain.h"

#include "gpu/arithmetic.h"
#include "gpu/gpu_lowering.h"

namespace sardonyx::gpu {
namespace {

using Source = MapJob::Source;
using OperandKind = StraightJob::Operand::Kind;

Shape lengths_of(const Axes& axes) {
  Shape lengths;
  for (const Divisor& length : std::span(axes.lengths, axes.rank)) lengths.push_back(length.value);
  return lengths;
}

/// Nothing unless it is an operand that the kernel can read, of that type.
std::optional<StraightJob::Operand> operand_at(const MapJob& map, Source source, Type type) {
  if (source.kind != Source::Kind::kOperand || map.operands[source.index].memory.type != type)
    return std::nullopt;
  const int64_t* given = map.operands[source.index].strides.along;
  Shape lengths = lengths_of(map.axes);
  Ints strides(given, given + map.axes.rank);
  merge_axes(lengths, {&strides, 1});
  const bool repeats = strides.back() == 0;
  if (repeats ? lengths.back() < kPack : lengths.back() % kPack != 0) return std::nullopt;
  const OperandKind kind = repeats               ? OperandKind::kRepeated
                           : lengths.size() == 1 ? OperandKind::kDense
                                                 : OperandKind::kRows;
  return StraightJob::Operand{.kind = kind, .axes = to_axes(lengths), .strides = to_strides(strides)};
}

}  // namespace

std::optional<StraightChain> straightened(const MapJob& map) {
  const int steps = map.instruction_count;
  const int out = map.instructions[steps - 1].target.index;
  const Memory memory = map.operands[out].memory;
  const int64_t count = element_count(lengths_of(map.axes));
  const bool is_real =
      memory.type == Type::kFloat32 || memory.type == Type::kFloat16 || memory.type == Type::kBFloat16;
  if (!is_real || count % kPack != 0 || steps > StraightJob::kMostSteps) return std::nullopt;

  StraightChain chain{.job = {.in = memory, .out = memory, .packs = count / kPack, .step_count = steps},
                      .roles = {.out = out}};
  for (int index = 0; index < steps; ++index) {
    const MapJob::Instruction& step = map.instructions[index];
    const auto is_carried = [&](Source source) {
      if (index > 0) return source.kind == Source::Kind::kResult && source.index == index - 1;
      const std::optional<StraightJob::Operand> operand = operand_at(map, source, memory.type);
      return operand && operand->kind == OperandKind::kDense;
    };
    const bool is_binary = step.function.opcode == Opcode::kAdd || step.function.opcode == Opcode::kMul;
    const int carried = is_binary && !is_carried(step.sources[0]) ? 1 : 0;
    const bool is_stored = step.target.kind != Source::Kind::kNone;
    if (!is_carried(step.sources[carried]) || is_stored != (index == steps - 1)) return std::nullopt;
    if (index == 0) chain.roles.in = step.sources[carried].index;
    chain.job.steps[index] = step.function;
    if (!is_binary) {
      if (!is_activation(step.function.opcode)) return std::nullopt;
      continue;
    }
    const std::optional<StraightJob::Operand> other = operand_at(map, step.sources[1 - carried], memory.type);
    if (!other || chain.job.operand_count == StraightJob::kMostOperands) return std::nullopt;
    chain.roles.operands[chain.job.operand_count] = step.sources[1 - carried].index;
    chain.job.operands[chain.job.operand_count++] = *other;
  }
  return chain;
}

}  // namespace sardonyx::gpu
