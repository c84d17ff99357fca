// The elementwise nodes that an Epilogue does not compute: those of other types than float32, comparisons,
// Where and Cast.

#include <algorithm>
#include <atomic>

#include "cpu/cpu_lowering.h"
#include "cpu/epilogue.h"
#include "cpu/kernels/numbers/numbers.h"
#include "cpu/numbers/types.h"
#include "ops/elementwise/broadcast_walk.h"
#include "ops/elementwise/cast.h"
#include "passes/fuse/term_function.h"

namespace sardonyx::cpu {
namespace {

/// The inputs that are a loop's operands, in order. The first is always input 0.
struct OperandInputs {
  std::array<size_t, 3> indices{};
  size_t count = 1;
};

/// If the loop does not accept its operands, the portable kernel starts again. That changes no result,
/// because such loops are exact.
Step plan_loop(std::string description, const CheckedLoop& loop, const OperandInputs& inputs, const Op* op,
               const StepShapes& shapes) {
  if (!loop.run) return {};
  std::array<Shape, 3> input_shapes;
  std::array<BroadcastWalk::Input, 3> layouts{};
  for (size_t i = 0; i < inputs.count; ++i) {
    input_shapes[i] = shapes.input(inputs.indices[i]);
    layouts[i] = {.shape = input_shapes[i],
                  .element_size = element_size(shapes.inputs[inputs.indices[i]]->dtype)};
  }
  auto run = [walk = BroadcastWalk(std::span(layouts).first(inputs.count), shapes.output()), loop, inputs, op,
              result_size = element_size(shapes.outputs[0].dtype)](KernelContext& context) {
    std::array<const std::byte*, 3> data{};
    for (size_t i = 0; i < inputs.count; ++i) data[i] = context.input(inputs.indices[i]).bytes();
    std::byte* results = context.output().bytes();
    std::atomic<bool> is_refused = false;
    walk.run(std::span(data).first(inputs.count), context.pool(), loop.accepts ? 2 : 1,
             [&](std::span<const Elements::Operand> operands, int64_t first, int64_t length) {
               if (is_refused) return;
               Elements piece{.results = results + first * result_size, .count = length};
               std::ranges::copy(operands, piece.operands.begin());
               if (!loop.accepts || loop.accepts(piece)) return loop.run(piece);
               is_refused = true;
             });
    if (is_refused) run_portable(*op, context);
  };
  return {.description = std::move(description), .run = std::move(run)};
}

/// For a function of input 0 alone, given as map(in, count, out).
template <class From, class To, class Map>
Step plan_map(const char* description, int64_t cost, Map map) {
  return {.description = description, .run = [cost, map](KernelContext& context) {
            const auto* in = reinterpret_cast<const From*>(context.input(0).bytes());
            auto* out = reinterpret_cast<To*>(context.output().bytes());
            context.pool().for_ranges(context.output().size(), cost, [&](int64_t begin, int64_t end) {
              map(in + begin, end - begin, out + begin);
            });
          }};
}

Step plan_doubles(const NumberKernels& numbers, ElementFunction function) {
  if (function.opcode == Opcode::kRelu) function = {.opcode = Opcode::kClamp, .alpha = 0, .beta = kInfinity};
  if (!numbers.map_doubles(function, nullptr, 0, nullptr)) return {};
  constexpr int64_t kCost = 4;
  Step step = plan_map<double, double>("elementwise", kCost,
                                       [&numbers, function](const double* in, int64_t count, double* out) {
                                         numbers.map_doubles(function, in, count, out);
                                       });
  step.overwritable_inputs = {0};
  return step;
}

Step plan_function(const NumberKernels& numbers, ElementFunction function, const Op* op,
                   const StepShapes& shapes) {
  const bool is_where = function.opcode == Opcode::kWhere;
  const DType dtype = shapes.inputs[is_where ? 1 : 0]->dtype;
  if (is_where && shapes.inputs[0]->dtype != DType::kBool) return {};
  if (dtype == DType::kFloat64 && operand_count(function.opcode) == 1 && function.opcode != Opcode::kIsNaN)
    return plan_doubles(numbers, function);
  OperandInputs inputs;
  for (size_t i = 1; i < shapes.inputs.size() && operand_count(function.opcode) > 1; ++i) {
    if (!shapes.has_input(i)) continue;
    if (shapes.inputs[i]->dtype != dtype) return {};
    inputs.indices.at(inputs.count++) = i;
  }
  // Among floats these would differ from a Clip, which ignores a bound that is NaN.
  if (function.opcode == Opcode::kClip && inputs.count == 2 && is_integer(dtype))
    function.opcode = shapes.has_input(1) ? Opcode::kMax : Opcode::kMin;
  // A real power of an integer does not wrap, as a product would.
  if (function.opcode == Opcode::kSquare && (is_float(dtype) || is_integer(shapes.inputs[1]->dtype))) {
    function.opcode = Opcode::kMul;
    inputs = {.indices = {0, 0}, .count = 2};
  }
  if (std::cmp_not_equal(inputs.count, operand_count(function.opcode))) return {};
  return plan_loop("elementwise", numbers.element_loop(function.opcode, dtype), inputs, op, shapes);
}

std::optional<ElementFunction> element_function(const Node& node) {
  if (node.is("Where")) return ElementFunction{Opcode::kWhere};
  if (node.is("IsNaN")) return ElementFunction{Opcode::kIsNaN};
  const std::optional<ElementFunction> function = function_of(node.op.get());
  if (function && function->opcode == Opcode::kPow)
    return power_by_multiplying(node.input(1)).value_or(*function);
  return function;
}

std::unique_ptr<Kernel> lower_function(const Lowering& lowering) {
  const std::optional<ElementFunction> function = element_function(lowering.node);
  if (!function || is_vector_elementwise(lowering.node, lowering.kernels)) return nullptr;
  return make_kernel([&numbers = *lowering.kernels.numbers, function = *function, op = lowering.op()](
                         const StepShapes& shapes) { return plan_function(numbers, function, op, shapes); });
}

std::unique_ptr<Kernel> lower_cast(const Lowering& lowering) {
  const auto* cast = lowering.node.as<Cast>();
  if (!cast) return nullptr;
  return make_kernel([&kernels = lowering.kernels, cast](const StepShapes& shapes) -> Step {
    const DType from = shapes.inputs[0]->dtype;
    if (from == cast->to) return {};
    if (from == DType::kFloat16 && cast->to == DType::kFloat32 && kernels.from_float16)
      return plan_map<uint16_t, float>("cast", 1, kernels.from_float16);
    if (from == DType::kFloat32 && cast->to == DType::kFloat16 && kernels.to_float16)
      return plan_map<float, uint16_t>("cast", 1, kernels.to_float16);
    return plan_loop("cast", kernels.numbers->conversion(from, cast->to), {}, cast, shapes);
  });
}

const KernelRegistration kRegistration{is_number, {lower_function, lower_cast}};

}  // namespace
}  // namespace sardonyx::cpu
