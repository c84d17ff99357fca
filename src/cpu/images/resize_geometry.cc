#include "cpu/images/resize_geometry.h"

#include <algorithm>

namespace sardonyx::cpu {
namespace {

ResizeGeometry::Weights weights_for(std::vector<double> values, Interpolation mode, DType dtype) {
  if (mode == Interpolation::kNearest) return {};
  if (dtype == DType::kFloat32) return {.floats = {values.begin(), values.end()}};
  return {.doubles = std::move(values)};
}

void add_line_axis(const AxisSampling& axis, ResizeGeometry& geometry, std::vector<double>& weights) {
  const size_t size = element_count(Shape{std::ssize(weights), axis.output_length, axis.taps});
  Ints lines(size);
  Ints slots(size);
  std::vector<double> products(size);
  size_t next = 0;
  for (int64_t first = 0; first < std::ssize(weights); first += geometry.line_taps) {
    for (int64_t position = 0; position < axis.output_length; ++position) {
      for (int64_t outer = first; outer < first + geometry.line_taps; ++outer) {
        for (int64_t tap = position * axis.taps; tap < (position + 1) * axis.taps; ++tap, ++next) {
          const int64_t index = axis.is_unchanged ? position : axis.indices[tap];
          lines[next] = geometry.source_lines[outer] * axis.input_length + index;
          slots[next] = geometry.slots[outer] * axis.taps + index % axis.taps;
          products[next] = axis.is_unchanged ? weights[outer] : weights[outer] * axis.weights[tap];
        }
      }
    }
  }
  geometry.source_lines = std::move(lines);
  geometry.slots = std::move(slots);
  weights = std::move(products);
  geometry.line_taps *= axis.taps;
  geometry.plane_input_lines *= axis.input_length;
  geometry.plane_output_lines *= axis.output_length;
}

ResizeGeometry::Stretch make_stretch(const AxisSampling& axis, Range outputs, Interpolation mode, DType dtype,
                                     int64_t lanes) {
  const auto [least, greatest] = std::ranges::minmax(
      std::span(axis.indices).subspan(outputs.begin * axis.taps, outputs.size() * axis.taps));
  const int64_t pitch = round_up(outputs.size(), lanes);
  std::vector<int32_t> pixels(axis.taps * pitch);
  std::vector<double> weights(pixels.size());
  for (int64_t point = 0; point < pitch; ++point) {
    const int64_t first_tap = std::min(outputs.begin + point, outputs.end - 1) * axis.taps;
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      pixels[tap * pitch + point] = static_cast<int32_t>(axis.indices[first_tap + tap] - least);
      weights[tap * pitch + point] = axis.weights[first_tap + tap];
    }
  }
  return {.outputs = outputs,
          .inputs = {least, greatest + 1},
          .pixels = std::move(pixels),
          .weights = weights_for(std::move(weights), mode, dtype)};
}

}  // namespace

std::optional<ResizeGeometry> ResizeGeometry::of(const std::vector<AxisSampling>& axes, Interpolation mode,
                                                 DType dtype, int64_t lanes) {
  // A line's taps are the products of those of all the axes before the last, which rounds a sum of bytes in
  // another way than the portable kernel does.
  const size_t most_changed = mode == Interpolation::kNearest || dtype == DType::kFloat32 ? 3 : 2;
  std::vector<size_t> changed;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (!axes[axis].is_unchanged) changed.push_back(axis);
  }
  if (changed.empty() || changed.size() > most_changed) return std::nullopt;
  const AxisSampling& across = axes[changed.back()];
  if (across.input_length > INT32_MAX) return std::nullopt;

  ResizeGeometry geometry{
      .input_width = across.input_length, .output_width = across.output_length, .pixel_taps = across.taps};
  std::vector<double> weights{1};
  for (size_t axis = 0; axis < changed.back(); ++axis) {
    geometry.lines *= axes[axis].output_length;
    geometry.loses_lines |= axes[axis].output_length < axes[axis].input_length;
    if (axis >= changed.front()) add_line_axis(axes[axis], geometry, weights);
  }
  geometry.line_weights = weights_for(std::move(weights), mode, dtype);
  for (size_t axis = changed.back() + 1; axis < axes.size(); ++axis)
    geometry.channels *= axes[axis].input_length;

  constexpr int64_t kElementsOfStretch = 2048;
  constexpr int64_t kLeastPixels = 16;
  const int64_t inputs_of_output = ceil_div(across.input_length, across.output_length);
  const int64_t length =
      round_up(ceil_div(kElementsOfStretch, geometry.channels * inputs_of_output), kLeastPixels);
  for (int64_t first = 0; first < across.output_length; first += length) {
    geometry.stretches.push_back(
        make_stretch(across, {first, std::min(first + length, across.output_length)}, mode, dtype, lanes));
  }
  for (size_t tap = across.taps; tap < across.indices.size(); ++tap)
    geometry.is_ascending &= across.indices[tap] >= across.indices[tap - across.taps];
  geometry.doubles_pixels =
      mode == Interpolation::kNearest && across.output_length == 2 * across.input_length;
  for (int64_t position = 0; geometry.doubles_pixels && position < across.output_length; ++position)
    geometry.doubles_pixels = across.indices[position] == position / 2;
  return geometry;
}

}  // namespace sardonyx::cpu
