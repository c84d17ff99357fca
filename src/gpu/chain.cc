#include "gpu/chain.h"

#include <algorithm>
#include <cmath>

#include "ops/elementwise/binary.h"
#include "ops/elementwise/cast.h"
#include "ops/elementwise/clip.h"
#include "ops/elementwise/unary.h"
#include "passes/core/pattern.h"

namespace sardonyx::gpu {
namespace {

template <class Function, size_t kCount>
std::optional<Opcode> look_up(const std::pair<Function, Opcode> (&table)[kCount], Function function) {
  const auto* found = std::ranges::find(table, function, &std::pair<Function, Opcode>::first);
  return found == std::end(table) ? std::nullopt : std::optional(found->second);
}

std::optional<Opcode> opcode_of(const Op* op) {
  using Unary = UnaryOp::Function;
  using Binary = BinaryOp::Function;
#define SARDONYX_SAME(family, name) {family::name, Opcode::name}
  static constexpr std::pair<Unary, Opcode> kUnary[] = {
      SARDONYX_SAME(Unary, kAbs),         SARDONYX_SAME(Unary, kCeil),       SARDONYX_SAME(Unary, kCos),
      SARDONYX_SAME(Unary, kElu),         SARDONYX_SAME(Unary, kErf),        SARDONYX_SAME(Unary, kExp),
      SARDONYX_SAME(Unary, kFloor),       SARDONYX_SAME(Unary, kGelu),       SARDONYX_SAME(Unary, kGeluTanh),
      SARDONYX_SAME(Unary, kHardSigmoid), SARDONYX_SAME(Unary, kHardSwish),  SARDONYX_SAME(Unary, kLeakyRelu),
      SARDONYX_SAME(Unary, kLog),         SARDONYX_SAME(Unary, kMish),       SARDONYX_SAME(Unary, kNeg),
      SARDONYX_SAME(Unary, kNot),         SARDONYX_SAME(Unary, kReciprocal), SARDONYX_SAME(Unary, kRelu),
      SARDONYX_SAME(Unary, kRound),       SARDONYX_SAME(Unary, kSigmoid),    SARDONYX_SAME(Unary, kSin),
      SARDONYX_SAME(Unary, kSoftplus),    SARDONYX_SAME(Unary, kSqrt),       SARDONYX_SAME(Unary, kSwish),
      SARDONYX_SAME(Unary, kTanh)};
  static constexpr std::pair<Binary, Opcode> kBinary[] = {
      SARDONYX_SAME(Binary, kAdd),     SARDONYX_SAME(Binary, kSub),
      SARDONYX_SAME(Binary, kMul),     SARDONYX_SAME(Binary, kDiv),
      SARDONYX_SAME(Binary, kPow),     SARDONYX_SAME(Binary, kMax),
      SARDONYX_SAME(Binary, kMin),     SARDONYX_SAME(Binary, kPRelu),
      SARDONYX_SAME(Binary, kAnd),     SARDONYX_SAME(Binary, kOr),
      SARDONYX_SAME(Binary, kXor),     SARDONYX_SAME(Binary, kEqual),
      SARDONYX_SAME(Binary, kGreater), SARDONYX_SAME(Binary, kGreaterOrEqual),
      SARDONYX_SAME(Binary, kLess),    SARDONYX_SAME(Binary, kLessOrEqual)};
#undef SARDONYX_SAME
  if (const auto* unary = dynamic_cast<const UnaryOp*>(op)) return look_up(kUnary, unary->function);
  if (const auto* binary = dynamic_cast<const BinaryOp*>(op)) return look_up(kBinary, binary->function);
  if (dynamic_cast<const Clip*>(op)) return Opcode::kClip;
  return dynamic_cast<const Cast*>(op) ? std::optional(Opcode::kCopy) : std::nullopt;
}

/// Also for the operators that are never fused.
std::optional<Opcode> opcode_of(const Node& node) {
  if (node.is("Where")) return Opcode::kWhere;
  return node.is("IsNaN") ? Opcode::kIsNaN : opcode_of(core_of(node));
}

bool is_activation(Opcode opcode) { return opcode >= Opcode::kCopy && opcode <= Opcode::kTanh; }

void* address_at(const DeviceCall& call, size_t position) {
  return position < call.inputs.size() ? call.inputs[position] : call.outputs[position - call.inputs.size()];
}

std::string obstacle(const Node& node) {
  const Opcode opcode = *opcode_of(node);
  const bool takes_integers = opcode < Opcode::kDiv || (opcode >= Opcode::kAbs && opcode <= Opcode::kRelu);
  return takes_integers ? "" : needs_one_float_result(node);
}

Step plan(const Planning& planning) {
  Chain chain(planning);
  const Node& node = planning.node;
  if (node.is("Where") || node.is("IsNaN")) {
    std::vector<Chain::Source> sources;
    for (size_t i = 0; i < node.inputs().size(); ++i) sources.push_back(chain.input(i));
    chain.add(*opcode_of(node), sources);
    chain.store(0);
  } else {
    chain.add_terms(Fused::of(node), 0);
  }
  Step step = chain.finish();
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    if (node.input(i) && planning.shapes.input(i) == planning.shapes.output())
      step.overwritable_inputs.push_back(i);
  }
  return step;
}

const FamilyRegistration kRegistration{
    {[](const Node& node) { return opcode_of(node).has_value(); }, plan, obstacle}};

}  // namespace

