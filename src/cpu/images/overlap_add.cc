// Col2Im and planar transposed convolutions, which add a plane of values to the output for each tap. With a
// stride along the rows, each phase of a block of outputs is summed apart, and then the phases are
// interleaved.

#include <algorithm>

#include "base/short_vector.h"
#include "cpu/cpu_lowering.h"
#include "cpu/kernels/images/images.h"
#include "cpu/product/gemm.h"
#include "cpu/row_math.h"
#include "ops/nn/conv.h"

namespace sardonyx::cpu {
namespace {

/// out[i * phases + phase] = rows[phase * pitch + i] + bias
void interleave_with_bias(const float* rows, int64_t pitch, int64_t phases, int64_t count, float bias,
                          float* out) {
  int64_t done = 0;
  for (; phases == 2 && done + kShortLanes<float> <= count; done += kShortLanes<float>) {
    const ShortVector<float> even = load_short(rows + done) + bias;
    const ShortVector<float> odd = load_short(rows + pitch + done) + bias;
    store_short(pick_short<0, 4, 1, 5>(even, odd), out + 2 * done);
    store_short(pick_short<2, 6, 3, 7>(even, odd), out + 2 * done + kShortLanes<float>);
  }
  for (int64_t phase = 0; phase < phases; ++phase) {
    for (int64_t i = done; i < count; ++i) out[i * phases + phase] = rows[phase * pitch + i] + bias;
  }
}

/// What is added to one plane of the output.
struct Overlaps {
  const float* values;
  /// Among the values. Zero where all taps take the same plane.
  int64_t tap_step = 0;
  /// One for each tap, or null for ones.
  const float* weights = nullptr;
  float bias = 0;
};

class OverlapAdder {
 public:
  static constexpr size_t kMostAxes = 2;

  /// Tap k of input i goes to output i * stride + k * dilation - pad_begin.
  OverlapAdder(const Kernels& kernels, const Window& window)
      : kernels_(kernels),
        down_(window.rank() == 1 ? Axis{} : axis_of(window, 0)),
        across_(axis_of(window, window.rank() - 1)),
        phases_(std::min(across_.stride, across_.output)),
        cells_(ceil_div(across_.output, across_.stride)),
        block_cells_(std::min(cells_, std::max(kOutputsOfBlock / phases_, kLeastCells))),
        block_rows_(std::min(down_.output,
                             std::max(kOutputsOfBlock / phases_ / block_cells_, kLeastRows * down_.stride))),
        blocks_across_(ceil_div(cells_, block_cells_)),
        blocks_(blocks_across_ * ceil_div(down_.output, block_rows_)) {}

  void run(ThreadPool& pool, int64_t planes, FunctionRef<Overlaps(int64_t plane)> overlaps_of,
           float* output) const {
    const int64_t area = down_.output * across_.output;
    const int64_t phase_size = block_rows_ * block_cells_;
    const int64_t cost = phase_size * (phases_ + across_.kernel * ceil_div(down_.kernel, down_.stride)) / 2;
    pool.for_ranges(planes * blocks_, cost, [&](int64_t begin, int64_t end) {
      std::vector<float> phases(phases_ > 1 ? phases_ * phase_size : 0);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t top = task % blocks_ / blocks_across_ * block_rows_;
        const int64_t left = task % blocks_across_ * block_cells_;
        const Block block{.rows = {top, std::min(top + block_rows_, down_.output)},
                          .cells = {left, std::min(left + block_cells_, cells_)}};
        float* out = output + task / blocks_ * area + top * across_.output + left * across_.stride;
        if (phases_ == 1) {
          add_up(overlaps_of(task / blocks_), block, out, across_.output);
        } else {
          add_up(overlaps_of(task / blocks_), block, phases.data(), block_cells_);
          interleave(phases.data(), block, out);
        }
      }
    });
  }

 private:
  static constexpr int64_t kOutputsOfBlock = 4096;
  static constexpr int64_t kLeastCells = 32;
  /// Of the input, for each tap.
  static constexpr int64_t kLeastRows = 4;

  struct Axis {
    int64_t input = 1;
    int64_t output = 1;
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad = 0;

    int64_t shift(int64_t tap) const { return tap * dilation - pad; }
    /// The inputs whose tap falls among these outputs.
    Range reaching(int64_t tap, Range outputs) const {
      const auto first_at = [&](int64_t place) {
        return std::min(ceil_div(std::max<int64_t>(place - shift(tap), 0), stride), input);
      };
      return {first_at(outputs.begin), first_at(std::min(outputs.end, output))};
    }
  };
  /// A cell is a stride of outputs along a row, one of each phase.
  struct Block {
    Range rows;
    Range cells;
  };

