#include "ops/reduce/reduce.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "cpu/cpu_lowering.h"
#include "cpu/numbers/line_walk.h"
#include "cpu/numbers/types.h"
#include "cpu/row_math.h"
#include "ops/elementwise/cast.h"

namespace sardonyx::cpu {
namespace {

/// A reduction, as the kernels compute it.
struct Recipe {
  /// Of the elements, and then of those results.
  LineFunction first;
  LineFunction later;
  /// Of each final result.
  Opcode finish = Opcode::kCopy;
};

Recipe recipe_of(Reduce::Function function) {
  using enum LineFunction;
  switch (function) {
    case Reduce::Function::kSum:
    case Reduce::Function::kMean: return {.first = kSum, .later = kSum};
    case Reduce::Function::kLogSum: return {.first = kSum, .later = kSum, .finish = Opcode::kLog};
    case Reduce::Function::kL1: return {.first = kSumOfMagnitudes, .later = kSum};
    case Reduce::Function::kSumSquare: return {.first = kSumOfSquares, .later = kSum};
    case Reduce::Function::kL2: return {.first = kSumOfSquares, .later = kSum, .finish = Opcode::kSqrt};
    case Reduce::Function::kMax: return {.first = kMax, .later = kMax};
    case Reduce::Function::kMin: return {.first = kMin, .later = kMin};
    case Reduce::Function::kProd: return {.first = kProduct, .later = kProduct};
    default: return {.first = kLogSumExp, .later = kLogSumExp};
  }
}

/// A shape whose neighbouring axes are merged where both are reduced or both are kept.
struct MergedShape {
  Shape lengths;
  /// Among the merged axes. There is at least one.
  Ints reduced;
};

MergedShape merge_alike(const Shape& shape, const Ints& axes) {
  MergedShape merged;
  bool was_reduced = false;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    const bool is_reduced = std::ranges::binary_search(axes, axis);
    if (merged.lengths.empty() || is_reduced != was_reduced) {
      if (is_reduced) merged.reduced.push_back(std::ssize(merged.lengths));
      merged.lengths.push_back(1);
    }
    merged.lengths.back() *= shape[axis];
    was_reduced = is_reduced;
  }
  if (merged.reduced.empty()) return {.lengths = {1, element_count(shape)}, .reduced = {0}};
  return merged;
}

/// Long lines are reduced in bands, and then the bands' results are. That gives the threads tasks however few
/// the lines are, and a thread reads the rows that it has written.
int64_t count_bands(const AxisSplit& split, bool is_first_pass) {
  constexpr int64_t kLongestRow = 16384;
  constexpr int64_t kElementsOfBand = 4096;
  // The results of an earlier pass are few, and seldom repay one more.
  const int64_t rows_of_band = is_first_pass ? 32 : 512;
  return ceil_div(split.length,
                  split.inner == 1 ? kLongestRow : std::max(rows_of_band, kElementsOfBand / split.inner));
}

void finish_results(const Kernels& kernels, Opcode finish, Tensor& output, ThreadPool& pool) {
  pool.for_ranges(output.size(), 1, [&](int64_t begin, int64_t end) {
    if (output.dtype() == DType::kFloat32)
      return map_row(kernels, finish, output.data<float>() + begin, output.data<float>() + begin,
                     end - begin);
    for (double& x : output.values<double>().subspan(begin, end - begin))
      x = finish == Opcode::kSqrt ? std::sqrt(x) : std::log(x);
  });
}

/// Each pass reduces the longest axis that is left, into scratch memory.
class Passes {
 public:
  Passes(const Kernels& kernels, Reduce::Function function, DType dtype, MergedShape merged)
      : kernels_(&kernels), recipe_(recipe_of(function)) {
    const auto count = static_cast<double>(element_count(permuted(merged.lengths, merged.reduced)));
    while (!merged.reduced.empty()) {
      const auto longest =
          std::ranges::max_element(merged.reduced, {}, [&](int64_t axis) { return merged.lengths[axis]; });
      const AxisSplit split = split_at_axis(merged.lengths, *longest);
      const int64_t bands = recipe_.first == LineFunction::kProduct ? 1 : count_bands(split, passes_.empty());
      merged.lengths[*longest] = bands;
      if (bands == 1) merged.reduced.erase(longest);
      const bool is_last = merged.reduced.empty();
      const LineSettings settings{.function = passes_.empty() ? recipe_.first : recipe_.later,
                                  .divisor = is_last && function == Reduce::Function::kMean ? count : 1};
      passes_.push_back(
          {.walk = LineWalk(kernels, settings, dtype, split, bands), .scratch_offset = scratch_bytes_});
      if (!is_last) scratch_bytes_ += in_whole_lines(element_count(merged.lengths)) * element_size(dtype);
    }
  }

  bool has_kernels() const { return static_cast<bool>(passes_.front().walk); }
  size_t scratch_bytes() const { return scratch_bytes_; }

