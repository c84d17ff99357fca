// Chooses the algorithm for a convolution.

#include "cpu/conv/convolution.h"

#include "cpu/conv/chunked.h"
#include "ops/fused/channels_last.h"
#include "ops/nn/conv.h"

namespace sardonyx::cpu {
namespace {

ConvShapes conv_shapes(const Conv& conv, const Epilogue& epilogue, const StepShapes& shapes) {
  const Shape input = shapes.input(0);
  const Shape weights = shapes.input(1);
  return {.batch = input.front(),
          .channels = input.back(),
          .window = conv.window.resolve(std::span(input).subspan(1, input.size() - 2), spatial_axes(weights)),
          .threads = shapes.threads,
          .epilogue = epilogue.bind(shapes)};
}

/// The typical size of one output image. The batch plays no part, so that it cannot change a result's bits.
Ints typical_output_size(const Node& node) {
  const Dims& shape = node.output()->fact.shape.value();
  Ints size;
  for (size_t axis = 1; axis + 1 < shape.size(); ++axis)
    size.push_back(std::max<int64_t>(shape[axis].hint(), 1));
  return size;
}

/// Runs a step whose need of scratch memory was not known when the run was planned.
void run_with_own_scratch(const Step& step, const KernelContext& context) {
  std::vector<const Value*> inputs(context.input_count());
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = context.has_input(i) ? &context.input_value(i) : nullptr;
  std::vector<Value> values(context.output_count());
  std::vector<Value*> outputs(values.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (context.has_output(i)) outputs[i] = &(values[i] = context.output(i));
  }
  const std::shared_ptr<float> scratch =
      allocate_floats(static_cast<int64_t>(step.scratch_bytes / sizeof(float)));
  KernelContext own(inputs, outputs, context.pool(), nullptr, reinterpret_cast<std::byte*>(scratch.get()));
  step.run(own);
}

/// Weights that are not constant are packed in each run.
Step plan_with_packing(const Conv& conv, bool by_channel, const Kernels& kernels, const ConvShapes& shapes) {
  // Transforming a weight for Winograd's algorithm costs about as much as it saves on half this many pixels.
  constexpr int64_t kLeastWinogradPixels = 1024;
  const bool tries_winograd = !by_channel && shapes.window.kernel == Ints{3, 3} &&
                              element_count(shapes.window.output) >= kLeastWinogradPixels;
  const auto run = [&conv, by_channel, tries_winograd, &kernels, shapes](KernelContext& context) {
    const ConvWeights weights{.kernels = kernels,
                              .tensor = context.input(1),
                              .window = conv.window,
                              .groups = conv.groups,
                              .pool = context.pool()};
    if (tries_winograd) {
      if (const ConvPlanner planner = winograd_convolution(weights, shapes.window.output))
        return run_with_own_scratch(planner(shapes), context);
    }
    const ConvPlanner planner = by_channel ? depthwise_convolution(weights) : direct_convolution(weights);
    planner(shapes).run(context);
  };
  if (by_channel) return shapes.epilogue.step("depthwise with packing", run);
  return shapes.epilogue.step(tries_winograd ? "winograd or direct with packing" : "direct with packing", run,
                              direct_scratch_floats(shapes));
}

bool has_shallow_filters(const Kernels& kernels, const Wire& weights) {
  const std::optional<Dims>& shape = weights.fact.shape;
  if (!shape || shape->empty()) return false;
  const Dim depth = product(std::span(*shape).subspan(1));
  return depth.is_known() && is_one_block(kernels, depth.value());
}

/// Copying lines of a few channels has a cost for each line and each image, and a long line leaves the cache.
bool suits_copied_lines(const Ints& output_size) {
  constexpr int64_t kLeastSide = 5;
  constexpr int64_t kMostWidth = 512;
  return output_size.back() >= kLeastSide && output_size.back() <= kMostWidth &&
         element_count(output_size) >= kLeastSide * kLeastSide;
}

/// Whether each input has enough uses to repay its copy into a chunk.
bool is_faster_in_chunks(const ConvWeights& weights, const Ints& output_size) {
  if (!suits_chunks(weights.window, weights.tensor.shape()) || !suits_copied_lines(output_size)) return false;
  const int64_t size = weights.group_channels();
  const int64_t lanes = weights.kernels.lanes;
  if (weights.filters() != weights.groups * size || lanes % size != 0) return false;
  // A group that fills a vector does about as well as a product of its own.
  if (size > 1) return weights.groups > 1 && (size < lanes || weights.tensor.shape().back() <= 3);
  constexpr int64_t kLeastStridedChannels = 64;
  return weights.taps() > 9 && weights.filters() % lanes == 0 &&
         (weights.window.stride(1) == 1 || weights.filters() >= kLeastStridedChannels);
}

struct Algorithm {
  ConvPlanner planner;
  bool takes_addend;
};

Algorithm choose_algorithm(const ConvWeights& weights, const Ints& output_size, bool by_channel,
                           bool is_shallow) {
  if (is_faster_in_chunks(weights, output_size)) return {chunked_convolution(weights), false};
  if (by_channel) return {depthwise_convolution(weights), false};
  if (ConvPlanner winograd = winograd_convolution(weights, output_size)) return {std::move(winograd), true};
  ConvPlanner grouped = suits_copied_lines(output_size) ? grouped_convolution(weights) : nullptr;
  return {grouped ? std::move(grouped) : direct_convolution(weights), is_shallow};
}

std::unique_ptr<Kernel> lower_convolution(const Lowering& lowering) {
  const Conv* conv = channels_last<Conv>(lowering.op());
  if (!conv) return nullptr;
  const bool by_channel = has_narrow_groups(*conv, *lowering.node.input(1), lowering.kernels.lanes);
  const bool is_shallow = has_shallow_filters(lowering.kernels, *lowering.node.input(1));
  const Tensor* tensor = lowering.weights(1);
  if (!tensor || !lowering.node.output()->fact.shape) {
    return make_kernel(
        [conv, by_channel,
         epilogue = Epilogue(lowering, convolution_main_op(lowering, !by_channel && is_shallow)),
         &kernels = lowering.kernels](const StepShapes& shapes) {
          return element_count(shapes.input(1)) == 0
                     ? Step{}
                     : plan_with_packing(*conv, by_channel, kernels, conv_shapes(*conv, epilogue, shapes));
        });
  }
  const ConvWeights weights{.kernels = lowering.kernels,
                            .tensor = *tensor,
                            .window = conv->window,
                            .groups = conv->groups,
                            .pool = lowering.pool,
                            .memory = &lowering.memory};
  const auto [planner, takes_addend] =
      choose_algorithm(weights, typical_output_size(lowering.node), by_channel, is_shallow);
  return make_kernel(
      [conv, planner = planner, epilogue = Epilogue(lowering, convolution_main_op(lowering, takes_addend))](
          const StepShapes& shapes) { return planner(conv_shapes(*conv, epilogue, shapes)); },
      {1});
}

const KernelRegistration kRegistration{lower_convolution};

}  // namespace

bool has_narrow_groups(const Conv& conv, const Wire& weights, int64_t lanes) {
  const std::optional<Dims>& shape = weights.fact.shape;
  if (!shape || shape->size() <= 2 || !(*shape)[1].is_known()) return false;
  const int64_t size = (*shape)[1].value();
  const bool is_narrow = size == 1 || (conv.groups > 1 && size > 0 && size < lanes && lanes % size == 0);
  return is_narrow && (*shape)[0] == conv.groups * size;
}

}  // namespace sardonyx::cpu
