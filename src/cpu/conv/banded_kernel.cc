// Computes a Banded, and what continues it, a strip of lines at a time.

#include <algorithm>

#include "cpu/conv/banded.h"
#include "cpu/conv/chunked.h"
#include "cpu/kernels/float/depthwise_chunks.h"

namespace sardonyx::cpu {
namespace {

// More planes at once could compete for one set of the cache.
constexpr int64_t kPlanesAtOnce = 8;

/// The pointwise convolution after the depthwise one.
struct Projection {
  DirectWeights weights;
  Epilogue epilogue;
};

struct BandedWeights {
  const Kernels& kernels;
  const Banded& op;
  /// Where the inputs of `op` start. Unless that is zero, it is continued.
  size_t first_input;
  const Conv& depthwise_conv;
  PanelLayout layout;
  PackedFloats pointwise;
  PackedFloats depthwise;
  Epilogue pointwise_epilogue;
  Epilogue depthwise_epilogue;
  std::optional<Projection> projection;

  bool reads_planes() const { return op.transpose != nullptr; }
  bool is_continued() const { return first_input > 0; }
};

/// The context of a joined node that is not the last. It has no outputs.
class InnerContext {
 public:
  InnerContext(const KernelContext& outer, size_t first_input)
      : inputs_(inputs_from(outer, first_input)),
        context_(inputs_, {}, ThreadPool::serial(), nullptr, outer.scratch()) {}

  const KernelContext& get() const { return context_; }

 private:
  static std::vector<const Value*> inputs_from(const KernelContext& outer, size_t first) {
    std::vector<const Value*> inputs;
    for (size_t i = first; i < outer.input_count(); ++i)
      inputs.push_back(outer.has_input(i) ? &outer.input_value(i) : nullptr);
    return inputs;
  }

  std::vector<const Value*> inputs_;
  KernelContext context_;
};

/// Computes pieces of the pointwise result for one task.
class PointwiseSource {
 public:
  /// `strip` has room for the pixels of a planar input.
  PointwiseSource(const BandedWeights& weights, const Epilogue::Bound& epilogue, const KernelContext& context,
                  int64_t most_pixels, float* strip)
      : weights_(weights),
        epilogue_(epilogue),
        context_(context),
        finishing_(epilogue.destination_aside(context)),
        strip_(strip),
        rows_(most_pixels) {
    const float* image = weights.reads_planes() ? strip : floats(context, 0);
    for (int64_t i = 0; i < most_pixels; ++i) rows_[i] = image + i * weights.layout.depth();
  }

  /// Brings the channels of these pixels together, if they are in planes of that size.
  void start_strip(Range pixels, int64_t plane) {
    if (!weights_.reads_planes() || pixels.size() == 0) return;
    const int64_t depth = weights_.layout.depth();
    const float* planes = floats(context_, 0) + pixels.begin / plane * plane * depth + pixels.begin % plane;
    for (int64_t channel = 0; channel < depth; channel += kPlanesAtOnce) {
      weights_.kernels.transpose(planes + channel * plane, plane, std::min(kPlanesAtOnce, depth - channel),
                                 pixels.size(), strip_ + channel, depth);
    }
    first_pixel_ = pixels.begin;
  }

  void operator()(Range pixels, Range channels, float* out, int64_t pitch) const {
    const PanelLayout& layout = weights_.layout;
    Destination sums = finishing_;
    sums.data = out;
    sums.pitch = pitch;
    if (sums.bias) sums.bias += channels.begin;
    layout.multiply_from({.rows = std::span(rows_).first(pixels.size()),
                          .shift = (pixels.begin - first_pixel_) * layout.depth()},
                         weights_.pointwise.get(), channels, sums);
    epilogue_.finish_aside(context_, pixels, channels, out, pitch);
  }

 private:
  const BandedWeights& weights_;
  const Epilogue::Bound& epilogue_;
  const KernelContext& context_;
  Destination finishing_;
  float* strip_;
  std::vector<const Word*> rows_;
  /// The one that `rows_` start at.
  int64_t first_pixel_ = 0;
};

ConvShapes depthwise_shapes(const BandedWeights& weights, const StepShapes& shapes) {
  const Shape input = shapes.input(0);
  const int64_t channels = weights.layout.columns();
  const Window window =
      weights.depthwise_conv.window.resolve(std::span(input).subspan(weights.reads_planes() ? 2 : 1, 2),
                                            spatial_axes(shapes.input(weights.first_input + 1)));
  const Fact result =
      Fact::tensor(DType::kFloat32, Dims{input[0], window.output[0], window.output[1], channels});
  const StepShapes inner{shapes.inputs.subspan(weights.first_input), {&result, 1}};
  return {.batch = input[0],
          .channels = channels,
          .window = window,
          .threads = shapes.threads,
          .epilogue = weights.depthwise_epilogue.bind(weights.is_continued() ? inner : shapes)};
}

class BandedStep {
 public:
  BandedStep(const BandedWeights& weights, const StepShapes& shapes)
      : weights_(weights),
        depthwise_(depthwise_shapes(weights, shapes)),
        conv_(weights.kernels, weights.depthwise.get(), 1, depthwise_, weights.layout.depth(),
              weights.is_continued()),
        strip_size_(
            weights.reads_planes() ? in_whole_lines(conv_.most_strip_inputs() * weights.layout.depth()) : 0) {
    const Ints& size = depthwise_.window.input;
    const Fact between =
        Fact::tensor(DType::kFloat32, Dims{depthwise_.batch, size[0], size[1], depthwise_.channels});
    pointwise_ = weights.pointwise_epilogue.bind(
        {shapes.inputs.subspan(weights.first_input + weights.op.split), {&between, 1}});
    if (weights.projection) projection_ = weights.projection->epilogue.bind(shapes);
  }

