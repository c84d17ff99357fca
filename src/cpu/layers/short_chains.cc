#include "cpu/layers/short_chains.h"

#include <algorithm>
#include <array>

#include "cpu/epilogue.h"
#include "cpu/kernels/images/images.h"
#include "ops/quantize/linear.h"
#include "passes/fuse/term_function.h"
#include "passes/quantized/layers.h"

namespace sardonyx::cpu {
namespace {

constexpr size_t kMostOperands = 3;
constexpr int64_t kLongestStretch = 8192;

/// A stretch of one row of the output.
struct Stretch {
  /// In elements, within each operand.
  std::array<int64_t, kMostOperands> places;
  /// Whether each operand is one element throughout.
  std::array<bool, kMostOperands> repeats;
  int64_t first;
  int64_t count;
};

struct Chain {
  /// Inputs of the node. The first must vary along the rows.
  std::vector<size_t> operands;
  std::function<void(const KernelContext&, const Stretch&)> compute;
};

/// Null unless the value is the result of a term.
const Fused::Term* term_of(const Fused& fused, int value) {
  return value >= fused.input_count ? &fused.terms[value - fused.input_count] : nullptr;
}

bool computes(const Lowering& lowering, const Fused::Term& term, Opcode opcode) {
  const std::optional<ElementFunction> function = function_of(term, lowering.node);
  return function && function->opcode == opcode;
}

/// x * scale + shift
std::optional<Chain> as_scale_and_shift(const Lowering& lowering) {
  const Fused& fused = lowering.fused;
  if (fused.terms.size() != 2 || !computes(lowering, fused.terms[0], Opcode::kMul) ||
      !computes(lowering, fused.terms[1], Opcode::kAdd))
    return std::nullopt;
  const std::vector<int>& factors = fused.terms[0].arguments;
  const auto [shift, product] = std::ranges::minmax(fused.terms[1].arguments);
  if (product != fused.result_of(0) || shift == product) return std::nullopt;
  const size_t x = lowering.node.input(factors[0])->constant() ? 1 : 0;
  const std::vector<size_t> operands{static_cast<size_t>(factors[x]), static_cast<size_t>(factors[1 - x]),
                                     static_cast<size_t>(shift)};
  const auto compute = [images = lowering.kernels.images, operands](const KernelContext& context,
                                                                    const Stretch& stretch) {
    const auto operand = [&](size_t i) {
      return Operand{.data = floats(context, operands[i]) + stretch.places[i],
                     .is_splat = stretch.repeats[i]};
    };
    images->scale_and_shift(operand(0).data, operand(1), operand(2), stretch.count,
                            context.output().data<float>() + stretch.first);
  };
  return Chain{.operands = operands, .compute = compute};
}

/// That of a term, if it is a `Coder`.
template <class Coder>
std::optional<Coding> coding_of_term(const Lowering& lowering, const Fused::Term* term) {
  if (!term || !dynamic_cast<const Coder*>(term->op.get()) || term->arguments.size() < 3 ||
      term->arguments[2] == Fused::kOmitted)
    return std::nullopt;
  const std::optional<LinearCode> code =
      linear_code(lowering.node.input(term->arguments[1]), lowering.node.input(term->arguments[2]));
  if (!code) return std::nullopt;
  return Coding{.scale = code->scale,
                .zero = code->zero,
                .lowest = code->lowest(),
                .highest = code->highest(),
                .is_signed = code->dtype == DType::kInt8};
}

/// encode(decode(a) + b) or encode(decode(a) * b), where b is decoded too or is an input of floats.
std::optional<Chain> as_pair_of_codes(const Lowering& lowering) {
  const Fused& fused = lowering.fused;
  const std::optional<Coding> result = coding_of_term<QuantizeLinear>(lowering, &fused.terms.back());
  const Fused::Term* middle = result ? term_of(fused, fused.terms.back().arguments[0]) : nullptr;
  if (!middle) return std::nullopt;
  const bool multiplies = computes(lowering, *middle, Opcode::kMul);
  if (!multiplies && !computes(lowering, *middle, Opcode::kAdd)) return std::nullopt;
  int a = middle->arguments[0];
  int b = middle->arguments[1];
  if (!term_of(fused, a)) std::swap(a, b);
  const std::optional<Coding> a_coding = coding_of_term<DequantizeLinear>(lowering, term_of(fused, a));
  const std::optional<Coding> b_coding = coding_of_term<DequantizeLinear>(lowering, term_of(fused, b));
  if (!a_coding) return std::nullopt;
  a = term_of(fused, a)->arguments[0];
  if (b_coding) b = term_of(fused, b)->arguments[0];
  if (term_of(fused, a) || term_of(fused, b)) return std::nullopt;

  const CodePair settings{.a_coding = *a_coding,
                          .b_coding = b_coding.value_or(Coding{}),
                          .multiplies = multiplies,
                          .out_coding = *result};
  const auto compute = [bytes = lowering.kernels.bytes, settings, a, b, has_codes = b_coding.has_value()](
                           const KernelContext& context, const Stretch& stretch) {
    CodePair job = settings;
    job.a = reinterpret_cast<const uint8_t*>(context.input(a).bytes()) + stretch.places[0];
    if (has_codes) {
      job.b_codes = reinterpret_cast<const uint8_t*>(context.input(b).bytes()) + stretch.places[1];
    } else {
      job.b_values = {.data = floats(context, b) + stretch.places[1], .is_splat = stretch.repeats[1]};
    }
    job.count = stretch.count;
    job.out = reinterpret_cast<uint8_t*>(context.output().bytes()) + stretch.first;
    bytes->combine(job);
  };
  return Chain{.operands = {static_cast<size_t>(a), static_cast<size_t>(b)}, .compute = compute};
}

/// Gives a step without `run` for shapes that the chain does not suit.
Step plan_chain(const Chain& chain, const StepShapes& shapes) {
  // Shorter rows do not repay a call each.
  constexpr int64_t kShortestRow = 256;
  Step step{.description = "elementwise in one pass"};
  Shape shape = shapes.output();
  std::vector<Ints> strides;
  for (const size_t input : chain.operands) {
    strides.push_back(broadcast_strides(shapes.input(input), shape));
    if (element_count(shapes.input(input)) == element_count(shape)) step.overwritable_inputs.push_back(input);
  }
  merge_axes(shape, strides);
  for (size_t i = 0; i < strides.size(); ++i) {
    const bool may_repeat = i > 0 && is_float32(shapes.inputs[chain.operands[i]]->dtype);
    if (strides[i].back() == 0 && !may_repeat) return {};
  }
  if (shape.back() < kShortestRow || shapes.offered_pitch != 0) return {};
  step.run = [&chain, shape, strides](KernelContext& context) {
    const int64_t width = shape.back();
    const int64_t parts = ceil_div(width, kLongestStretch);
    const int64_t rows = element_count(shape) / width;
    context.pool().for_ranges(rows * parts, width / parts, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t column = task % parts * kLongestStretch;
        Stretch stretch{.first = task / parts * width + column,
                        .count = std::min(kLongestStretch, width - column)};
        for (size_t i = 0; i < strides.size(); ++i) {
          stretch.repeats[i] = strides[i].back() == 0;
          stretch.places[i] = column * strides[i].back();
        }
        int64_t rest = task / parts;
        for (size_t axis = shape.size() - 1; axis-- > 0; rest /= shape[axis]) {
          for (size_t i = 0; i < strides.size(); ++i)
            stretch.places[i] += rest % shape[axis] * strides[i][axis];
        }
        chain.compute(context, stretch);
      }
    });
  };
  return step;
}

}  // namespace

std::unique_ptr<Kernel> lower_short_chain(const Lowering& lowering) {
  if (!lowering.node.as<Fused>() || lowering.fused.outputs.size() != 1 || !lowering.node.output())
    return nullptr;
  const bool gives_floats = is_float32(lowering.node.output()->fact.dtype);
  std::optional<Chain> chain = gives_floats ? as_scale_and_shift(lowering) : as_pair_of_codes(lowering);
  if (!chain) return nullptr;
  return make_kernel(
      [chain = std::move(*chain), epilogue = Epilogue(lowering, std::nullopt)](const StepShapes& shapes) {
        Step step = plan_chain(chain, shapes);
        return step.run ? std::move(step) : epilogue.plan(shapes);
      });
}

}  // namespace sardonyx::cpu
