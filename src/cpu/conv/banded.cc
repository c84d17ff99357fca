#include "cpu/conv/banded.h"

#include <algorithm>
#include <numeric>

#include "cpu/conv/depthwise.h"
#include "ops/fused/channels_last.h"
#include "ops/nn/conv.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"

namespace sardonyx::cpu {
namespace {

// With shorter lines, the pointwise product has too few rows at a time to be fast.
constexpr int64_t kLeastWidth = 24;
// Beyond this, computing lines twice costs more than keeping them in the cache saves.
constexpr int64_t kLeastLinesPerRepeated = 4;

/// Its inputs are those of the depthwise node, with the pointwise node's image in place of the first, and
/// then those of the pointwise node.
class Banded final : public Op {
 public:
  Banded(const Node& pointwise_node, const Node& depthwise_node)
      : pointwise(pointwise_node.op), depthwise(depthwise_node.op), split(depthwise_node.inputs().size()) {
    whole_.input_count = static_cast<int>(split + pointwise_node.inputs().size());
    std::vector<int> pointwise_arguments(pointwise_node.inputs().size());
    std::iota(pointwise_arguments.begin(), pointwise_arguments.end(), static_cast<int>(split));
    std::vector<int> depthwise_arguments(split);
    std::iota(depthwise_arguments.begin(), depthwise_arguments.end(), 0);
    // The depthwise convolution reads the result of the pointwise one.
    depthwise_arguments.front() = whole_.result_of(0);
    whole_.terms = {{pointwise, pointwise_arguments}, {depthwise, depthwise_arguments}};
    whole_.outputs = {whole_.result_of(1)};
    whole_.is_uniform = false;
  }

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return inputs[0]->size() * inputs[split + 1]->shape->front().value() +
           depthwise->multiply_adds(inputs, output_size);
  }
  void infer(ShapeContext& context) const override { whole_.infer(context); }
  void compute(KernelContext& context) const override { whole_.compute(context); }

  const std::shared_ptr<const Op> pointwise;
  const std::shared_ptr<const Op> depthwise;
  /// Where the pointwise node's inputs start.
  const size_t split;

