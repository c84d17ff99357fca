#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ops/core/op.h"

namespace sardonyx {

/// A sliding window on concrete lengths, over the spatial axes only. On each axis, tap k of output position
/// o reads the input at o * stride + k * dilation - pad_begin. A pooling's last position may reach beyond the
/// end padding.
struct Window {
  Ints input, output, kernel, strides, dilations, pads_begin, pads_end;

  size_t rank() const { return input.size(); }
};

/// The attributes that convolutions and poolings share. An empty list stands for the default on every axis.
class WindowAttributes {
 public:
  enum class AutoPad { kNotSet, kValid, kSameUpper, kSameLower };

  WindowAttributes() = default;
  explicit WindowAttributes(AttributeReader& attributes, bool is_pooling = false);

  /// Throws unless the lists suit this number of spatial axes.
  void check_rank(size_t rank) const;
  /// The kernel's lengths, from the weights' spatial axes checked against kernel_shape.
  Dims kernel_lengths(std::span<const Dim> weights_spatial) const;
  Dims output_lengths(std::span<const Dim> input_spatial, std::span<const Dim> kernel) const;
  Window resolve(std::span<const int64_t> input_spatial, std::span<const int64_t> kernel) const;

  /// These throw if their list is too short, since passes also see nodes that check_rank() has not accepted.
  int64_t stride(size_t axis) const;
  int64_t dilation(size_t axis) const;
  int64_t pad_begin(size_t axis) const;
  int64_t pad_end(size_t axis) const;

  bool pads_same() const { return auto_pad == AutoPad::kSameUpper || auto_pad == AutoPad::kSameLower; }
  /// How many input elements a dilated kernel spans.
  Dim extent(size_t axis, const Dim& kernel) const { return (kernel - 1) * dilation(axis) + 1; }
  /// The share of automatic padding that goes at the beginning.
  int64_t leading_share(int64_t total) const {
    return auto_pad == AutoPad::kSameUpper ? total / 2 : total - total / 2;
  }

  AutoPad auto_pad = AutoPad::kNotSet;
  Ints kernel_shape;
  Ints strides;
  Ints dilations;
  /// Every beginning, then every end. All zero unless auto_pad is kNotSet.
  Ints pads;
  bool ceil_mode = false;

 private:
  /// How many windows lie along an axis without ceil_mode or automatic padding.
  Dim window_count(size_t axis, const Dim& input, const Dim& span) const;

  bool is_pooling_ = false;
};

/// A list attribute whose values are at least `lowest`, and small enough that their products cannot overflow.
Ints read_window_list(AttributeReader& attributes, std::string_view name, int64_t lowest);

/// The axes after batch and channels.
template <class T>
std::span<const T> spatial_axes(const std::vector<T>& shape) {
  return std::span(shape).subspan(2);
}
/// The shape of an input laid out as [batch, channels, one or more spatial axes].
const Dims& image_shape(const ShapeContext& context, size_t input);
Dims image_shape(const Dim& batch, const Dim& channels, std::span<const Dim> spatial);

/// Consecutive output positions whose tap lies inside the input. Offsets are within one channel, and the
/// input advances by the last axis's stride.
struct WindowSegment {
  int64_t tap;
  int64_t input;
  int64_t output;
  int64_t count;
};
/// Every segment, ordered by tap.
std::vector<WindowSegment> window_segments(const Window& window);

}  // namespace sardonyx
