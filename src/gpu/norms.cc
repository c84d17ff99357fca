// Softmax and the norms.

#include <algorithm>
#include <bit>

#include "gpu/gpu_lowering.h"
#include "ops/nn/normalization.h"
#include "ops/reduce/softmax.h"

namespace sardonyx::gpu {
namespace {

const auto kBindNorm = [](auto& job, const DeviceCall& call) {
  kBindInAndOut(job, call);
  job.scale.data = call.inputs[1];
  job.bias.data = call.inputs.size() > 2 ? call.inputs[2] : nullptr;
};

/// The lines of [count / inner, length, inner], each in at most `most_parts`.
Lines lines_of(int64_t count, int64_t length, int64_t inner = 1, int64_t most_parts = 1) {
  constexpr int64_t kHeldByBlock = int64_t{Lines::kHeld} * kBlockThreads;
  // Enough threads for adjacent columns to keep the memory busy, although each has a whole line.
  constexpr int64_t kManyColumns = 1 << 14;
  const int64_t part_length = std::min(length, round_up(ceil_div(length, most_parts), kHeldByBlock));
  const int64_t parts = ceil_div(length, part_length);
  const int64_t share = count * length >= kAmpleThreads * Lines::kHeld ? Lines::kHeld : kPack;
  const bool takes_whole_columns = inner > 1 && (length <= Lines::kHeld || count >= kManyColumns);
  const auto threads = static_cast<int>(
      takes_whole_columns ? 1
                          : std::bit_ceil(std::min<uint64_t>(ceil_div(part_length, share), kBlockThreads)));
  return {.length = length,
          .inner = inner,
          .parts = parts,
          .part_length = part_length,
          .pieces = count * parts,
          .threads = threads,
          .threads_divisor = threads,
          .is_packed = inner == 1 && length % kPack == 0};
}

LaunchShape shape_of(const Lines& lines) {
  const int threads = lines.threads > kWarp ? lines.threads : 4 * kWarp;
  return in_blocks(ceil_div(lines.pieces, threads / lines.threads), threads, kWarp * sizeof(float));
}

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
  const SoftmaxJob job{planning.input_memory(0), planning.output_memory(),
                       lines_of(split.outer * split.inner, split.length, split.inner),
                       op.function == Softmax::Function::kLogSoftmax};
  return planning.step("softmax", job, shape_of(job.lines), kBindInAndOut);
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
  const int64_t pixels = element_count(shape, 2, shape.size());
  // Each piece of a plane reads the moments of all its group's parts.
  constexpr int64_t kMostParts = 256;
  GroupNormJob job{
      .in = planning.input_memory(0),
      .scale = planning.input_memory(1),
      .bias = planning.input_memory(2),
      .out = planning.output_memory(),
      .groups = lines_of(shape[0] * groups, shape[1] / groups * pixels, 1, std::min(kMostParts, pixels)),
      .planes = lines_of(shape[0] * shape[1], pixels, 1, pixels),
      .channels = shape[1],
      .group_channels = shape[1] / groups,
      .epsilon = op.epsilon,
      .measures = true};
  const auto bind = [](GroupNormJob& bound, const DeviceCall& call) {
    kBindNorm(bound, call);
    bound.moments = reinterpret_cast<GroupNormJob::Moments*>(call.scratch);
  };
  Step measuring = planning.step("", job, shape_of(job.groups), bind);
  measuring.scratch_bytes = job.groups.pieces * sizeof(GroupNormJob::Moments);
  job.measures = false;
  return in_sequence("normalize", {measuring, planning.step("", job, shape_of(job.planes), bind)});
}

const FamilyRegistration kRegistration{
    {has_main_op<Softmax>, plan_softmax, softmax_obstacle},
    {has_main_op<LayerNorm>, plan_layer_norm, layer_norm_obstacle},
    {has_main_op<GroupNorm>, plan_group_norm},
};

}  // namespace
}  // namespace sardonyx::gpu
