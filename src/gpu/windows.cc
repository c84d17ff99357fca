// Convolution and pooling, in the layouts that layout.h has chosen.

#include <algorithm>

#include "gpu/chain.h"
#include "gpu/even_padding.h"
#include "gpu/layout.h"
#include "gpu/library_step.h"
#include "gpu/movement.h"
#include "ops/fused/channels_last.h"
#include "ops/fused/fused.h"
#include "ops/nn/conv.h"
#include "ops/nn/pool.h"
#include "passes/fuse/elementwise.h"

namespace sardonyx::gpu {
namespace {

/// Only what is channels-last is ever fused.
bool is_channels_first(const Node& node) { return main_op_of(node) == node.op.get(); }

/// With its channels last, wherever they lie.
Shape image_lengths(const Node& node, const Shape& shape) {
  return is_channels_first(node) ? permuted(shape, to_channels_last(shape.size())) : shape;
}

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

bool is_plain(const Window3& window) {
  constexpr int64_t kLongest = 1 << 28;
  if (window.input[0] != 1 || window.output[0] != 1 || window.kernel[0] != 1 || window.pads_begin[0] != 0)
    return false;
  return std::ranges::all_of(std::array{1, 2}, [&](int axis) {
    return window.dilations[axis] == 1 &&
           std::max({window.input[axis], window.kernel[axis], window.strides[axis],
                     std::abs(window.pads_begin[axis]), std::abs(window.pads_end[axis])}) < kLongest;
  });
}

Step plan_pool(const Planning& planning) {
  const Pool& op = *main_op_as<Pool>(planning.node);
  const Shape input = image_lengths(planning.node, planning.shapes.input(0));
  // With channels first, each channel is an image of its own.
  const int64_t channels = is_channels_first(planning.node) ? 1 : input.back();
  PoolJob job{.in = planning.input_memory(0),
              .out = planning.output_memory(),
              .channels = channels,
              .packs = element_count(planning.shapes.output()) / channels * ceil_div(channels, kPack),
              .packs_of_pixel = ceil_div(channels, kPack),
              .is_packed = channels % kPack == 0,
              .is_max = op.function == Pool::Function::kMax,
              .counts_padding = op.count_include_pad};
  widen(op.resolve(spatial_lengths(input)), 3, job.window);
  job.output_height = job.window.output[1];
  job.output_width = job.window.output[2];
  job.is_plain = (job.is_packed || channels == 1) && is_plain(job.window);
  return planning.step("pool", job, thread_for_each(job.packs), kBindInAndOut);
}

Tensor pack_filters(const Tensor& weights) { return transposed(weights, to_channels_last(weights.rank())); }

std::optional<size_t> own_bias(const Planning& planning) {
  const bool has_bias =
      Fused::of(planning.node).terms.front().arguments.size() > 2 && planning.shapes.has_input(2);
  return has_bias ? std::optional<size_t>(2) : std::nullopt;
}

Tensor pack_taps(const Tensor& weights) { return transposed(weights, Ints{1, 2, 3, 0}); }

Step plan_depthwise(const Planning& planning) {
  const Node& node = planning.node;
  const Fused fused = Fused::of(node);
  const LeadingSums sums = find_leading_sums(node, fused, own_bias(planning), false);
  const std::optional<Activation> activation =
      continues_alone(fused, sums.next_term) ? activation_of(node, fused, sums.next_term) : std::nullopt;
  const size_t next_term = sums.next_term + (activation ? 1 : 0);
  const size_t output = output_of_term(fused, next_term - 1).value_or(0);

  const Shape input = planning.shapes.input(0);
  const Shape weights = planning.shapes.input(1);
  const Shape result = planning.shapes.output();
  const Memory memory = planning.output_memory();
  DepthwiseJob job{.in = memory,
                   .weights = {const_cast<void*>(planning.packed), memory.type},
                   .bias = memory,
                   .out = memory,
                   .activation = activation.value_or(Activation{}),
                   .packs_of_pixel = result[3] / kPack};
  job.threads = result[0] * result[1] * ceil_div(result[2], DepthwiseJob::kPixels) * job.packs_of_pixel;
  widen(main_op_as<Conv>(node)->window.resolve(spatial_lengths(input), spatial_axes(weights)), 3, job.window);
  // Small blocks spread a small image over more of the GPU.
  constexpr int kThreads = 2 * kWarp;
  std::vector<Step> steps{
      planning.step("", job, in_blocks(ceil_div(job.threads, kThreads), kThreads, 0),
                    [output, bias = sums.bias_input](DepthwiseJob& bound, const DeviceCall& call) {
                      bound.in.data = call.inputs[0];
                      bound.bias.data = bias ? call.inputs[*bias] : nullptr;
                      bound.out.data = call.outputs[output];
                    })};
  Chain rest(planning);
  rest.add_terms(fused, next_term, rest.output(output));
  if (!rest.is_empty()) steps.push_back(rest.finish());
  return in_sequence("depthwise", std::move(steps));
}

/// The library cannot crop less than nothing, but it rounds down, which leaves room for some output padding.
bool fit_transposed_window(ConvProblem& problem) {
  for (int axis = 0; axis < problem.spatial_rank; ++axis) {
    if (problem.pads_begin[axis] < 0 || problem.pads_end[axis] <= -problem.strides[axis]) return false;
    problem.pads_end[axis] = std::max<int64_t>(problem.pads_end[axis], 0);
  }
  return true;
}

Step plan_convolution(const Planning& planning) {
  const Conv* forward = main_op_as<Conv>(planning.node);
  const ConvTranspose* backward = main_op_as<ConvTranspose>(planning.node);
  const Shape input = image_lengths(planning.node, planning.shapes.input(0));
  const Shape weights = planning.shapes.input(1);
  const Window window = forward ? forward->window.resolve(spatial_lengths(input), spatial_axes(weights))
                                : backward->resolve(spatial_lengths(input), spatial_axes(weights));
  const Memory memory = planning.output_memory();
  const Options& options = planning.target.options;

  ConvProblem problem{.type = memory.type,
                      .allows_tf32 = options.allows_tf32,
                      .searches = options.searches,
                      .batch = input.front(),
                      .channels = input.back(),
                      .filters = image_lengths(planning.node, planning.shapes.output()).back(),
                      .groups = forward ? forward->groups : backward->groups,
                      .spatial_rank = std::max(static_cast<int>(window.rank()), 2),
                      .is_transposed = !forward,
                      .is_channels_first = is_channels_first(planning.node)};
  require(!problem.is_channels_first || !own_bias(planning),
          "a channels-first convolution has kept its bias");
  widen(window, problem.spatial_rank, problem);
  const bool suits_library =
      element_count(input) > 0 && element_count(weights) > 0 && (forward || fit_transposed_window(problem));
  const auto routine = [&](const Finish& finish) {
    problem.finish = finish;
    const bool is_offered = suits_library && finish.activation != Finish::Activation::kGeluTanh;
    return is_offered ? convolution_routine(planning.target, problem, planning.shapes.outputs[0].dtype)
                      : nullptr;
  };
  ConvJob plain{.x = memory,
                .weights = memory,
                .y = memory,
                .channels = input.back(),
                .filters = problem.filters,
                .groups = problem.groups,
                .is_transposed = problem.is_transposed,
                .is_channels_first = problem.is_channels_first,
                .count = element_count(planning.shapes.output())};
  widen(window, 3, plain.window);

  LibraryOp main_op{"cuDNN", own_bias(planning), routine, plain_sums(planning, plain),
                    [packed = planning.packed](const DeviceCall&) { return packed; }};
  if (planning.packed && suits_library) main_op.as_convolution = problem;
  if (problem.is_channels_first) {
    main_op.weights = [](const DeviceCall& call) { return call.inputs[1]; };
  } else if (!planning.packed && element_count(weights) > 0) {
    const DType dtype = planning.shapes.inputs[1]->dtype;
    main_op.weights_scratch_bytes = element_count(weights) * element_size(dtype);
    main_op.weights =
        [&backend = planning.target.backend,
         copy = transposition(dtype, weights, to_channels_last(weights.size()))](const DeviceCall& call) {
          copy.enqueue(backend, call.stream, call.inputs[1], call.scratch);
          return call.scratch;
        };
  }
  return plan_with_library(planning, main_op);
}

bool is_plain_pool(const Node& node) {
  return main_op_as<Pool>(node) && main_op_as<Pool>(node)->function != Pool::Function::kLp;
}

bool is_convolution(const Node& node) { return has_main_op<Conv>(node) || has_main_op<ConvTranspose>(node); }

bool is_for_our_kernel(const Node& node) { return is_depthwise(node) && !is_channels_first(node); }

bool is_for_library_channels_last(const Node& node) {
  return is_convolution(node) && !is_channels_first(node) && !is_depthwise(node);
}

bool is_for_library_channels_first(const Node& node) {
  return is_convolution(node) && is_channels_first(node);
}

const FamilyRegistration kRegistration{
    {is_plain_pool, plan_pool, window_obstacle},
    {is_for_our_kernel, plan_depthwise, window_obstacle, {}, pack_taps},
    {is_for_library_channels_last, plan_convolution, window_obstacle, {}, pack_filters},
    {is_for_library_channels_first, plan_convolution, window_obstacle},
};

}  // namespace
}  // namespace sardonyx::gpu