  static Axis axis_of(const Window& window, size_t axis) {
    return {.input = window.input[axis],
            .output = window.output[axis],
            .kernel = window.kernel[axis],
            .stride = window.strides[axis],
            .dilation = window.dilations[axis],
            .pad = window.pads_begin[axis]};
  }

  /// `sums` is [phase, row, cell].
  void add_up(const Overlaps& overlaps, const Block& block, float* sums, int64_t pitch) const {
    kernels_.elementwise({.opcode = Opcode::kCopy,
                          .a = splat(&overlaps.bias),
                          .out = sums,
                          .out_pitch = pitch,
                          .rows = phases_ * block.rows.size(),
                          .columns = block.cells.size()});
    const Range outputs{block.cells.begin * across_.stride, block.cells.end * across_.stride};
    for (int64_t y = 0; y < down_.kernel; ++y) {
      const Range rows = down_.reaching(y, block.rows);
      const int64_t top = rows.begin * down_.stride + down_.shift(y) - block.rows.begin;
      for (int64_t x = 0; x < across_.kernel && rows.size() > 0; ++x) {
        const Range columns = across_.reaching(x, outputs);
        const int64_t left = columns.begin * across_.stride + across_.shift(x) - outputs.begin;
        const int64_t tap = y * across_.kernel + x;
        if (columns.size() <= 0) continue;
        kernels_.images->add_rows(
            {.in = overlaps.values + tap * overlaps.tap_step + rows.begin * across_.input + columns.begin,
             .in_pitch = across_.input,
             .factor = overlaps.weights ? overlaps.weights[tap] : 1,
             .rows = rows.size(),
             .columns = columns.size(),
             .out = sums + (left % across_.stride * block.rows.size() + top) * pitch + left / across_.stride,
             .out_pitch = down_.stride * pitch});
      }
    }
  }

  void interleave(const float* sums, const Block& block, float* out) const {
    const int64_t width =
        std::min(block.cells.size() * phases_, across_.output - block.cells.begin * across_.stride);
    const int64_t whole_cells = width / phases_;
    const int64_t phase_size = block.rows.size() * block_cells_;
    for (int64_t row = 0; row < block.rows.size(); ++row) {
      const float* cells = sums + row * block_cells_;
      float* line = out + row * across_.output;
      if (phases_ == 2) {
        // Adding a negative zero changes nothing.
        interleave_with_bias(cells, phase_size, phases_, whole_cells, -0.0F, line);
      } else {
        kernels_.transpose(cells, phase_size, phases_, whole_cells, line, phases_);
      }
      for (int64_t phase = 0; whole_cells * phases_ + phase < width; ++phase)
        line[whole_cells * phases_ + phase] = cells[phase * phase_size + whole_cells];
    }
  }

  const Kernels& kernels_;
  Axis down_;
  Axis across_;
  int64_t phases_;
  int64_t cells_;
  int64_t block_cells_;
  int64_t block_rows_;
  int64_t blocks_across_;
  int64_t blocks_;
};

/// Whether each output has exactly one tap of one input.
bool tiles_output(const Window& window) {
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    if (window.kernel[axis] != window.strides[axis] || window.dilations[axis] != 1 ||
        window.pads_begin[axis] != 0 || window.output[axis] != window.input[axis] * window.strides[axis])
      return false;
  }
  return true;
}

/// A Col2Im whose windows tile the output only moves its values.
void interleave_columns(const Window& window, const KernelContext& context) {
  const int64_t width = window.input.back();
  const int64_t positions = element_count(window.input);
  const int64_t taps = element_count(window.kernel);
  const int64_t phases = window.kernel.back();
  const int64_t lines = positions / width;
  const float* in = floats(context, 0);
  float* out = context.output().data<float>();
  context.pool().for_ranges(
      context.output().size() / (width * taps), width * taps / 2, [&](int64_t begin, int64_t end) {
        for (int64_t line = begin; line < end; ++line) {
          const float* first = in + line / lines * taps * positions + line % lines * width;
          for (int64_t tap = 0; tap < taps; tap += phases)
            interleave_with_bias(first + tap * positions, positions, phases, width, 0,
                                 out + (line * taps + tap) * width);
        }
      });
}

