// Channels-last resizing of up to three spatial axes. Each output line blends input lines, and then pixels.

#include "ops/image/resize.h"

#include <algorithm>

#include "cpu/cpu_lowering.h"
#include "ops/fused/channels_last.h"

namespace sardonyx::cpu {
namespace {

/// An axis's taps, with those that repeat the border merged, so that each position reads adjacent elements.
struct Filter {
  /// `repeats` consecutive output positions that have the same value.
  struct Source {
    int64_t first;
    int64_t count;
    size_t weights;
    int64_t repeats = 1;
  };

  Filter(const AxisSampling& axis, bool merges_repeats) {
    for (int64_t position = 0; position < axis.output_length; ++position) {
      const int64_t at = position * axis.taps;
      const int64_t first = axis.is_unchanged ? position : axis.indices[at];
      const int64_t count = axis.is_unchanged ? 1 : axis.indices[at + axis.taps - 1] + 1 - first;
      if (merges_repeats && count == 1 && position > 0 && sources.back().count == 1 &&
          sources.back().first == first) {
        ++sources.back().repeats;
        continue;
      }
      sources.push_back({first, count, weights.size()});
      if (count == 1) continue;
      weights.resize(weights.size() + count);
      for (int64_t tap = at; tap < at + axis.taps; ++tap)
        weights[sources.back().weights + axis.indices[tap] - first] += static_cast<float>(axis.weights[tap]);
    }
  }

  std::vector<Source> sources;
  /// A source of one element has none: it is a copy.
  std::vector<float> weights;
};

void resize_line(const Kernels& kernels, const Filter& filter, const float* line, int64_t channels,
                 float* out, int64_t pitch) {
  for (const Filter::Source& source : filter.sources) {
    const float* pixels = line + source.first * channels;
    if (source.count == 1) {
      kernels.elementwise({.opcode = Opcode::kCopy,
                           .a = {pixels, 0},
                           .out = out,
                           .out_pitch = pitch,
                           .rows = source.repeats,
                           .columns = channels});
    } else {
      kernels.weigh_rows(&filter.weights[source.weights], pixels, channels, source.count, channels, out);
    }
    out += source.repeats * pitch;
  }
}

/// The blend of a source's rows, which are `pitch` apart: in `buffer`, unless it is one of them.
const float* blend(const Kernels& kernels, const Filter& filter, const Filter::Source& source,
                   const float* rows, int64_t pitch, int64_t length, std::vector<float>& buffer) {
  if (source.count == 1) return rows;
  buffer.resize(length);
  kernels.weigh_rows(&filter.weights[source.weights], rows, pitch, source.count, length, buffer.data());
  return buffer.data();
}

/// The depth, the vertical and the horizontal axis, or nothing if the tuned kernel does not suit the node.
std::vector<AxisSampling> spatial_sampling(const Resize& resize, const StepShapes& shapes) {
  const ChannelsLast::InnerInputs inputs(shapes.context());
  std::vector<AxisSampling> axes = resize.sampling({inputs.facts(), {}});
  const auto extrapolates = [](const AxisSampling& axis) { return !axis.outside.empty(); };
  if (axes.size() > 5 || !axes[0].is_unchanged || !axes[1].is_unchanged ||
      std::ranges::any_of(axes, extrapolates))
    return {};
  axes.erase(axes.begin(), axes.begin() + 2);
  axes.insert(axes.begin(), 3 - axes.size(), AxisSampling{1, 1});
  return axes;
}

Step plan(const Kernels& kernels, const Resize& resize, const StepShapes& shapes) {
  const std::vector<AxisSampling> axes = spatial_sampling(resize, shapes);
  if (axes.empty()) return {};
  const int64_t channels = shapes.input(0).back();
  const int64_t pitch = shapes.offered_pitch != 0 ? shapes.offered_pitch : channels;
  const int64_t line_size = axes[2].input_length * channels;
  const int64_t plane_size = axes[1].input_length * line_size;
  const int64_t lines = shapes.input(0).front() * axes[0].output_length * axes[1].output_length;
  const auto run = [&kernels, channels, pitch, line_size, plane_size, lines, deep = Filter(axes[0], false),
                    vertical = Filter(axes[1], false), horizontal = Filter(axes[2], true),
                    input_depth = axes[0].input_length,
                    width = axes[2].output_length](KernelContext& context) {
    const int64_t depth = std::ssize(deep.sources);
    const int64_t height = std::ssize(vertical.sources);
    context.pool().for_ranges(lines, width * channels / 2, [&](int64_t begin, int64_t end) {
      std::vector<float> band_buffer;
      std::vector<float> line_buffer;
      for (int64_t index = begin; index < end; ++index) {
        const Filter::Source& planes = deep.sources[index / height % depth];
        const Filter::Source& rows = vertical.sources[index % height];
        const float* corner = floats(context, 0) +
                              (index / height / depth * input_depth + planes.first) * plane_size +
                              rows.first * line_size;
        const float* band =
            blend(kernels, deep, planes, corner, plane_size, rows.count * line_size, band_buffer);
        const float* line = blend(kernels, vertical, rows, band, line_size, line_size, line_buffer);
        resize_line(kernels, horizontal, line, channels,
                    context.output().data<float>() + index * width * pitch, pitch);
      }
    });
  };
  return {.description = "resize", .run = run, .uses_pitch = shapes.offered_pitch != 0};
}

std::unique_ptr<Kernel> lower_resize(const Lowering& lowering) {
  const Resize* resize = channels_last<Resize>(lowering.op());
  if (!resize) return nullptr;
  return make_kernel([&kernels = lowering.kernels, resize](const StepShapes& shapes) {
    return plan(kernels, *resize, shapes);
  });
}

const KernelRegistration kRegistration{lower_resize};

}  // namespace
}  // namespace sardonyx::cpu
