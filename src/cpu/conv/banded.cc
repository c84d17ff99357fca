#include "cpu/conv/banded.h"

#include <algorithm>

#include "cpu/conv/chunked.h"
#include "cpu/conv/joined.h"
#include "cpu/kernels/float/depthwise_chunks.h"
#include "cpu/product/sparse_product.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"
#include "passes/fuse/term_function.h"

namespace sardonyx::cpu {
namespace {

// Each image is a product of its own, which needs this many rows to be fast.
constexpr int64_t kLeastPixels = 36;

/// A pointwise convolution, and then a depthwise one.
class Banded final : public Joined {
 public:
  using Joined::Joined;

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return inputs[0]->size() * inputs[split + 1]->shape->front().value() +
           second->multiply_adds(inputs, output_size);
  }
};

/// Whether a value is the result of a Relu, or of a Clip from zero.
bool is_rectified(const Wire& value) {
  const Node* producer = value.producer();
  if (!producer || producer->output() != &value) return false;
  const std::optional<ElementFunction> last = function_of(Fused::of(*producer).terms.back(), *producer);
  return last && (last->opcode == Opcode::kRelu || (last->opcode == Opcode::kClamp && last->alpha == 0));
}

Wires join(const Kernels& kernels, const Node& node, Builder& builder) {
  const Conv* depthwise = convolution_of(&node);
  if (!depthwise || node.input(1)->constant()->dim(0) != depthwise->groups ||
      node.input(1)->constant()->dim(1) != 1 ||
      !suits_chunks(depthwise->window, node.input(1)->constant()->shape()))
    return {};
  const Wire& between = *node.input(0);
  const Conv* pointwise = between.has_one_use() ? convolution_of(between.producer()) : nullptr;
  if (!pointwise || !is_pointwise(*between.producer(), *pointwise)) return {};
  const Dims& shape = shape_of(&between);
  if (shape[1].hint() == 1 || (shape[1] * shape[2]).hint() < kLeastPixels) return {};
  // Alone, the product is faster still if it can skip zeros or round its operands. A chunk is too narrow to
  // skip.
  const Shape& filters = between.producer()->input(1)->constant()->shape();
  if (is_rectified(*between.producer()->input(0)) && suits_sparse_product(kernels, filters[1], filters[0]))
    return {};
  const double bytes = static_cast<double>(product(std::span(shape).subspan(1)).hint()) * sizeof(float);
  if (bfloat16_for(kernels, filters[1]) && bytes <= static_cast<double>(l2_cache_bytes())) return {};
  return Joined::add(builder, "BandedConv", std::make_shared<Banded>(node), node);
}

struct BandedWeights {
  const Kernels& kernels;
  const Banded& op;
  const Conv& depthwise_conv;
  PanelLayout layout;
  PackedFloats pointwise;
  PackedFloats depthwise;
  Epilogue pointwise_epilogue;
  Epilogue depthwise_epilogue;
};

/// Computes pieces of the pointwise result for one task.
class PointwiseSource {
 public:
  PointwiseSource(const BandedWeights& weights, const Epilogue::Bound& epilogue, const KernelContext& outer,
                  int64_t most_pixels)
      : weights_(weights),
        epilogue_(epilogue),
        inputs_(inputs_from(outer, weights.op.split)),
        context_(inputs_, {}, ThreadPool::serial()),
        finishing_(epilogue.destination_aside(context_)),
        rows_(most_pixels) {
    const float* image = floats(context_, 0);
    for (int64_t i = 0; i < most_pixels; ++i) rows_[i] = image + i * weights.layout.depth();
  }

  void operator()(Range pixels, Range channels, float* out, int64_t pitch) const {
    const PanelLayout& layout = weights_.layout;
    Destination sums = finishing_;
    sums.data = out;
    sums.pitch = pitch;
    if (sums.bias) sums.bias += channels.begin;
    layout.multiply_from(
        {.rows = std::span(rows_).first(pixels.size()), .shift = pixels.begin * layout.depth()},
        weights_.pointwise.get(), channels, sums);
    epilogue_.finish_aside(context_, pixels, channels, out, pitch);
  }