 private:
  Fused whole_;
};

/// The convolution in a node with one output and constant weights over two spatial axes, or null.
const Conv* convolution_of(const Node* node) {
  if (!node || node->outputs().size() != 1 || !node->input(1) || !node->input(1)->constant()) return nullptr;
  const Tensor& weights = *node->input(1)->constant();
  return weights.rank() == 4 && weights.size() > 0
             ? channels_last<Conv>(Fused::of(*node).terms.front().op.get())
             : nullptr;
}

bool is_pointwise(const Node& node, const Conv& conv) {
  const Tensor& weights = *node.input(1)->constant();
  const auto is_zero = [](int64_t pad) { return pad == 0; };
  // The lines are written to a ring, where an operand that differs from pixel to pixel would not line up.
  const auto is_per_channel = [](const Wire* wire) {
    return !wire || (wire->constant() && (wire->constant()->rank() == 0 ||
                                          wire->constant()->size() == wire->constant()->shape().back()));
  };
  return conv.groups == 1 && weights.size() == weights.dim(0) * weights.dim(1) &&
         conv.window.stride(0) == 1 && conv.window.stride(1) == 1 &&
         std::ranges::all_of(conv.window.pads, is_zero) &&
         std::all_of(node.inputs().begin() + 2, node.inputs().end(), is_per_channel);
}

Wires join(const Node& node, Builder& builder) {
  const Conv* depthwise = convolution_of(&node);
  if (!depthwise || node.input(1)->constant()->dim(0) != depthwise->groups ||
      node.input(1)->constant()->dim(1) != 1)
    return {};
  const Wire& between = *node.input(0);
  const Conv* pointwise = between.has_one_use() ? convolution_of(between.producer()) : nullptr;
  if (!pointwise || !is_pointwise(*between.producer(), *pointwise)) return {};
  const Dims& shape = shape_of(&between);
  const double bytes = static_cast<double>(product(std::span(shape).subspan(1)).hint()) * sizeof(float);
  if (shape[2].hint() < kLeastWidth || bytes <= static_cast<double>(l2_cache_bytes())) return {};
  Wires inputs = node.inputs();
  inputs[0] = between.producer()->input(0);
  inputs.insert(inputs.end(), between.producer()->inputs().begin(), between.producer()->inputs().end());
  return builder.add_op("BandedConv", std::make_shared<Banded>(*between.producer(), node), inputs);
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

/// The lines of the pointwise result that one thread has computed last.
class Ring {
 public:
  Ring(const BandedWeights& weights, const Epilogue::Bound& epilogue, const KernelContext& outer,
       int64_t width, int64_t slots, float* memory)
      : weights_(weights),
        epilogue_(epilogue),
        width_(width),
        held_(slots, -1),
        lines_(Tensor(DType::kFloat32, {slots * width, weights.layout.columns()}, memory)) {
    for (size_t i = weights.op.split; i < outer.input_count(); ++i)
      inputs_.push_back(outer.has_input(i) ? &outer.input_value(i) : nullptr);
  }

  const float* line(int64_t index) {
    const int64_t slot = index % std::ssize(held_);
    Value* output = &lines_;
    const KernelContext context(inputs_, {&output, 1}, ThreadPool::serial());
    const Destination out = epilogue_.destination(context).at(slot * width_, 0);
    if (std::exchange(held_[slot], index) == index || width_ == 0) return out.data;
    const PanelLayout& layout = weights_.layout;
    const Grid grid(layout, width_, 1);
    for (int64_t block = 0; block < grid.size(); ++block) {
      const Range rows = grid.rows(block);
      layout.multiply(floats(context, 0) + (index * width_ + rows.begin) * layout.depth(), layout.depth(),
                      rows.size(), weights_.pointwise.get(), grid.columns(block), out.at(rows.begin, 0));
      epilogue_.finish(context, {slot * width_ + rows.begin, slot * width_ + rows.end}, grid.columns(block));
    }
    return out.data;
  }

 private:
  const BandedWeights& weights_;
  const Epilogue::Bound& epilogue_;
  int64_t width_;
  /// The line in each slot.
  Ints held_;
  Value lines_;
  std::vector<const Value*> inputs_;
};

Epilogue::Bound bind_pointwise(const BandedWeights& weights, const StepShapes& shapes, int64_t slots) {
  const Fact ring =
      Fact::tensor(DType::kFloat32, Dims{1, slots, shapes.input(0)[2], weights.layout.columns()});
  return weights.pointwise_epilogue.bind({shapes.inputs.subspan(weights.op.split), {&ring, 1}});
}

/// For so many threads that their caches hold the whole pointwise result between them.
Step plan_in_two_loops(const BandedWeights& weights, const StepShapes& shapes, const ConvShapes& depthwise) {
  const Shape input = shapes.input(0);
  const int64_t input_lines = input[0] * input[1];
  const int64_t width = input[2];
  const int64_t line_floats = width * depthwise.channels;
  const Epilogue::Bound pointwise = bind_pointwise(weights, shapes, input_lines);
  const DepthwiseLines lines(weights.kernels, weights.depthwise.get(), depthwise);
  const auto run = [=, &weights](KernelContext& context) {
    float* between = scratch_floats(context);
    context.pool().for_ranges(input_lines, line_floats, [&](int64_t begin, int64_t end) {
      Ring whole(weights, pointwise, context, width, input_lines, between);
      for (int64_t line = begin; line < end; ++line) whole.line(line);
    });
    context.pool().for_ranges(lines.count(), line_floats, [&](int64_t begin, int64_t end) {
      DepthwiseLines::Pointers pointers;
      const auto input_line = [&](int64_t index) -> const float* { return between + index * line_floats; };
      for (int64_t line = begin; line < end; ++line)
        lines.compute(context, line, {0, lines.width()}, input_line, pointers);
    });
  };
  return depthwise.epilogue.step("pointwise and depthwise", run, input_lines * line_floats);
}

Step plan(const BandedWeights& weights, const StepShapes& shapes) {
  const Shape input = shapes.input(0);
  const int64_t channels = weights.layout.columns();
  const Window window =
      weights.depthwise_conv.window.resolve(std::span(input).subspan(1, 2), spatial_axes(shapes.input(1)));
  const ConvShapes depthwise{.batch = input[0],
                             .channels = channels,
                             .window = window,
                             .threads = shapes.threads,
                             .epilogue = weights.depthwise_epilogue.bind(shapes)};
  const int64_t width = input[2];
  const int64_t slots = std::clamp<int64_t>(input[1], 1, (window.kernel[0] - 1) * window.dilations[0] + 1);
  const DepthwiseLines lines(weights.kernels, weights.depthwise.get(), depthwise);
  // A thread's bands are adjacent, and each begins by computing the lines above it again.
  const int64_t bands = shapes.threads == 1 ? 1 : std::min(lines.count(), int64_t{2} * shapes.threads);
  const int64_t repeated_lines = (bands - 1) * (slots - window.strides[0]);
  if (repeated_lines * kLeastLinesPerRepeated > input[0] * input[1] && input[1] > 0)
    return plan_in_two_loops(weights, shapes, depthwise);
  const Epilogue::Bound pointwise = bind_pointwise(weights, shapes, slots);
  const int64_t slice = in_whole_lines(slots * width * channels);
  const auto run = [=, &weights](KernelContext& context) {
    context.pool().for_each(bands, [&](int64_t band, int thread) {
      Ring source(weights, pointwise, context, width, slots, scratch_floats(context) + thread * slice);
      DepthwiseLines::Pointers pointers;
      const Range part = share_of(lines.count(), bands, band);
      for (int64_t line = part.begin; line < part.end; ++line) {
        lines.compute(
            context, line, {0, lines.width()}, [&](int64_t index) { return source.line(index); }, pointers);
      }
    });
  };
  return depthwise.epilogue.step("pointwise and depthwise", run, slice * shapes.threads);
}

std::unique_ptr<Kernel> lower_banded(const Lowering& lowering) {
  const auto* op = lowering.as<Banded>();
  if (!op) return nullptr;
  // The two nodes are made again, for their epilogues to look at.
  Graph graph;
  Wires inputs = lowering.node.inputs();
  for (Wire*& wire : inputs) {
    if (!wire) continue;
    const Fact& fact = wire->fact;
    wire = graph.add_wire();
    wire->fact = fact;
  }
  Builder builder(graph);
  inputs[0] = builder
                  .add_op("Pointwise", op->pointwise,
                          Wires(inputs.begin() + static_cast<ptrdiff_t>(op->split), inputs.end()))
                  .front();
  inputs.resize(op->split);
  builder.add_op("Depthwise", op->depthwise, inputs);
  const auto epilogue_of = [&](const Node& node) {
    const Fused fused = Fused::of(node);
    const Lowering part{node, fused, lowering.kernels, lowering.pool, lowering.memory};
    return Epilogue(part, convolution_main_op(part, false));
  };

  const Tensor& filters = *lowering.node.input(op->split + 1)->constant();
  const Conv& conv = *convolution_of(builder.added()[1]);
  const PanelLayout layout(lowering.kernels, filters.dim(1), filters.dim(0));
  const auto fill_pointwise = [&](float* packed) {
    layout.pack({filters.data<float>(), 1, layout.depth()}, packed, lowering.pool);
  };
  const BandedWeights weights{.kernels = lowering.kernels,
                              .op = *op,
                              .depthwise_conv = conv,
                              .layout = layout,
                              .pointwise = lowering.memory.pack(layout.size(), fill_pointwise),
                              .depthwise = pack_depthwise({.kernels = lowering.kernels,
                                                           .tensor = *lowering.weights(1),
                                                           .window = conv.window,
                                                           .groups = conv.groups,
                                                           .pool = lowering.pool,
                                                           .memory = &lowering.memory}),
                              .pointwise_epilogue = epilogue_of(*builder.added()[0]),
                              .depthwise_epilogue = epilogue_of(*builder.added()[1])};
  return make_kernel([weights](const StepShapes& shapes) { return plan(weights, shapes); },
                     {1, op->split + 1});
}

const KernelRegistration kRegistration{lower_banded};

}  // namespace

void join_pointwise_to_depthwise(Graph& graph) {
  apply_rules(graph, Stage::kLower, {{"join", {"ConvChannelsLast", "FusedConvChannelsLast"}, join}});
}

}  // namespace sardonyx::cpu
