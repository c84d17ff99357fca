// Softmax, the norms and the Reduce operators.

#include <algorithm>
#include <bit>

#include "gpu/gpu_lowering.h"
#include "ops/nn/normalization.h"
#include "ops/reduce/reduce.h"
#include "ops/reduce/softmax.h"

namespace sardonyx::gpu {
namespace {

const auto kBindNorm = [](auto& job, const DeviceCall& call) {
  kBindInAndOut(job, call);
  job.scale.data = call.inputs[1];
  job.bias.data = call.inputs.size() > 2 ? call.inputs[2] : nullptr;
};

std::string softmax_obstacle(const Node& node) {
  return node.as<Softmax>()->function == Softmax::Function::kHardmax
             ? "the GPU has no kernel for this operator"
             : "";
}

Step plan_softmax(const Planning& planning) {
  const Softmax& op = *planning.node.as<Softmax>();
  const Shape shape = planning.shapes.input(0);
  AxisSplit split = split_at_axis(shape, normalize_axis(op.axis, shape.size()));
  if (op.flattens) split.length *= std::exchange(split.inner, 1);
  const SoftmaxJob job{planning.input_memory(0), planning.output_memory(), split.length, split.inner,
                       op.function == Softmax::Function::kLogSoftmax};
  return planning.step("softmax", job, block_for_each(split.outer * split.inner, split.length / 4),
                       kBindInAndOut);
}

std::string layer_norm_obstacle(const Node& node) {
  const Dims& shape = *node.input(0)->fact.shape;
  const int64_t axis = node.as<LayerNorm>()->axis;
  if (axis >= std::ssize(shape)) return "it normalises over no axis";
  const size_t normalized = shape.size() - normalize_axis(axis, shape.size());
  for (const Wire* wire : std::span(node.inputs()).subspan(1)) {
    if (!wire) continue;
    const Dims& given = *wire->fact.shape;
    for (size_t back = 1; back <= std::max(given.size(), normalized); ++back) {
      const Dim length = back <= given.size() ? given[given.size() - back] : 1;
      const bool fits = back > normalized
                            ? length == 1
                            : length == shape[shape.size() - back] || (length.is_known() && length != 1);
      if (!fits) return "the GPU needs a scale and a bias with exactly the shape that is normalised";
    }
  }
  return needs_one_float_result(node);
}

Step plan_layer_norm(const Planning& planning) {
  const LayerNorm& op = *planning.node.as<LayerNorm>();
  const Shape shape = planning.shapes.input(0);
  const int64_t length = element_count(shape, normalize_axis(op.axis, shape.size()), shape.size());
  const auto threads_of_row = static_cast<int>(std::bit_ceil(
      std::min<uint64_t>(ceil_div(length, int64_t{kPack} * RowNormJob::kHeldPacks), kBlockThreads)));
  const RowNormJob job{.in = planning.input_memory(0),
                       .scale = planning.input_memory(1),
                       .bias = planning.shapes.has_input(2) ? planning.input_memory(2) : Memory{},
                       .out = planning.output_memory(),
                       .rows = element_count(shape) / length,
                       .length = length,
                       .threads_of_row = threads_of_row,
                       .subtracts_mean = !op.is_rms,
                       .epsilon = op.epsilon};
  const int threads = threads_of_row > kWarp ? threads_of_row : 2 * kWarp;
  return planning.step(
      "normalize", job,
      in_blocks(ceil_div(job.rows, threads / threads_of_row), threads, kWarp * sizeof(float)), kBindNorm);
}

Step plan_group_norm(const Planning& planning) {
  const GroupNorm& op = *planning.node.as<GroupNorm>();
  const Shape shape = planning.shapes.input(0);
  const int64_t groups = op.groups == 0 ? shape[1] : op.groups;
  const GroupNormJob job{planning.input_memory(0),
                         planning.input_memory(1),
                         planning.input_memory(2),
                         planning.output_memory(),
                         groups,
                         shape[1] / groups,
                         element_count(shape, 2, shape.size()),
                         op.epsilon};
  return planning.step("normalize", job,
                       block_for_each(shape[0] * groups, job.group_channels * job.pixels / 4), kBindNorm);
}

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

Step plan_reduce(const Planning& planning) {
  const Reduce& op = *planning.node.as<Reduce>();
  const Shape shape = planning.shapes.input(0);
  const Ints axes = op.axes(planning.shapes.context());
  const auto part = [&](bool is_reduced, Axes& lengths, Strides& strides) {
    Shape box = shape;
    for (size_t axis = 0; axis < box.size(); ++axis) {
      if (std::ranges::binary_search(axes, static_cast<int64_t>(axis)) != is_reduced) box[axis] = 1;
    }
    Ints steps = strides_of(shape);
    merge_axes(box, {&steps, 1});
    lengths = to_axes(box);
    strides = to_strides(steps);
    return element_count(box);
  };
  ReduceJob job{.in = planning.input_memory(0),
                .out = planning.output_memory(),
                .function = *function_of(planning.node),
                .takes_root = op.function == Reduce::Function::kL2};
  job.outputs = part(false, job.kept, job.kept_strides);
  job.terms = part(true, job.reduced, job.reduced_strides);
  job.divisor = op.function == Reduce::Function::kMean && job.terms > 0 ? static_cast<float>(job.terms) : 1;
  // Adjacent threads should read adjacent elements: of one sum if the last axis is reduced, and otherwise of
  // several.
  const bool sums_rows = job.reduced_strides.along[job.reduced.rank - 1] == 1;
  const uint64_t threads_of_sum = std::bit_floor(
      std::clamp<uint64_t>(job.terms / 4, 1, sums_rows ? kBlockThreads : kBlockThreads / kWarp));
  job.width = static_cast<int>(kBlockThreads / threads_of_sum);
  return planning.step("reduce", job, block_for_each(ceil_div(job.outputs, job.width), kBlockThreads),
                       kBindInAndOut);
}

const FamilyRegistration kRegistration{
    {has_main_op<Softmax>, plan_softmax, softmax_obstacle},
    {has_main_op<LayerNorm>, plan_layer_norm, layer_norm_obstacle},
    {has_main_op<GroupNorm>, plan_group_norm},
    {[](const Node& node) { return node.as<Reduce>() && function_of(node); },
     plan_reduce,
     needs_one_float_result,
     {1}},
};

}  // namespace
}  // namespace sardonyx::gpu
