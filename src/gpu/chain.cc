#include "gpu/chain.h"

#include <algorithm>

#include "gpu/arithmetic.h"
#include "gpu/straight_chain.h"
#include "ops/elementwise/cast.h"
#include "passes/fuse/term_function.h"

namespace sardonyx::gpu {
namespace {

/// Nothing for an operator that is not elementwise, or that the kernels have no arithmetic for.
std::optional<Opcode> opcode_of(const Op* op) {
  if (dynamic_cast<const Cast*>(op)) return Opcode::kCopy;
  const std::optional<ElementFunction> function = function_of(op);
  if (!function || !has_float_arithmetic(function->opcode)) return std::nullopt;
  return function->opcode;
}

/// Also for the operators that are never fused.
std::optional<Opcode> opcode_of(const Node& node) {
  if (node.is("Where")) return Opcode::kWhere;
  return node.is("IsNaN") ? Opcode::kIsNaN : opcode_of(main_op_of(node));
}

ElementFunction function_in_chain(const Fused::Term& term, const Node& node) {
  if (dynamic_cast<const Cast*>(term.op.get())) return {Opcode::kCopy};
  const ElementFunction function = function_of(term, node).value();
  const bool clamps_integers = function.opcode == Opcode::kClamp && !is_float(node.output()->fact.dtype);
  return clamps_integers ? ElementFunction{Opcode::kClip} : function;
}

void* address_at(const DeviceCall& call, size_t position) {
  return position < call.inputs.size() ? call.inputs[position] : call.outputs[position - call.inputs.size()];
}

std::string obstacle(const Node& node) {
  return has_integer_arithmetic(*opcode_of(node)) ? "" : needs_one_float_result(node);
}

Step plan(const Planning& planning) {
  Chain chain(planning);
  const Node& node = planning.node;
  if (node.is("Where") || node.is("IsNaN")) {
    std::vector<Chain::Source> sources;
    for (size_t i = 0; i < node.inputs().size(); ++i) sources.push_back(chain.input(i));
    chain.add({*opcode_of(node)}, sources);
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

std::optional<size_t> output_of_term(const Fused& fused, size_t term) {
  const auto found = std::ranges::find(fused.outputs, fused.result_of(term));
  return found == fused.outputs.end() ? std::nullopt : std::optional<size_t>(found - fused.outputs.begin());
}

std::optional<Activation> activation_of(const Node& node, const Fused& fused, size_t index) {
  const Fused::Term& term = fused.terms[index];
  if (dynamic_cast<const Cast*>(term.op.get())) return std::nullopt;
  const ElementFunction function = function_in_chain(term, node);
  return is_activation(function.opcode) ? std::optional(function) : std::nullopt;
}

ActivationJob activation_job(const Memory& in, const Memory& out, const Activation& activation,
                             int64_t packs) {
  const int64_t packs_of_thread =
      std::clamp<int64_t>(packs / kAmpleThreads, 1, ActivationJob::kMostPacksOfThread);
  return {in, out, activation, packs, static_cast<int>(packs_of_thread)};
}

LaunchShape shape_of(const ActivationJob& job) {
  return thread_for_each(ceil_div(job.packs, job.packs_of_thread));
}

Chain::Source Chain::operand(size_t position) {
  const size_t index = std::ranges::find(positions_, position) - positions_.begin();
  if (index == positions_.size()) positions_.push_back(position);
  require(index < MapJob::kMostOperands, "a chain has too many operands");
  return {Source::Kind::kOperand, static_cast<uint8_t>(index)};
}

Chain::Source Chain::add(ElementFunction function, std::vector<Source> sources) {
  const int index = job_.instruction_count++;
  sources.resize(3);
  for (const Source& source : sources) {
    if (source.kind == Source::Kind::kResult && source.index != index - 1)
      job_.instructions[source.index].is_kept = true;
  }
  job_.instructions[index] = {.function = function, .sources = {sources[0], sources[1], sources[2]}};
  return {Source::Kind::kResult, static_cast<uint8_t>(index)};
}

void Chain::add_terms(const Fused& fused, size_t first, Source earlier) {
  std::vector<Source> results(fused.terms.size());
  if (first > 0) results[first - 1] = earlier;
  const auto source_of = [&](int value) {
    if (value == Fused::kOmitted) return Source{};
    return value < fused.input_count ? input(value) : results[value - fused.input_count];
  };
  for (size_t index = first; index < results.size(); ++index) {
    const Fused::Term& term = fused.terms[index];
    const ElementFunction function = function_in_chain(term, planning_.node);
    const size_t count = std::min<size_t>(operand_count(function.opcode), term.arguments.size());
    std::vector<Source> sources;
    for (const int value : std::span(term.arguments).first(count)) sources.push_back(source_of(value));
    results[index] = add(function, sources);
    if (const std::optional<size_t> output = output_of_term(fused, index)) store(*output);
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
  job_.packs_of_row = ceil_div(shape.back(), kPack);
  job_.packs = element_count(shape) / shape.back() * job_.packs_of_row.value;
  for (size_t i = 0; i < positions_.size(); ++i) {
    job_.operands[i].strides = to_strides(strides[i]);
    job_.operands[i].is_packed = strides[i].back() == 1 && (shape.size() == 1 || shape.back() % kPack == 0);
  }
  if (is_one_activation()) return plan_activation();
  if (std::optional<Step> straight = plan_straight()) return *std::move(straight);
  return planning_.step("elementwise", job_, thread_for_each(job_.packs),
                        [positions = positions_](MapJob& job, const DeviceCall& call) {
                          for (size_t i = 0; i < positions.size(); ++i)
                            job.operands[i].memory.data = address_at(call, positions[i]);
                        });
}

bool Chain::is_one_activation() const {
  const MapJob::Instruction& first = job_.instructions[0];
  if (job_.instruction_count != 1 || !is_activation(first.function.opcode) ||
      first.sources[0].kind != Source::Kind::kOperand)
    return false;
  const MapJob::Operand& in = job_.operands[first.sources[0].index];
  const Type type = in.memory.type;
  const bool is_real = type == Type::kFloat32 || type == Type::kFloat16 || type == Type::kBFloat16;
  return job_.axes.rank == 1 && job_.axes.lengths[0].value % kPack == 0 && in.is_packed && is_real;
}

Step Chain::plan_activation() const {
  const MapJob::Instruction& only = job_.instructions[0];
  const ActivationJob job =
      activation_job(job_.operands[only.sources[0].index].memory, job_.operands[only.target.index].memory,
                     only.function, job_.packs);
  return planning_.step("activation", job, shape_of(job),
                        [from = positions_[only.sources[0].index], to = positions_[only.target.index]](
                            ActivationJob& bound, const DeviceCall& call) {
                          bound.in.data = address_at(call, from);
                          bound.out.data = address_at(call, to);
                        });
}

std::optional<Step> Chain::plan_straight() const {
  const std::optional<StraightChain> chain = straightened(job_);
  if (!chain) return std::nullopt;
  return planning_.step(
      "elementwise", chain->job, thread_for_each(chain->job.packs),
      [positions = positions_, roles = chain->roles](StraightJob& job, const DeviceCall& call) {
        job.in.data = address_at(call, positions[roles.in]);
        job.out.data = address_at(call, positions[roles.out]);
        for (int i = 0; i < job.operand_count; ++i)
          job.operands[i].data = address_at(call, positions[roles.operands[i]]);
      });
}

}  // namespace sardonyx::gpu
