// A gate multiplies each channel of an image. A pointwise convolution has far fewer weights than a large
// image has elements, so those are multiplied instead.

#include "cpu/conv/gated.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/conv/joined.h"
#include "passes/core/rule.h"

namespace sardonyx::cpu {
namespace {

// Each task gates the weights for itself, which pays if it has this many times as many pixels as filters.
constexpr int64_t kLeastPixelsPerFilter = 4;
// A weight's product with a gate then neither overflows nor loses digits.
constexpr float kLeastGate = 0x1p-50F;
constexpr float kLeastGatedWeight = 0x1p-70F;

bool are_zero_or_within(std::span<const float> values, float least, float greatest) {
  return std::ranges::all_of(values, [=](float value) {
    return value == 0 || (std::abs(value) >= least && std::abs(value) <= greatest);
  });
}

/// A Mul, and then a pointwise convolution.
class Gated final : public Joined {
 public:
  Gated(const Node& convolution, size_t image_index)
      : Joined(convolution), image(split + image_index), gate(split + 1 - image_index) {}

  /// Inputs of [batch, height, width, channels], and of [batch, 1, 1, channels].
  const size_t image;
  const size_t gate;
};

bool is_gate_of(const Wire& gate, const Wire& image) {
  const std::optional<Dims>& shape = image.fact.shape;
  return shape && shape->size() == 4 && gate.fact.shape == Dims{shape->front(), 1, 1, shape->back()};
}

Wires join_gate(const Kernels& kernels, const Node& node, Builder& builder) {
  const Conv* conv = convolution_of(&node);
  if (!conv || !is_pointwise(node, *conv) || !node.input(0)->has_one_use()) return {};
  const Node* product = node.input(0)->producer();
  if (!product || !product->is("Mul") || node.input(0)->fact.dtype != DType::kFloat32) return {};
  const size_t image = is_gate_of(*product->input(1), *product->input(0)) ? 0 : 1;
  if (!is_gate_of(*product->input(1 - image), *product->input(image))) return {};

  const Tensor& weights = *node.input(1)->constant();
  const Dims& shape = product->input(image)->fact.shape.value();
  // Other tiles suit fewer filters, or rounded operands.
  if (weights.dim(0) < kernels.lanes || bfloat16_for(kernels, weights.dim(1)) ||
      (shape[1] * shape[2]).hint() < 2 * kLeastPixelsPerFilter * weights.dim(0) ||
      !are_zero_or_within(weights.values<float>(), kLeastGatedWeight, std::numeric_limits<float>::max()))
    return {};
  return Joined::add(builder, "GatedConv", std::make_shared<Gated>(node, image), node);
}

/// A task takes a band of one sample's pixels.
class GatedStep {
 public:
  GatedStep(const Kernels& kernels, const Gated& op, const DirectWeights& weights, const Epilogue& epilogue,
            const StepShapes& shapes)
      : kernels_(kernels),
        op_(op),
        weights_(weights),
        epilogue_(epilogue.bind(shapes)),
        batch_(shapes.input(op.image).front()),
        pixels_(epilogue_.rows() / batch_),
        bands_(shapes.threads == 1 ? 1 : count_bands(shapes.threads)),
        slice_(in_whole_lines(std::max(weights.layout.size(), kRowsGatedAtOnce * weights.layout.depth()))) {}

  Step step(int threads) const { return epilogue_.step("gate and pointwise", *this, slice_ * threads); }

  void operator()(KernelContext& context) const {
    const int64_t depth = weights_.layout.depth();
    context.pool().for_each(batch_ * bands_, [&](int64_t task, int thread) {
      const int64_t sample = task / bands_;
      const Range band = share_of(pixels_, bands_, task % bands_);
      const Range rows{sample * pixels_ + band.begin, sample * pixels_ + band.end};
      const std::span gate(floats(context, op_.gate) + sample * depth, depth);
      float* scratch = scratch_floats(context) + thread * slice_;
      if (are_zero_or_within(gate, kLeastGate, 1)) return gate_weights(context, rows, gate.data(), scratch);
      gate_pixels(context, rows, gate.data(), scratch);
    });
  }

 private:
  static constexpr int64_t kRowsGatedAtOnce = 24;