bool may_join_chain(const Node& node) {
  if (!opcode_of(node.op.get()) || !is_float(node.output()->fact.dtype)) return false;
  return std::ranges::all_of(node.inputs(), [&](const Wire* wire) {
    return !wire || wire->fact.dtype == node.output()->fact.dtype;
  });
}

std::optional<size_t> output_of_term(const Fused& formula, size_t term) {
  const auto found = std::ranges::find(formula.outputs, formula.result_of(term));
  return found == formula.outputs.end() ? std::nullopt
                                        : std::optional<size_t>(found - formula.outputs.begin());
}

std::optional<Activation> activation_of(const Node& node, const Fused& formula, size_t index) {
  const Fused::Term& term = formula.terms[index];
  const Opcode opcode = *opcode_of(term.op.get());
  if (const auto* unary = dynamic_cast<const UnaryOp*>(term.op.get()); unary && is_activation(opcode))
    return Activation{opcode, unary->alpha, unary->beta};
  if (opcode != Opcode::kClip || !is_float(node.output()->fact.dtype)) return std::nullopt;
  const auto bound = [&](size_t position, double fallback) -> std::optional<double> {
    const int value = position < term.arguments.size() ? term.arguments[position] : Fused::kOmitted;
    if (value == Fused::kOmitted) return fallback;
    return value < formula.input_count ? scalar_value(node.input(value)) : std::nullopt;
  };
  const std::optional<double> lowest = bound(1, -HUGE_VAL);
  const std::optional<double> highest = bound(2, HUGE_VAL);
  if (!lowest || !highest) return std::nullopt;
  return Activation{Opcode::kClamp, static_cast<float>(*lowest), static_cast<float>(*highest)};
}

Chain::Source Chain::operand(size_t position) {
  const size_t index = std::ranges::find(positions_, position) - positions_.begin();
  if (index == positions_.size()) positions_.push_back(position);
  require(index < MapJob::kMostOperands, "a chain has too many operands");
  return {Source::Kind::kOperand, static_cast<uint8_t>(index)};
}

Chain::Source Chain::add(Opcode opcode, std::vector<Source> sources, float alpha, float beta) {
  const int index = job_.instruction_count++;
  sources.resize(3);
  for (const Source& source : sources) {
    if (source.kind == Source::Kind::kResult && source.index != index - 1)
      job_.instructions[source.index].is_kept = true;
  }
  job_.instructions[index] = {opcode, {sources[0], sources[1], sources[2]}, alpha, beta};
  return {Source::Kind::kResult, static_cast<uint8_t>(index)};
}