std::unique_ptr<Kernel> lower_col2im(const Lowering& lowering) {
  const auto* op = lowering.as<Col2Im>();
  if (!op) return nullptr;
  return make_kernel([&kernels = lowering.kernels, op](const StepShapes& shapes) -> Step {
    const Shape image = shapes.output();
    Window window = op->window.resolve(spatial_axes(image), to_shape(shapes.context().lengths(2)));
    if (window.rank() > OverlapAdder::kMostAxes || element_count(shapes.input(0)) == 0) return {};
    std::swap(window.input, window.output);
    // With more phases, the adder's transposes are faster.
    if (tiles_output(window) && window.kernel.back() == 2) {
      return {.description = "interleave",
              .run = [window](KernelContext& context) { interleave_columns(window, context); }};
    }
    const int64_t positions = element_count(window.input);
    const auto run = [adder = OverlapAdder(kernels, window), positions,
                      plane_size = positions * element_count(window.kernel)](KernelContext& context) {
      const auto overlaps_of = [&](int64_t plane) {
        return Overlaps{.values = floats(context, 0) + plane * plane_size, .tap_step = positions};
      };
      adder.run(context.pool(), context.input(0).size() / plane_size, overlaps_of,
                context.output().data<float>());
    };
    return {.description = "overlap-add", .run = run};
  });
}

/// With one channel in a group, it is weighed as it is added. With more, a product first gives a plane for
/// each tap of each filter.
class PlanarTransposedStep {
 public:
  PlanarTransposedStep(const Kernels& kernels, const ConvTranspose& conv, const Window& window,
                       const StepShapes& shapes)
      : kernels_(kernels),
        adder_(kernels, window),
        groups_(conv.groups),
        channels_(shapes.input(1)[0] / groups_),
        filters_(shapes.input(1)[1]),
        taps_(element_count(window.kernel)),
        input_area_(element_count(window.input)),
        output_area_(element_count(window.output)),
        layout_(kernels, channels_, input_area_),
        grid_(layout_, filters_ * taps_, shapes.threads) {}

  size_t scratch_bytes() const {
    if (!multiplies()) return 0;
    return (layout_.size() + element_count(Shape{filters_, taps_, input_area_ + channels_})) * sizeof(float);
  }

  void operator()(KernelContext& context) const {
    const int64_t all_groups = context.output().dim(0) * groups_;
    if (multiplies()) {
      for (int64_t group = 0; group < all_groups; ++group) multiply_and_add(context, group);
      return;
    }
    const auto overlaps_of = [&](int64_t plane) {
      return Overlaps{.values = floats(context, 0) + plane / filters_ * input_area_,
                      .weights = weights_of(context, plane / filters_) + plane % filters_ * taps_,
                      .bias = bias_of(context, plane)};
    };
    adder_.run(context.pool(), all_groups * filters_, overlaps_of, context.output().data<float>());
  }

 private:
  bool multiplies() const { return channels_ > 1; }
  // Groups and planes are numbered through the whole batch.
  const float* weights_of(const KernelContext& context, int64_t group) const {
    return floats(context, 1) + group % groups_ * channels_ * filters_ * taps_;
  }
  float bias_of(const KernelContext& context, int64_t plane) const {
    return context.has_input(2) ? floats(context, 2)[plane % (groups_ * filters_)] : 0;
  }

  void multiply_and_add(const KernelContext& context, int64_t group) const {
    const int64_t rows = filters_ * taps_;
    float* image = scratch_floats(context);
    float* shares = image + layout_.size();
    float* weights = shares + rows * input_area_;
    layout_.pack({.data = floats(context, 0) + group * channels_ * input_area_,
                  .depth_stride = input_area_,
                  .column_stride = 1},
                 image, context.pool());
    kernels_.transpose(weights_of(context, group), rows, channels_, rows, weights, channels_);
    context.pool().for_each(grid_.size(), [&](int64_t block, int /*thread*/) {
      const Range part = grid_.rows(block);
      layout_.multiply(weights + part.begin * channels_, channels_, part.size(), image, grid_.columns(block),
                       {.data = shares + part.begin * input_area_, .pitch = input_area_});
    });
    const auto overlaps_of = [&](int64_t filter) {
      return Overlaps{.values = shares + filter * taps_ * input_area_,
                      .tap_step = input_area_,
                      .bias = bias_of(context, group * filters_ + filter)};
    };
    adder_.run(context.pool(), filters_, overlaps_of,
               context.output().data<float>() + group * filters_ * output_area_);
  }

