#pragma once

#include "cpu/kernels/kernels.h"

// Kernels for planar images, whose vectors lie along a row, and for sampling between pixels.
namespace sardonyx::cpu {

/// out[row, column] = in[row * in_pitch + column * stride]
struct StridedRows {
  const float* in;
  int64_t in_pitch;
  int64_t stride;
  int64_t rows;
  int64_t columns;
  float* out;
  int64_t out_pitch;
};

/// out += factor * in
struct ScaledRows {
  const float* in;
  int64_t in_pitch;
  float factor;
  int64_t rows;
  int64_t columns;
  float* out;
  int64_t out_pitch;
};

/// Where the windows of a vector of outputs start, and where it is stored.
struct VectorPlace {
  int64_t in;
  int64_t out;
};

/// Vectors of outputs. Lane i of one has the window in[place.in + i + offsets[tap]].
struct PlanarWindows {
  static constexpr int kPlacesTogether = 8;

  const float* in;
  const int64_t* offsets;
  int64_t taps;
  /// A multiple of kPlacesTogether. They may overlap, and repeat.
  const VectorPlace* places;
  int64_t place_count;
  /// At most this many lanes of each vector are stored. All are read.
  int64_t columns;
  float* out;
};

struct PlanarFilters {
  /// [count, taps]
  const float* weights;
  /// One for each filter, or null.
  const float* bias;
  int64_t count;
  /// From one filter's outputs to the next one's.
  int64_t out_step;
};

/// out = center / (bias + factor * the sum of the squares of the taps) ^ beta, where the base is positive.
struct LocalNormalization {
  /// The first tap of the first element.
  const float* first;
  int64_t tap_step;
  int64_t taps;
  const float* center;
  int64_t in_pitch;
  int64_t rows;
  int64_t columns;
  /// Its rows are dense.
  float* out;
  float bias;
  float factor;
  float beta;
};

/// The pixels that each of some points is a weighted sum of. Both tables are [taps, pitch]. Where the points
/// are in the lanes, they have entries for whole vectors of points.
template <class T>
struct PointTaps {
  /// Negative for a tap that is left out.
  int32_t* pixels;
  T* weights;
  int64_t taps;
  int64_t pitch;
  int64_t points;
};

/// Sampling a planar image, with the points in the lanes.
template <class T>
struct PlaneSampling {
  const T* planes;
  /// The pixels of a plane; at least one.
  int64_t area;
  int64_t channels;
  /// A row of points for each channel.
  T* out;
  int64_t out_pitch;
  /// Whether no tap is left out, and no point's tap lies before that of the point before.
  bool is_ascending = false;
};

/// Sampling a channels-last image, with the channels in the lanes. Fewer channels than a vector has are read
/// and written as a whole vector all the same, point after point.
template <class T>
struct PixelSampling {
  const T* image;
  int64_t pixel_pitch;
  int64_t channels;
  /// A row of channels for each point.
  T* out;
  int64_t out_pitch;
  /// What to multiply each point's sums by, or null.
  const T* factors = nullptr;
};

/// The same ascending points in each of several lines. No tap is left out.
struct LineSampling {
  const float* const* lines;
  int64_t count;
  /// Of a line.
  int64_t length;
  float* out;
  int64_t out_pitch;
};

/// The weighted sum of some lines.
template <class T>
struct LineBlend {
  const void* const* lines;
  const T* weights;
  int64_t count;
  int64_t length;
  T* out;
};

template <class T>
struct SamplingKernels {
  /// Without weights, the one tap's bits are copied.
  void (*sample_planes)(const PointTaps<T>&, const PlaneSampling<T>&);
  void (*sample_pixels)(const PointTaps<T>&, const PixelSampling<T>&);
  void (*blend_lines)(const LineBlend<T>&);
};

/// Where points lie along one axis of an image.
struct SampledAxis {
  enum class Outside : uint8_t { kZeros, kBorder, kReflection };
  /// Beyond this, a float could not tell where a point lies within its pixel.
  static constexpr int64_t kMostLength = 1 << 22;

  /// Whole vectors of them. They run from -1 to 1, unless there are origins.
  const float* coordinates;
  /// Whole numbers, from which the coordinates count in pixels; or null. They go with kZeros only.
  const float* origins = nullptr;
  int64_t length;
  /// 1 for the nearest pixel, 2 for a linear filter and 4 for a cubic one.
  int taps;
  Outside outside = Outside::kZeros;
  bool aligns_corners = false;
  /// A point this far before the first pixel has no taps.
  float margin;
  float cubic_coefficient = 0;
};

/// How sums become bytes, which saturate.
struct ByteRounding {
  bool is_signed;
  /// To the nearest, or else towards zero.
  bool rounds;
  /// A sum this close to an integer counts as that integer.
  double tolerance;
};

struct ImageKernels {
  /// Tiles of one column, whose vectors lie along the depth.
  Tiles dot_tiles;

  void (*take_rows)(const StridedRows&);
  void (*add_rows)(const ScaledRows&);
  void (*filter_windows)(const PlanarWindows&, const PlanarFilters&);
  void (*sum_windows)(const PlanarWindows&);
  /// NaN wins. The second is faster, but only for windows without one.
  void (*max_windows)(const PlanarWindows&);
  void (*max_windows_of_numbers)(const PlanarWindows&);
  bool (*has_nan)(const float* in, int64_t count);
  void (*normalize_locally)(const LocalNormalization&);
  /// out = in * scale + shift along one row, with the product rounded. `out` may be any of them.
  void (*scale_and_shift)(const float* in, Operand scale, Operand shift, int64_t count, float* out);

  /// Multiplies the taps of the axes so far, of which there may be none, by those of the next axis.
  void (*add_axis)(const SampledAxis&, PointTaps<float>&);
  /// Takes the greatest of a point's terms and of its floor, in place of their sum. NaN never wins.
  void (*max_of_pixels)(const PointTaps<float>&, const PixelSampling<float>&, const float* floors);
  SamplingKernels<float> floats;
  /// Gives the bits of sample_planes(), for at least a vector of points.
  void (*sample_lines)(const PointTaps<float>&, const LineSampling&);
  /// These round each product before they add it.
  SamplingKernels<double> doubles;
  void (*blend_bytes)(const LineBlend<double>&, bool is_signed);
  /// Reads whole vectors.
  void (*round_to_bytes)(const ByteRounding&, const double* in, int64_t count, uint8_t* out);
};

}  // namespace sardonyx::cpu