  void run(const Tensor& input, Tensor& output, const KernelContext& context) const {
    const std::byte* in = input.bytes();
    for (const Pass& pass : passes_) {
      std::byte* out = &pass == &passes_.back() ? output.bytes() : context.scratch() + pass.scratch_offset;
      pass.walk.run(context.pool(), in, out);
      in = out;
    }
    if (recipe_.finish != Opcode::kCopy) finish_results(*kernels_, recipe_.finish, output, context.pool());
  }

 private:
  struct Pass {
    LineWalk walk;
    size_t scratch_offset;
  };

  const Kernels* kernels_;
  Recipe recipe_;
  std::vector<Pass> passes_;
  size_t scratch_bytes_ = 0;
};

/// For reductions of integers that are defined through real numbers.
Step plan_in_doubles(Passes passes, const StepShapes& shapes) {
  const size_t input_offset = passes.scratch_bytes();
  const size_t output_offset = input_offset + in_whole_lines(element_count(shapes.input(0))) * sizeof(double);
  auto run = [passes = std::move(passes), input_offset, output_offset](KernelContext& context) {
    Tensor input(DType::kFloat64, context.input(0).shape(), context.scratch() + input_offset);
    Tensor output(DType::kFloat64, context.output().shape(), context.scratch() + output_offset);
    convert_in_parallel(context.input(0), input, context.pool());
    passes.run(input, output, context);
    convert_in_parallel(output, context.output(), context.pool());
  };
  return {.description = "reduce",
          .run = std::move(run),
          .scratch_bytes = output_offset + element_count(shapes.output()) * sizeof(double)};
}

/// Whether a sum in float32 may overflow although the result would not.
bool may_overflow_early(Reduce::Function function) {
  using enum Reduce::Function;
  return function == kSum || function == kMean || function == kL2 || function == kLogSum;
}

/// Takes the results that are not finite from the portable kernel, which sums in float64.
void mend_overflows(const Kernels& kernels, const Reduce& reduce, const KernelContext& context) {
  const std::span<float> results = context.output().values<float>();
  std::atomic<bool> is_suspect = false;
  context.pool().for_ranges(std::ssize(results), 1, [&](int64_t begin, int64_t end) {
    float total = 0;
    kernels.reduce_rows(Reduction::kSum, &results[begin], 1, end - begin, 1, &total);
    if (!std::isfinite(total)) is_suspect = true;
  });
  if (!is_suspect) return;
  std::vector<const Value*> inputs;
  for (size_t i = 0; i < context.input_count(); ++i)
    inputs.push_back(context.has_input(i) ? &context.input_value(i) : nullptr);
  const Tensor exact = evaluate(reduce, inputs, 1, context.pool()).front().tensor();
  for (size_t i = 0; i < results.size(); ++i) {
    if (!std::isfinite(results[i])) results[i] = exact.data<float>()[i];
  }
}

Step plan_reduction(const Kernels& kernels, const Reduce& reduce, const StepShapes& shapes) {
  const DType dtype = shapes.inputs[0]->dtype;
  const Shape shape = shapes.input(0);
  if (element_count(shape) == 0) return {};
  const MergedShape merged = merge_alike(shape, reduce.axes(shapes.context()));
  // In another order, a product might overflow where it need not.
  if (reduce.function == Reduce::Function::kProd && merged.reduced.size() > 1) return {};

  const bool averages_integers = reduce.function == Reduce::Function::kMean && !is_float(dtype);
  // A double has 21 bits to spare beside an int32, so the sum and the quotient's whole part are then exact.
  constexpr int64_t kMostExactTerms = 1 << 21;
  if (averages_integers &&
      (bit_width(dtype) > 32 || element_count(shape) / element_count(shapes.output()) > kMostExactTerms))
    return {};
  const bool needs_doubles = averages_integers || (reduce.needs_reals() && !is_float(dtype));
  Passes passes(kernels, reduce.function, needs_doubles ? DType::kFloat64 : dtype, merged);
  if (!passes.has_kernels()) return {};
  if (needs_doubles) return plan_in_doubles(std::move(passes), shapes);
  const size_t scratch_bytes = passes.scratch_bytes();
  const bool mends = dtype == DType::kFloat32 && may_overflow_early(reduce.function);
  auto run = [passes = std::move(passes), mends, &kernels, &reduce](KernelContext& context) {
    passes.run(context.input(0), context.output(), context);
    if (mends) mend_overflows(kernels, reduce, context);
  };
  return {.description = "reduce", .run = std::move(run), .scratch_bytes = scratch_bytes};
}

std::unique_ptr<Kernel> lower_reduce(const Lowering& lowering) {
  const auto* reduce = lowering.as<Reduce>();
  if (!reduce) return nullptr;
  return make_kernel([&kernels = lowering.kernels, reduce](const StepShapes& shapes) {
    return plan_reduction(kernels, *reduce, shapes);
  });
}

const KernelRegistration kRegistration{is_number, {lower_reduce}};

}  // namespace
}  // namespace sardonyx::cpu
