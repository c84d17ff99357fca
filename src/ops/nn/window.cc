#include "ops/nn/window.h"

#include <algorithm>
#include <limits>

#include "base/interruption.h"
#include "graph/assumptions.h"

namespace sardonyx {
namespace {

constexpr int64_t kMaxListValue = std::numeric_limits<int32_t>::max();

void check_list_size(std::string_view name, const Ints& list, size_t expected) {
  require(list.empty() || list.size() == expected, "the attribute '{}' is {}, but this input needs {} values",
          name, list, expected);
}

int64_t list_value(std::string_view name, const Ints& list, size_t index, int64_t fallback) {
  if (list.empty()) return fallback;
  require(index < list.size(), "the attribute '{}' is {}, but this input needs more values", name, list);
  return list[index];
}

/// The segments of a window that had only this axis.
std::vector<WindowSegment> axis_segments(const Window& window, size_t axis) {
  const int64_t stride = window.strides[axis];
  WorkLimit::spend(16 * static_cast<double>(window.kernel[axis]));
  std::vector<WindowSegment> segments;
  for (int64_t tap = 0; tap < window.kernel[axis]; ++tap) {
    const int64_t shift = tap * window.dilations[axis] - window.pads_begin[axis];
    if (shift >= window.input[axis]) break;
    const int64_t first = shift < 0 ? ceil_div(-shift, stride) : 0;
    const int64_t last = std::min(window.output[axis], ceil_div(window.input[axis] - shift, stride));
    if (first < last) segments.push_back({tap, first * stride + shift, first, last - first});
  }
  return segments;
}

}  // namespace

Ints read_window_list(AttributeReader& attributes, std::string_view name, int64_t lowest) {
  Ints list = attributes.get<Ints>(name, {});
  for (const int64_t value : list) {
    require(value >= lowest && value <= kMaxListValue,
            "the attribute '{}' is {}, but its values must lie between {} and {}", name, list, lowest,
            kMaxListValue);
  }
  return list;
}

WindowAttributes::WindowAttributes(AttributeReader& attributes, bool is_pooling)
    : kernel_shape(read_window_list(attributes, "kernel_shape", 1)),
      strides(read_window_list(attributes, "strides", 1)),
      dilations(read_window_list(attributes, "dilations", 1)),
      pads(read_window_list(attributes, "pads", 0)),
      ceil_mode(is_pooling && attributes.get<bool>("ceil_mode", false)),
      is_pooling_(is_pooling) {
  // Some exporters write an empty string for the default.
  if (attributes.get<std::string>("auto_pad", "").empty()) return;
  auto_pad = attributes.choice<AutoPad>("auto_pad", {{"NOTSET", AutoPad::kNotSet},
                                                     {"VALID", AutoPad::kValid},
                                                     {"SAME_UPPER", AutoPad::kSameUpper},
                                                     {"SAME_LOWER", AutoPad::kSameLower}});
  // Given both, ONNX Runtime lets auto_pad win in a pooling, and refuses a convolution.
  if (is_pooling && auto_pad != AutoPad::kNotSet) pads.clear();
  require(auto_pad == AutoPad::kNotSet || std::ranges::count(pads, 0) == std::ssize(pads),
          "the attribute 'pads' is {}, but it cannot be combined with 'auto_pad'", pads);
}

void WindowAttributes::check_rank(size_t rank) const {
  check_list_size("kernel_shape", kernel_shape, rank);
  check_list_size("strides", strides, rank);
  check_list_size("dilations", dilations, rank);
  check_list_size("pads", pads, 2 * rank);
}

int64_t WindowAttributes::stride(size_t axis) const { return list_value("strides", strides, axis, 1); }
int64_t WindowAttributes::dilation(size_t axis) const { return list_value("dilations", dilations, axis, 1); }
int64_t WindowAttributes::pad_begin(size_t axis) const { return list_value("pads", pads, axis, 0); }
int64_t WindowAttributes::pad_end(size_t axis) const {
  return list_value("pads", pads, pads.size() / 2 + axis, 0);
}

Dims WindowAttributes::kernel_lengths(std::span<const Dim> weights_spatial) const {
  Dims kernel(weights_spatial.begin(), weights_spatial.end());
  require(std::ranges::count(kernel, Dim(0)) == 0, "the kernel {} is empty", kernel);
  if (kernel_shape.empty()) return kernel;
  require(may_equal(to_dims(kernel_shape), kernel),
          "the attribute 'kernel_shape' is {}, but the weights have the kernel {}", kernel_shape, kernel);
  return to_dims(kernel_shape);
}

Dim WindowAttributes::window_count(size_t axis, const Dim& input, const Dim& span) const {
  const Dim slack = input + pad_begin(axis) + pad_end(axis) - span;
  Dim fitting = floor_div(slack, stride(axis)) + 1;
  const bool fits_any_image = (slack - input + 1).is_nonnegative();
  if (!is_pooling_ || stride(axis) == 1 || fits_any_image || assume_nonnegative(slack)) return fitting;
  // ONNX Runtime rounds towards zero, so a window that is less than a stride too large still pools once.
  return max(fitting, min(ceil_div(slack, stride(axis)) + 1, min(input, 1)));
}

Dims WindowAttributes::output_lengths(std::span<const Dim> input_spatial, std::span<const Dim> kernel) const {
  check_rank(input_spatial.size());
  Dims output;
  for (size_t axis = 0; axis < input_spatial.size(); ++axis) {
    const Dim& input = input_spatial[axis];
    const Dim span = extent(axis, kernel[axis]);
    const Dim padded = input + pad_begin(axis) + pad_end(axis);
    if (pads_same()) {
      output.push_back(ceil_div(input, stride(axis)));
    } else if (ceil_mode) {
      // No window may start in the end padding.
      output.push_back(ceil_div(min(padded - span + stride(axis), input + pad_begin(axis)), stride(axis)));
    } else {
      output.push_back(window_count(axis, input, span));
    }
    require(!output.back().is_known() || output.back().value() >= 0,
            "the window spans {} elements of axis {}, but the padded input has only {}", span, axis + 2,
            padded);
  }
  return output;
}

Window WindowAttributes::resolve(std::span<const int64_t> input_spatial,
                                 std::span<const int64_t> kernel) const {
  Window window;
  window.input.assign(input_spatial.begin(), input_spatial.end());
  window.kernel.assign(kernel.begin(), kernel.end());
  window.output = to_shape(output_lengths(to_dims(input_spatial), to_dims(kernel)));
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t reach = (window.output[axis] - 1) * stride(axis) + extent(axis, kernel[axis]).value();
    const int64_t missing = std::max<int64_t>(reach - window.input[axis], 0);
    window.strides.push_back(stride(axis));
    window.dilations.push_back(dilation(axis));
    window.pads_begin.push_back(pads_same() ? leading_share(missing) : pad_begin(axis));
    window.pads_end.push_back(pads_same() ? missing - leading_share(missing) : pad_end(axis));
  }
  return window;
}