void Chain::add_terms(const Fused& formula, size_t first, Source earlier) {
  std::vector<Source> results(formula.terms.size());
  if (first > 0) results[first - 1] = earlier;
  for (size_t index = first; index < results.size(); ++index) {
    const Fused::Term& term = formula.terms[index];
    std::vector<Source> sources;
    const std::optional<Activation> activation = activation_of(planning_.node, formula, index);
    for (const int value : std::span(term.arguments).first(activation ? 1 : term.arguments.size()))
      sources.push_back(value == Fused::kOmitted      ? Source{}
                        : value < formula.input_count ? input(value)
                                                      : results[value - formula.input_count]);
    const auto* unary = dynamic_cast<const UnaryOp*>(term.op.get());
    results[index] = activation ? add(activation->opcode, sources, activation->alpha, activation->beta)
                                : add(*opcode_of(term.op.get()), sources, unary ? unary->alpha : 1,
                                      unary ? unary->beta : 0);
    if (const std::optional<size_t> output = output_of_term(formula, index)) store(*output);
  }
}

Step Chain::finish() {
  const StepShapes& shapes = planning_.shapes;
  const size_t input_count = shapes.inputs.size();
  Shape shape = shapes.output();
  std::vector<Ints> strides;
  job_.is_integral = true;
  for (size_t i = 0; i < positions_.size(); ++i) {
    const Fact& fact = positions_[i] < input_count ? *shapes.inputs[positions_[i]]
                                                   : shapes.outputs[positions_[i] - input_count];
    const Shape given = to_shape(*fact.shape);
    // A bound of Clip has one element, but may have any rank.
    strides.push_back(element_count(given) == 1 ? Ints(shape.size()) : broadcast_strides(given, shape));
    job_.operands[i].memory.type = *type_of(fact.dtype);
    job_.is_integral &= !is_float(fact.dtype);
  }
  merge_axes(shape, strides);
  job_.axes = to_axes(shape);
  job_.packs = element_count(shape) / shape.back() * ceil_div(shape.back(), kPack);
  for (size_t i = 0; i < positions_.size(); ++i) {
    job_.operands[i].strides = to_strides(strides[i]);
    job_.operands[i].is_packed = strides[i].back() == 1 && (shape.size() == 1 || shape.back() % kPack == 0);
  }
  if (is_one_activation()) return plan_activation();
  return planning_.step("elementwise", job_, thread_for_each(job_.packs),
                        [positions = positions_](MapJob& job, const DeviceCall& call) {
                          for (size_t i = 0; i < positions.size(); ++i)
                            job.operands[i].memory.data = address_at(call, positions[i]);
                        });
}

bool Chain::is_one_activation() const {
  const MapJob::Instruction& first = job_.instructions[0];
  if (job_.instruction_count != 1 || !is_activation(first.opcode) ||
      first.sources[0].kind != Source::Kind::kOperand)
    return false;
  const MapJob::Operand& in = job_.operands[first.sources[0].index];
  return job_.axes.rank == 1 && job_.axes.lengths[0] % kPack == 0 && in.is_packed &&
         in.memory.type <= Type::kBFloat16;
}

Step Chain::plan_activation() const {
  const MapJob::Instruction& only = job_.instructions[0];
  const ActivationJob job{.in = job_.operands[only.sources[0].index].memory,
                          .out = job_.operands[only.target.index].memory,
                          .activation = {only.opcode, only.alpha, only.beta},
                          .packs = job_.packs,
                          .packs_of_thread = static_cast<int>(std::clamp<int64_t>(
                              job_.packs / kAmpleThreads, 1, ActivationJob::kMostPacksOfThread))};
  return planning_.step("activation", job, thread_for_each(ceil_div(job.packs, job.packs_of_thread)),
                        [from = positions_[only.sources[0].index], to = positions_[only.target.index]](
                            ActivationJob& bound, const DeviceCall& call) {
                          bound.in.data = address_at(call, from);
                          bound.out.data = address_at(call, to);
                        });
}

}  // namespace sardonyx::gpu