  const Kernels& kernels_;
  OverlapAdder adder_;
  int64_t groups_;
  /// These two count one group.
  int64_t channels_;
  int64_t filters_;
  int64_t taps_;
  int64_t input_area_;
  int64_t output_area_;
  /// Of a group's input, which is the right operand.
  PanelLayout layout_;
  Grid grid_;
};

/// For one group whose windows tile the output. Nothing is added up, so the product of a band of pixels goes
/// to its place while it is still in the cache.
class TilingTransposedStep {
 public:
  TilingTransposedStep(const Kernels& kernels, const Window& window, const StepShapes& shapes)
      : kernels_(kernels),
        channels_(shapes.input(1)[0]),
        filters_(shapes.input(1)[1]),
        taps_(element_count(window.kernel)),
        phases_(window.kernel.back()),
        width_(window.input.back()),
        area_(element_count(window.input)),
        layout_(kernels, channels_, std::min(area_, kBand)),
        slice_(in_whole_lines(layout_.size() + filters_ * taps_ * layout_.columns())),
        threads_(shapes.threads) {}

  size_t scratch_bytes() const { return (threads_ * slice_ + channels_ * filters_ * taps_) * sizeof(float); }

  void operator()(KernelContext& context) const {
    const int64_t rows = filters_ * taps_;
    float* weights = scratch_floats(context) + threads_ * slice_;
    kernels_.transpose(floats(context, 1), rows, channels_, rows, weights, channels_);
    const int64_t bands = ceil_div(area_, kBand);
    context.pool().for_each(context.output().dim(0) * bands, [&](int64_t task, int thread) {
      const int64_t sample = task / bands;
      const Range pixels{task % bands * kBand, std::min(task % bands * kBand + kBand, area_)};
      const PanelLayout layout = layout_.with_columns(pixels.size());
      float* band = scratch_floats(context) + thread * slice_;
      float* shares = band + layout_.size();
      layout.pack({.data = floats(context, 0) + sample * channels_ * area_ + pixels.begin,
                   .depth_stride = area_,
                   .column_stride = 1},
                  band);
      layout.multiply(weights, channels_, rows, band, {0, pixels.size()},
                      {.data = shares, .pitch = pixels.size()});
      place(context, shares, pixels, context.output().data<float>() + sample * rows * area_);
    });
  }

 private:
  static constexpr int64_t kBand = 128;

  void place(const KernelContext& context, const float* shares, Range pixels, float* out) const {
    const float* biases = context.has_input(2) ? floats(context, 2) : nullptr;
    for (int64_t first = pixels.begin, count = 0; first < pixels.end; first += count) {
      const int64_t column = first % width_;
      count = std::min(pixels.end - first, width_ - column);
      float* corner = out + (first - column) * taps_ + column * phases_;
      for (int64_t filter = 0; filter < filters_; ++filter) {
        for (int64_t tap = 0; tap < taps_; tap += phases_) {
          interleave_with_bias(shares + (filter * taps_ + tap) * pixels.size() + (first - pixels.begin),
                               pixels.size(), phases_, count, biases ? biases[filter] : 0,
                               corner + filter * taps_ * area_ + tap * width_);
        }
      }
    }
  }

  const Kernels& kernels_;
  int64_t channels_;
  int64_t filters_;
  int64_t taps_;
  int64_t phases_;
  /// These two are the input's.
  int64_t width_;
  int64_t area_;
  /// Of a band, which is the right operand.
  PanelLayout layout_;
  /// The scratch of one thread, in floats.
  int64_t slice_;
  int threads_;
};

std::unique_ptr<Kernel> lower_planar_conv_transpose(const Lowering& lowering) {
  const auto* conv = lowering.as<ConvTranspose>();
  if (!conv) return nullptr;
  return make_kernel([&kernels = lowering.kernels, conv](const StepShapes& shapes) -> Step {
    const Shape input = shapes.input(0);
    const Shape weights = shapes.input(1);
    const Window window = conv->resolve(spatial_axes(input), spatial_axes(weights));
    if (window.rank() > OverlapAdder::kMostAxes || element_count(input) == 0) return {};
    if (conv->groups == 1 && weights[0] > 1 && tiles_output(window)) {
      const TilingTransposedStep step(kernels, window, shapes);
      return {.description = "gemm and interleave", .run = step, .scratch_bytes = step.scratch_bytes()};
    }
    const PlanarTransposedStep step(kernels, *conv, window, shapes);
    return {.description = "overlap-add", .run = step, .scratch_bytes = step.scratch_bytes()};
  });
}

const KernelRegistration kRegistration{lower_col2im, lower_planar_conv_transpose};

}  // namespace
}  // namespace sardonyx::cpu
