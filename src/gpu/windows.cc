// Convolution and pooling, which rewriting has made channels-last.

#include <algorithm>

#include "gpu/library_step.h"
#include "gpu/movement.h"
#include "ops/fused/channels_last.h"
#include "ops/fused/fused.h"
#include "ops/nn/conv.h"
#include "ops/nn/pool.h"

namespace sardonyx::gpu {
namespace {

std::span<const int64_t> spatial_lengths(const Shape& image) {
  return std::span(image).subspan(1, image.size() - 2);
}

/// Puts axes of length 1 before the window's own, until there are `rank`.
template <class Lists>
void widen(const Window& window, size_t rank, Lists& target) {
  const auto copy = [&](const Ints& from, auto& to, int64_t idle) {
    std::ranges::fill(to, idle);
    std::ranges::copy(from, std::begin(to) + (rank - from.size()));
  };
  copy(window.input, target.input, 1);
  copy(window.output, target.output, 1);
  copy(window.kernel, target.kernel, 1);
  copy(window.strides, target.strides, 1);
  copy(window.dilations, target.dilations, 1);
  copy(window.pads_begin, target.pads_begin, 0);
  copy(window.pads_end, target.pads_end, 0);
}

std::string window_obstacle(const Node& node) {
  return node.input(0)->fact.shape->size() <= 5 ? needs_one_float_result(node)
                                                : "the GPU takes at most three spatial axes";
}

Step plan_pool(const Planning& planning) {
  const Pool& op = *core_as<Pool>(planning.node);
  const Shape input = planning.shapes.input(0);
  const int64_t channels = input.back();
  PoolJob job{.in = planning.input_memory(0),
              .out = planning.output_memory(),
              .channels = channels,
              .packs = element_count(planning.shapes.output()) / channels * ceil_div(channels, kPack),
              .is_packed = channels % kPack == 0,
              .is_max = op.function == Pool::Function::kMax,
              .counts_padding = op.count_include_pad};
  widen(op.resolve(spatial_lengths(input)), 3, job.window);
  return planning.step("pool", job, thread_for_each(job.packs), kBindInAndOut);
}

Tensor pack_filters(const Tensor& weights) { return transposed(weights, to_channels_last(weights.rank())); }

Step plan_convolution(const Planning& planning) {
  const Conv& op = *core_as<Conv>(planning.node);
  const Shape input = planning.shapes.input(0);
  const Shape weights = planning.shapes.input(1);
  const Window window = op.window.resolve(spatial_lengths(input), spatial_axes(weights));
  const Memory memory = planning.output_memory();
  const Options& options = planning.target.options;

  ConvProblem problem{
      memory.type,  options.allows_tf32, options.searches, input.front(),
      input.back(), weights.front(),     op.groups,        std::max(static_cast<int>(window.rank()), 2)};
  widen(window, problem.spatial_rank, problem);
  const auto routine = [&](const Finish& finish) {
    problem.finish = finish;
    const bool is_offered = finish.activation != Finish::Activation::kGeluTanh && element_count(input) > 0 &&
                            element_count(weights) > 0;
    return is_offered ? planning.target.routine(problem) : nullptr;
  };
  ConvJob plain{.x = memory,
                .weights = memory,
                .y = memory,
                .channels = input.back(),
                .filters = weights.front(),
                .groups = op.groups,
                .count = element_count(planning.shapes.output())};
  widen(window, 3, plain.window);

  const bool has_bias =
      Fused::of(planning.node).terms.front().arguments.size() > 2 && planning.shapes.has_input(2);
  LibraryCore core{"cuDNN", has_bias ? std::optional<size_t>(2) : std::nullopt, routine,
                   plain_sums(planning, plain),
                   [packed = planning.packed](const DeviceCall&) { return packed; }};
  if (!planning.packed && element_count(weights) > 0) {
    const DType dtype = planning.shapes.inputs[1]->dtype;
    core.weights_scratch_bytes = element_count(weights) * element_size(dtype);
    core.weights =
        [&backend = planning.target.backend,
         copy = transposition(dtype, weights, to_channels_last(weights.size()))](const DeviceCall& call) {
          copy.enqueue(backend, call.stream, call.inputs[1], call.scratch);
          return call.scratch;
        };
  }
  return plan_with_library(planning, core);
}

bool is_plain_pool(const Node& node) {
  return core_as<Pool>(node) && core_as<Pool>(node)->function != Pool::Function::kLp;
}

const FamilyRegistration kRegistration{
    {is_plain_pool, plan_pool, window_obstacle},
    {has_core<Conv>, plan_convolution, window_obstacle, {}, pack_filters},
};

}  // namespace
}  // namespace sardonyx::gpu