 private:
  static std::vector<const Value*> inputs_from(const KernelContext& outer, size_t first) {
    std::vector<const Value*> inputs;
    for (size_t i = first; i < outer.input_count(); ++i)
      inputs.push_back(outer.has_input(i) ? &outer.input_value(i) : nullptr);
    return inputs;
  }

  const BandedWeights& weights_;
  const Epilogue::Bound& epilogue_;
  std::vector<const Value*> inputs_;
  KernelContext context_;
  Destination finishing_;
  std::vector<const Word*> rows_;
};

Step plan(const BandedWeights& weights, const StepShapes& shapes) {
  const Shape input = shapes.input(0);
  const int64_t channels = weights.layout.columns();
  const ConvShapes depthwise{.batch = input[0],
                             .channels = channels,
                             .window = weights.depthwise_conv.window.resolve(std::span(input).subspan(1, 2),
                                                                             spatial_axes(shapes.input(1))),
                             .threads = shapes.threads,
                             .epilogue = weights.depthwise_epilogue.bind(shapes)};
  const Fact between = Fact::tensor(DType::kFloat32, Dims{input[0], input[1], input[2], channels});
  const Epilogue::Bound pointwise =
      weights.pointwise_epilogue.bind({shapes.inputs.subspan(weights.op.split), {&between, 1}});
  const ChunkedConv conv(weights.kernels, weights.depthwise.get(), 1, depthwise, weights.layout.depth());
  const auto run = [&weights, pointwise, conv](KernelContext& context) {
    context.pool().for_each(conv.tasks(), [&](int64_t task, int thread) {
      conv.run(context, task, thread,
               PointwiseSource(weights, pointwise, context, conv.most_source_pixels()));
    });
  };
  return depthwise.epilogue.step("pointwise and depthwise", run, conv.scratch_floats());
}

std::unique_ptr<Kernel> lower_banded(const Lowering& lowering) {
  const auto* op = lowering.as<Banded>();
  if (!op) return nullptr;
  const JoinedNodes nodes(lowering, *op);
  const Tensor& filters = *lowering.node.input(op->split + 1)->constant();
  const Conv& conv = *convolution_of(&nodes.second());
  const PanelLayout layout(lowering.kernels, lowering.kernels.chunks->tiles, filters.dim(1), filters.dim(0));
  const auto fill_pointwise = [&](float* packed) {
    layout.pack({filters.data<float>(), 1, layout.depth()}, packed, lowering.pool);
  };
  const BandedWeights weights{.kernels = lowering.kernels,
                              .op = *op,
                              .depthwise_conv = conv,
                              .layout = layout,
                              .pointwise = lowering.memory.pack(layout.size(), fill_pointwise),
                              .depthwise = pack_chunks({.kernels = lowering.kernels,
                                                        .tensor = *lowering.weights(1),
                                                        .window = conv.window,
                                                        .groups = conv.groups,
                                                        .pool = lowering.pool,
                                                        .memory = &lowering.memory}),
                              .pointwise_epilogue = nodes.epilogue_of(nodes.first(), false),
                              .depthwise_epilogue = nodes.epilogue_of(nodes.second(), false)};
  return make_kernel([weights](const StepShapes& shapes) { return plan(weights, shapes); },
                     {1, op->split + 1});
}

const KernelRegistration kRegistration{lower_banded};

}  // namespace

void join_pointwise_to_depthwise(Graph& graph, const Kernels& kernels) {
  const auto rule = [&](const Node& node, Builder& builder) { return join(kernels, node, builder); };
  apply_rules(graph, Stage::kLower, {{"join", {"ConvChannelsLast", "FusedConvChannelsLast"}, rule}});
}

}  // namespace sardonyx::cpu
