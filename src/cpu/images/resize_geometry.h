#pragma once

#include <optional>
#include <vector>

#include "cpu/kernels/images/images.h"
#include "cpu/product/gemm.h"
#include "ops/image/resize.h"

namespace sardonyx::cpu {

/// A resizing in any layout, as tables. The last axis that changes is that of the *pixels*. The axes after it
/// are a pixel's *channels*, and those before it number the *lines*.
struct ResizeGeometry {
  /// Only the kind that the sums have is filled in, and neither for the mode 'nearest'.
  struct Weights {
    std::vector<float> floats;
    std::vector<double> doubles;

    template <class T>
    const T* of() const {
      if constexpr (std::is_same_v<T, float>) {
        return floats.empty() ? nullptr : floats.data();
      } else {
        return doubles.data();
      }
    }
  };

  /// A part of a line that stays in the cache, with its tables.
  struct Stretch {
    Range outputs;
    Range inputs;
    /// As in PointTaps. They count from the first of `inputs`.
    std::vector<int32_t> pixels;
    Weights weights;
  };

  /// Of one output line.
  struct LineSources {
    /// Of its plane of the input.
    int64_t first_line;
    /// In the tables of lines.
    int64_t first_tap;
  };

  /// Nothing if no axis changes, or too many do.
  static std::optional<ResizeGeometry> of(const std::vector<AxisSampling>& axes, Interpolation mode,
                                          DType dtype, int64_t lanes);

  LineSources sources_of(int64_t line) const {
    return {.first_line = line / plane_output_lines * plane_input_lines,
            .first_tap = line % plane_output_lines * line_taps};
  }
  /// To the next line.
  void advance(LineSources& sources) const {
    sources.first_tap += line_taps;
    if (sources.first_tap == plane_output_lines * line_taps)
      sources = {.first_line = sources.first_line + plane_input_lines, .first_tap = 0};
  }
  int64_t source_line(const LineSources& sources, int64_t tap) const {
    return sources.first_line + source_lines[sources.first_tap + tap];
  }
  /// For kernels that only read them.
  template <class T>
  PointTaps<T> taps_of(const Stretch& stretch) const {
    return {.pixels = const_cast<int32_t*>(stretch.pixels.data()),
            .weights = const_cast<T*>(stretch.weights.of<T>()),
            .taps = pixel_taps,
            .pitch = std::ssize(stretch.pixels) / pixel_taps,
            .points = stretch.outputs.size()};
  }
  int64_t cost_of_stretch() const {
    const Stretch& first = stretches.front();
    return channels * (first.outputs.size() * pixel_taps + first.inputs.size() * line_taps) / 4 + 1;
  }

  int64_t channels = 1;
  int64_t input_width;
  int64_t output_width;
  int64_t pixel_taps;
  /// As in PlaneSampling.
  bool is_ascending = true;
  /// Whether each pixel is only written twice.
  bool doubles_pixels = false;
  std::vector<Stretch> stretches;

  /// Of the whole output.
  int64_t lines = 1;
  /// The tables of lines cover one *plane*, which is all that follows the leading axes that do not change.
  int64_t plane_input_lines = 1;
  int64_t plane_output_lines = 1;
  int64_t line_taps = 1;
  /// Whether some axis of the lines shrinks.
  bool loses_lines = false;
  /// These three are [output line, tap]. The different lines that one output reads have different slots,
  /// which are fewer than `line_taps`, and a line's slot is always the same.
  Ints source_lines{0};
  Ints slots{0};
  Weights line_weights;
};

}  // namespace sardonyx::cpu
