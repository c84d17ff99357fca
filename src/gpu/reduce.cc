#include "ops/reduce/reduce.h"

#include <algorithm>
#include <bit>

#include "gpu/gpu_lowering.h"

namespace sardonyx::gpu {
namespace {

std::optional<ReduceJob::Function> function_of(const Node& node) {
  switch (node.as<Reduce>()->function) {
    case Reduce::Function::kSum:
    case Reduce::Function::kMean: return ReduceJob::Function::kSum;
    case Reduce::Function::kL1: return ReduceJob::Function::kSumOfMagnitudes;
    case Reduce::Function::kL2:
    case Reduce::Function::kSumSquare: return ReduceJob::Function::kSumOfSquares;
    case Reduce::Function::kMax: return ReduceJob::Function::kMax;
    case Reduce::Function::kMin: return ReduceJob::Function::kMin;
    default: return std::nullopt;
  }
}

/// Some of a dense tensor's axes.
struct AxisSet {
  AxisSet(Shape shape, const Ints& reduced, bool is_reduced)
      : lengths(std::move(shape)), strides(strides_of(lengths)) {
    for (size_t axis = 0; axis < lengths.size(); ++axis) {
      if (std::ranges::binary_search(reduced, static_cast<int64_t>(axis)) != is_reduced) lengths[axis] = 1;
    }
    merge_axes(lengths, {&strides, 1});
  }

  bool is_innermost() const { return strides.back() == 1 && lengths.back() > 1; }
  bool has_whole_packs() const { return is_innermost() && lengths.back() % kPack == 0; }
  void count_in_packs() {
    if (is_innermost()) lengths.back() /= kPack;
    for (int64_t& stride : strides) stride = ceil_div(stride, kPack);
  }

  Shape lengths;
  Ints strides;
};

/// All but the memory and the arithmetic.
ReduceJob divide_work(const Shape& shape, const Ints& axes, bool may_have_parts) {
  // What a thread takes before the work is spread further, if the GPU is not yet full.
  constexpr int64_t kFewTerms = 4;
  // Below this, the second job would cost more than it saves.
  constexpr int64_t kManyTerms = 32;
  AxisSet kept(shape, axes, false);
  AxisSet reduced(shape, axes, true);
  ReduceJob job{.sums_rows = reduced.is_innermost()};
  if (reduced.has_whole_packs() || kept.has_whole_packs()) {
    job.packing = job.sums_rows ? ReduceJob::Packing::kTerms : ReduceJob::Packing::kOutputs;
    kept.count_in_packs();
    reduced.count_in_packs();
  }
  const int64_t outputs = element_count(kept.lengths);
  job.terms = element_count(reduced.lengths);
  // Adjacent threads should read adjacent items: of one sum if the last axis is reduced, and otherwise of
  // several.
  const int64_t side_by_side = job.packing == ReduceJob::Packing::kNone ? kWarp : kWarp / 4;
  const int64_t most =
      job.sums_rows ? kBlockThreads : kBlockThreads / std::min(side_by_side, kept.lengths.back());
  const int64_t wanted = std::max(ceil_div(2 * kAmpleThreads, outputs), job.sums_rows ? side_by_side : 1);
  job.threads_of_sum = static_cast<int>(
      std::bit_floor(std::clamp<uint64_t>(std::min(wanted, ceil_div(job.terms, kFewTerms)), 1, most)));
  const int64_t terms_of_thread = job.terms / job.threads_of_sum;
  const int64_t parts =
      may_have_parts && terms_of_thread >= kManyTerms
          ? std::clamp<int64_t>(wanted / job.threads_of_sum, 1, terms_of_thread / (2 * kFewTerms))
          : 1;
  job.part_terms = round_up(ceil_div(job.terms, parts), job.threads_of_sum);
  job.outputs = outputs;
  job.sums = outputs * parts;
  job.kept = to_axes(kept.lengths);
  job.reduced = to_axes(reduced.lengths);
  job.kept_strides = to_strides(kept.strides);
  job.reduced_strides = to_strides(reduced.strides);
  job.divisor = 1;
  return job;
}

LaunchShape shape_of(const ReduceJob& job) {
  const int item_bytes = sizeof(float) * (job.packing == ReduceJob::Packing::kNone ? 1 : kPack);
  return in_blocks(ceil_div(job.sums, kBlockThreads / job.threads_of_sum), kBlockThreads,
                   kBlockThreads * item_bytes);
}

Step plan(const Planning& planning) {
  using Function = ReduceJob::Function;
  const Reduce& op = *planning.node.as<Reduce>();
  const Shape shape = planning.shapes.input(0);
  const int64_t outputs = element_count(planning.shapes.output());
  const int64_t terms = element_count(shape) / outputs;
  const auto finishing = [&](ReduceJob job) {
    job.out = planning.output_memory();
    job.divisor = op.function == Reduce::Function::kMean && terms > 0 ? static_cast<float>(terms) : 1;
    job.takes_root = op.function == Reduce::Function::kL2;
    return job;
  };
  ReduceJob first = divide_work(shape, op.axes(planning.shapes.context()), true);
  first.in = planning.input_memory(0);
  first.function = *function_of(planning.node);
  const int64_t parts = first.sums / first.outputs.value;
  if (parts == 1) return planning.step("reduce", finishing(first), shape_of(first), kBindInAndOut);

  ReduceJob second = finishing(divide_work({parts, outputs}, {0}, false));
  second.function =
      first.function == Function::kMax || first.function == Function::kMin ? first.function : Function::kSum;
  std::vector<Step> steps{
      planning.step("", first, shape_of(first),
                    [](ReduceJob& job, const DeviceCall& call) {
                      job.in.data = call.inputs[0];
                      job.out.data = call.scratch;
                    }),
      planning.step("", second, shape_of(second), [](ReduceJob& job, const DeviceCall& call) {
        job.in.data = call.scratch;
        job.out.data = call.outputs[0];
      })};
  steps[0].scratch_bytes = parts * outputs * sizeof(float);
  return in_sequence("reduce", std::move(steps));
}

const FamilyRegistration kRegistration{
    {[](const Node& node) { return node.as<Reduce>() && function_of(node); },
     plan,
     needs_one_float_result,
     {1}}};

}  // namespace
}  // namespace sardonyx::gpu
