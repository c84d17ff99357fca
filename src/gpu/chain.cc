#include "gpu/chain.h"

#include <algorithm>

#include "ops/elementwise/binary.h"
#include "ops/elementwise/cast.h"
#include "ops/elementwise/clip.h"
#include "ops/elementwise/unary.h"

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

std::string obstacle(const Node& node) {
  const Opcode opcode = *opcode_of(node);
  const bool takes_integers = opcode < Opcode::kDiv || (opcode >= Opcode::kCopy && opcode < Opcode::kCeil);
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
    for (const int value : term.arguments)
      sources.push_back(value == Fused::kOmitted      ? Source{}
                        : value < formula.input_count ? input(value)
                                                      : results[value - formula.input_count]);
    const auto* unary = dynamic_cast<const UnaryOp*>(term.op.get());
    results[index] =
        add(*opcode_of(term.op.get()), sources, unary ? unary->alpha : 1, unary ? unary->beta : 0);
    const auto output = std::ranges::find(formula.outputs, formula.result_of(index));
    if (output != formula.outputs.end()) store(output - formula.outputs.begin());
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
  return planning_.step("elementwise", job_, thread_for_each(job_.packs),
                        [positions = positions_](MapJob& job, const DeviceCall& call) {
                          for (size_t i = 0; i < positions.size(); ++i) {
                            job.operands[i].memory.data =
                                positions[i] < call.inputs.size()
                                    ? call.inputs[positions[i]]
                                    : call.outputs[positions[i] - call.inputs.size()];
                          }
                        });
}

}  // namespace sardonyx::gpu