  int64_t count_bands(int64_t threads) const {
    const int64_t cheap_bands = pixels_ / (kLeastPixelsPerFilter * weights_.layout.columns());
    const int64_t tasks_of_thread = cheap_bands * batch_ >= 2 * threads ? 2 : 1;
    return std::min(ceil_div(tasks_of_thread * threads, batch_),
                    ceil_div(pixels_, weights_.layout.tile_rows()));
  }

  void gate_weights(const KernelContext& context, Range rows, const float* gate, float* gated) const {
    const PanelLayout& layout = weights_.layout;
    for (int64_t panel = 0; panel < layout.panels(); ++panel) {
      const int64_t width = layout.stored_width(panel);
      layout.for_blocks(panel, [&](int64_t first_channel, int64_t channels, int64_t offset) {
        kernels_.elementwise({.opcode = Opcode::kMul,
                              .a = {weights_.data.get() + offset, width},
                              .b = {.data = gate + first_channel, .pitch = 1, .is_splat = true},
                              .out = gated + offset,
                              .out_pitch = width,
                              .rows = channels,
                              .columns = width});
      });
    }
    multiply(context, floats(context, op_.image) + rows.begin * layout.depth(), rows, gated);
  }

  /// As the file does.
  void gate_pixels(const KernelContext& context, Range rows, const float* gate, float* gated) const {
    const int64_t depth = weights_.layout.depth();
    for (int64_t first = rows.begin; first < rows.end; first += kRowsGatedAtOnce) {
      const Range part{first, std::min(first + kRowsGatedAtOnce, rows.end)};
      kernels_.elementwise({.opcode = Opcode::kMul,
                            .a = {floats(context, op_.image) + first * depth, depth},
                            .b = {gate},
                            .out = gated,
                            .out_pitch = depth,
                            .rows = part.size(),
                            .columns = depth});
      multiply(context, gated, part, weights_.data.get());
    }
  }

  /// `left` is the first of the rows.
  void multiply(const KernelContext& context, const float* left, Range rows, const float* packed) const {
    const PanelLayout& layout = weights_.layout;
    const Destination out = epilogue_.destination(context).at(rows.begin, 0);
    const Grid grid(layout, rows.size(), 1);
    for (int64_t block = 0; block < grid.size(); ++block) {
      const Range part = grid.rows(block);
      layout.multiply(left + part.begin * layout.depth(), layout.depth(), part.size(), packed,
                      grid.columns(block), out.at(part.begin, 0));
      epilogue_.finish(context, {rows.begin + part.begin, rows.begin + part.end}, grid.columns(block));
    }
  }

  const Kernels& kernels_;
  const Gated& op_;
  const DirectWeights& weights_;
  Epilogue::Bound epilogue_;
  int64_t batch_;
  int64_t pixels_;
  int64_t bands_;
  int64_t slice_;
};

std::unique_ptr<Kernel> lower_gated(const Lowering& lowering) {
  const auto* op = lowering.as<Gated>();
  if (!op) return nullptr;
  const JoinedNodes nodes(lowering, *op);
  const Kernels& kernels = lowering.kernels;
  const Tensor& filters = *lowering.weights(1);
  const int64_t depth = filters.dim(1);
  const DirectWeights weights =
      DirectWeights::of_matrix(kernels, kernels.float_tiles, {filters.data<float>(), 1, depth}, depth,
                               filters.dim(0), lowering.pool, &lowering.memory)
          .skipping_zeros(lowering.pool, lowering.memory);
  const Epilogue epilogue = nodes.epilogue_of(nodes.second(), is_one_block(kernels, depth));
  return make_kernel(
      [&kernels, op, weights, epilogue](const StepShapes& shapes) {
        return GatedStep(kernels, *op, weights, epilogue, shapes).step(shapes.threads);
      },
      {1});
}

const KernelRegistration kRegistration{lower_gated};

}  // namespace

void join_gates_to_pointwise(Graph& graph, const Kernels& kernels) {
  const auto rule = [&](const Node& node, Builder& builder) { return join_gate(kernels, node, builder); };
  apply_rules(graph, Stage::kLower, {{"join_gate", {"ConvChannelsLast", "FusedConvChannelsLast"}, rule}});
}

}  // namespace sardonyx::cpu