  Step step() const {
    const int64_t scratch = conv_.scratch_floats() + depthwise_.threads * strip_size_;
    const std::string name =
        std::string(weights_.reads_planes() ? "from planes, " : "") + "pointwise and depthwise";
    if (weights_.projection) return projection_.step(name + ", then pointwise", *this, scratch);
    if (!weights_.is_continued()) return depthwise_.epilogue.step(name, *this, scratch);
    return {.description = name + ", to planes", .run = *this, .scratch_bytes = scratch * sizeof(float)};
  }

  void operator()(KernelContext& context) const {
    const InnerContext pointwise(context, weights_.first_input + weights_.op.split);
    const std::optional<InnerContext> inner =
        weights_.is_continued() ? std::make_optional<InnerContext>(context, weights_.first_input)
                                : std::nullopt;
    const int64_t input_plane = element_count(depthwise_.window.input);
    const auto finish = [&](Range pixels, const float* strip) {
      weights_.projection ? project(context, pixels, strip) : write_planes(context, pixels, strip);
    };
    context.pool().for_each(conv_.tasks(), [&](int64_t task, int thread) {
      PointwiseSource source(weights_, pointwise_, pointwise.get(), conv_.most_source_pixels(),
                             cpu::scratch_floats(context) + conv_.scratch_floats() + thread * strip_size_);
      const auto start = [&](Range pixels) { source.start_strip(pixels, input_plane); };
      const ChunkedConv::StripEnds ends{start, finish};
      conv_.run(inner ? inner->get() : context, task, thread, source, &ends);
    });
  }

 private:
  void project(const KernelContext& context, Range pixels, const float* strip) const {
    const DirectWeights& weights = weights_.projection->weights;
    const Range filters{0, weights.layout.columns()};
    weights.layout.multiply(strip, depthwise_.channels, pixels.size(), weights.group(0), filters,
                            projection_.destination(context).at(pixels.begin, 0));
    projection_.finish(context, pixels, filters);
  }

  void write_planes(const KernelContext& context, Range pixels, const float* strip) const {
    const int64_t channels = depthwise_.channels;
    const int64_t plane = element_count(depthwise_.window.output);
    float* planes = reinterpret_cast<float*>(context.output(0).bytes()) +
                    pixels.begin / plane * plane * channels + pixels.begin % plane;
    for (int64_t channel = 0; channel < channels; channel += kPlanesAtOnce) {
      weights_.kernels.transpose(strip + channel, channels, pixels.size(),
                                 std::min(kPlanesAtOnce, channels - channel), planes + channel * plane,
                                 plane);
    }
  }

  const BandedWeights& weights_;
  ConvShapes depthwise_;
  ChunkedConv conv_;
  /// Of each thread's copy of a planar input.
  int64_t strip_size_;
  Epilogue::Bound pointwise_;
  Epilogue::Bound projection_;
};

std::unique_ptr<Kernel> make_banded_kernel(const Lowering& lowering, const Banded& op, size_t first_input,
                                           std::optional<Projection> projection) {
  const JoinedNodes nodes(lowering, op);
  const Tensor& filters = *lowering.node.input(op.split + 1)->constant();
  const Conv& conv = *convolution_of(&nodes.second());
  const PanelLayout layout(lowering.kernels, lowering.kernels.chunks->tiles, filters.dim(1), filters.dim(0));
  const auto fill_pointwise = [&](float* packed) {
    layout.pack({filters.data<float>(), 1, layout.depth()}, packed, lowering.pool);
  };
  const BandedWeights weights{.kernels = lowering.kernels,
                              .op = op,
                              .first_input = first_input,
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
                              .depthwise_epilogue = nodes.epilogue_of(nodes.second(), false),
                              .projection = std::move(projection)};
  std::vector<size_t> packed_inputs{first_input + 1, first_input + op.split + 1};
  if (weights.projection) packed_inputs.push_back(1);
  return make_kernel([weights](const StepShapes& shapes) { return BandedStep(weights, shapes).step(); },
                     packed_inputs);
}

Projection pack_projection(const Lowering& lowering, const JoinedNodes& nodes) {
  const Tensor& filters = *lowering.weights(1);
  const int64_t depth = filters.dim(1);
  return {.weights = DirectWeights::of_matrix(lowering.kernels, lowering.kernels.float_tiles,
                                              {filters.data<float>(), 1, depth}, depth, filters.dim(0),
                                              lowering.pool, &lowering.memory)
                         .skipping_zeros(lowering.pool, lowering.memory),
          .epilogue = nodes.epilogue_of(nodes.second(), is_one_block(lowering.kernels, depth))};
}

std::unique_ptr<Kernel> lower_banded(const Lowering& lowering) {
  if (const auto* banded = lowering.as<Banded>())
    return make_banded_kernel(lowering, *banded, 0, std::nullopt);
  const auto* op = lowering.as<ContinuedBanded>();
  if (!op) return nullptr;
  const JoinedNodes nodes(lowering, *op);
  const Fused fused = Fused::of(nodes.first());
  const Lowering inner{nodes.first(), fused, lowering.kernels, lowering.pool, lowering.memory};
  return make_banded_kernel(
      inner, *inner.as<Banded>(), op->split,
      op->ends_in_product() ? std::optional(pack_projection(lowering, nodes)) : std::nullopt);
}

const KernelRegistration kRegistration{lower_banded};

}  // namespace
}  // namespace sardonyx::cpu