const Dims& image_shape(const ShapeContext& context, size_t input) {
  const Dims& shape = context.shape(input);
  require(shape.size() >= 3, "input {} must have batch, channel and spatial axes, but its shape is {}", input,
          shape);
  return shape;
}

Dims image_shape(const Dim& batch, const Dim& channels, std::span<const Dim> spatial) {
  Dims shape{batch, channels};
  shape.insert(shape.end(), spatial.begin(), spatial.end());
  return shape;
}

std::vector<WindowSegment> window_segments(const Window& window) {
  // Each entry stands for a row of the axes so far, and the next axis splits it.
  std::vector<WindowSegment> segments{{0, 0, 0, 1}};
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    const std::vector<WindowSegment> along = axis_segments(window, axis);
    const int64_t previous_stride = axis == 0 ? 0 : window.strides[axis - 1];
    constexpr double kWorkPerRun = 256;
    double rows = 0;
    for (const WindowSegment& outer : segments) rows += static_cast<double>(outer.count);
    WorkLimit::spend(kWorkPerRun * rows * static_cast<double>(along.size()));
    std::vector<WindowSegment> longer;
    longer.reserve(static_cast<size_t>(rows) * along.size());
    for (auto first = segments.begin(), last = first; first != segments.end(); first = last) {
      while (last != segments.end() && last->tap == first->tap) ++last;
      for (const WindowSegment& inner : along) {
        for (const WindowSegment& outer : std::span(first, last)) {
          for (int64_t i = 0; i < outer.count; ++i) {
            longer.push_back({outer.tap * window.kernel[axis] + inner.tap,
                              (outer.input + i * previous_stride) * window.input[axis] + inner.input,
                              (outer.output + i) * window.output[axis] + inner.output, inner.count});
          }
        }
      }
    }
    segments = std::move(longer);
  }
  return segments;
}

}  // namespace sardonyx
