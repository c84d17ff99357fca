#include "ops/image/grid_sample.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/convert.h"
#include "base/copy.h"
#include "base/short_vector.h"
#include "ops/core/registry.h"
#include "ops/nn/window.h"

namespace sardonyx {
namespace {

constexpr int64_t kBlockSize = 256;

/// Inputs: matrices [batch, axes, axes + 1], and the shape of the image that the grid is for.
class AffineGrid final : public FloatOp {
 public:
  explicit AffineGrid(AttributeReader& attributes)
      : aligns_corners_(attributes.get<bool>("align_corners", false)) {}

  void infer(ShapeContext& context) const override {
    const Dims theta = context.shape_of_rank(0, 3);
    const Dims image = context.lengths(1);
    require(image.size() == 4 || image.size() == 5, "size is {}, but must have 4 or 5 values", image);
    const int64_t rank = std::ssize(image) - 2;
    const Dims expected{image[0], rank, rank + 1};
    require(may_equal(theta, expected), "for the size {}, theta must have the shape {}", image, expected);
    Dims grid{theta[0]};
    grid.insert(grid.end(), image.begin() + 2, image.end());
    grid.emplace_back(rank);
    context.set_shape(0, grid);
  }

  void compute(KernelContext& context) const override {
    Tensor& grid = context.output();
    const size_t rank = grid.rank() - 2;
    const std::span<const int64_t> lengths = std::span(grid.shape()).subspan(1, rank);
    std::vector<double> across(lengths.back());
    for (int64_t i = 0; i < lengths.back(); ++i) across[i] = coordinate(i, lengths.back());
    const int64_t line_size = lengths.back() * std::ssize(lengths);
    dispatch_float(grid.dtype(), [&]<class T>() {
      context.pool().for_ranges(grid.size() / line_size, line_size, [&](int64_t begin, int64_t end) {
        for (int64_t line = begin; line < end; ++line)
          fill_line(context.input(0).data<T>(), lengths, across, line, grid.data<T>() + line * line_size);
      });
    });
  }

 private:
  /// Lines lie along the last axis, whose coordinates are `across`, and are numbered through the whole batch.
  template <class T>
  void fill_line(const T* matrices, std::span<const int64_t> lengths, std::span<const double> across,
                 int64_t line, T* out) const {
    const int64_t rank = std::ssize(lengths);
    const int64_t sample = line / element_count(lengths.first(rank - 1));
    std::array<double, 3> starts{};
    std::array<double, 3> slopes{};
    for (int64_t row = 0; row < rank; ++row) {
      const T* theta = matrices + (sample * rank + row) * (rank + 1);
      starts[row] = theta[rank];
      int64_t rest = line;
      for (int64_t axis = rank - 1; axis-- > 0; rest /= lengths[axis])
        starts[row] += theta[rank - 1 - axis] * coordinate(rest % lengths[axis], lengths[axis]);
      slopes[row] = theta[0];
    }
    using Pair [[gnu::vector_size(2 * sizeof(T))]] = T;
    const ShortVector<double> start = load_short(starts.data());
    const ShortVector<double> slope = load_short(slopes.data());
    const int64_t width = std::ssize(across);
#pragma GCC unroll 4
    for (int64_t i = 0; i < width; ++i) {
      const Pair point = __builtin_convertvector(slope * across[i] + start, Pair);
      std::memcpy(out + i * rank, &point, sizeof(point));
    }
    for (int64_t i = 0; rank == 3 && i < width; ++i)
      out[i * rank + 2] = static_cast<T>(slopes[2] * across[i] + starts[2]);
  }

  double coordinate(int64_t index, int64_t length) const {
    if (length == 1) return aligns_corners_ ? -1 : 0;
    return static_cast<double>(2 * index + 1 - length) /
           static_cast<double>(aligns_corners_ ? length - 1 : length);
  }

  bool aligns_corners_;
};

const OpRegistration kRegistration{
    {"GridSample",
     make_op<GridSample>,
     {.role = PrecisionRole::kKept, .exact_inputs = InputSet::kAllButFirst}},
    {"AffineGrid", make_op<AffineGrid>, {.role = PrecisionRole::kKept, .exact_inputs = InputSet::kAll}},
};

}  // namespace

/// The taps of consecutive points of one sample, which all its channels share.
struct GridSample::Block {
  int64_t sample;
  int64_t first;
  std::vector<Tap> taps;
  /// Where each point's taps begin, and where the last one's end.
  std::vector<size_t> bounds;

  int64_t size() const { return std::ssize(bounds) - 1; }
  std::span<const Tap> taps_of(int64_t point) const {
    return std::span(taps).subspan(bounds[point], bounds[point + 1] - bounds[point]);
  }
};

GridSample::GridSample(AttributeReader& attributes)
    : mode(attributes.choice<Interpolation>("mode", {{"linear", Interpolation::kLinear},
                                                     {"nearest", Interpolation::kNearest},
                                                     {"cubic", Interpolation::kCubic},
                                                     {"bilinear", Interpolation::kLinear},
                                                     {"bicubic", Interpolation::kCubic}})),
      padding(attributes.choice<Padding>(
          "padding_mode",
          {{"zeros", Padding::kZeros}, {"border", Padding::kBorder}, {"reflection", Padding::kReflection}})),
      aligns_corners(attributes.get<bool>("align_corners", false)) {}

void GridSample::infer(ShapeContext& context) const {
  const Dims& x = image_shape(context, 0);
  const Dims grid = context.shape_of_rank(1, x.size());
  require(may_equal(grid[0], x[0]) && may_equal(grid.back(), std::ssize(x) - 2),
          "the grid must have the batch size {} and {} coordinates for each point", x[0], x.size() - 2);
  context.set_shape(0, image_shape(x[0], x[1], std::span(grid).subspan(1, x.size() - 2)));
}

void GridSample::compute(KernelContext& context) const {
  if (mode == Interpolation::kNearest) return select(context);
  interpolate_as_floats(context.input(0), context.output(), false, [&](const Tensor& x, Tensor& y) {
    dispatch_float(x.dtype(), [&]<class T>() { interpolate<T>(context, x, y); });
  });
}

int GridSample::taps_of_axis() const {
  if (mode == Interpolation::kNearest) return 1;
  return mode == Interpolation::kLinear ? 2 : 4;
}

double GridSample::fold_in(double coordinate, double length) const {
  const double low = aligns_corners ? 0 : -0.5;
  const double span = aligns_corners ? length - 1 : length;
  if (padding == Padding::kZeros || (coordinate >= low && coordinate <= low + span)) return coordinate;
  if (padding == Padding::kBorder || span == 0) return std::clamp(coordinate, 0.0, length - 1);
  return low + span - std::abs(std::fmod(std::abs(coordinate - low), 2 * span) - span);
}

template <class T>
double GridSample::to_pixels(T coordinate, int64_t length) const {
  return aligns_corners ? (coordinate + 1) / 2 * static_cast<T>(length - 1)
                        : ((coordinate + 1) * static_cast<T>(length) - 1) / 2;
}

void GridSample::add_axis_taps(double coordinate, int64_t length, std::vector<Tap>& taps) const {
  const auto extent = static_cast<double>(length);
  if (mode == Interpolation::kNearest) coordinate = std::rint(coordinate);
  // Just beyond the border, a cubic filter still reaches elements other than the border's own.
  const double center =
      padding == Padding::kBorder ? std::clamp(coordinate, -1.0, extent) : fold_in(coordinate, extent);
  // NaN counts as outside.
  if (length == 0 || !(center > -2 && center < extent + 2)) return taps.clear();
  const int count = taps_of_axis();
  const double first = std::floor(center) - (count == 4 ? 1 : 0);
  Tap along[4];
  size_t used = 0;
  for (int i = 0; i < count; ++i) {
    const double index = fold_in(first + i, extent);
    if (index < 0 || index >= extent) continue;
    along[used++] = {static_cast<int64_t>(index),
                     count == 1 ? 1 : filter_weight(mode, first + i - center, kCubicCoefficient)};
  }
  add_axis(taps, length, std::span(along, used));
}

void GridSample::for_blocks(const KernelContext& context, FunctionRef<void(const Block&)> body) const {
  const std::span<const int64_t> lengths = spatial_axes(context.input(0).shape());
  const bool is_double = context.input(1).dtype() == DType::kFloat64;
  const Tensor grid = converted(context.input(1), is_double ? DType::kFloat64 : DType::kFloat32);
  const int64_t points = element_count(spatial_axes(context.output().shape()));
  const int64_t blocks = ceil_div(points, kBlockSize);
  const int64_t cost = kBlockSize * (64 + 8 * context.input(0).dim(1));
  context.pool().for_ranges(grid.dim(0) * blocks, cost, [&](int64_t begin, int64_t end) {
    Block block;
    std::vector<Tap> taps;
    for (int64_t index = begin; index < end; ++index) {
      block.sample = index / blocks;
      block.first = index % blocks * kBlockSize;
      block.taps.clear();
      block.bounds.assign(1, 0);
      for (int64_t point = block.first; point < std::min(block.first + kBlockSize, points); ++point) {
        taps.assign(1, {0, 1});
        int64_t at = (block.sample * points + point + 1) * std::ssize(lengths);
        for (const int64_t length : lengths) {
          --at;
          add_axis_taps(is_double ? to_pixels(grid.data<double>()[at], length)
                                  : to_pixels(grid.data<float>()[at], length),
                        length, taps);
        }
        block.taps.insert(block.taps.end(), taps.begin(), taps.end());
        block.bounds.push_back(block.taps.size());
      }
      body(block);
    }
  });
}

void GridSample::select(KernelContext& context) const {
  const Tensor& x = context.input(0);
  Tensor& y = context.output();
  const int64_t area = element_count(spatial_axes(x.shape()));
  const int64_t points = element_count(spatial_axes(y.shape()));
  const int64_t channels = x.dim(1);
  fill_zero(y);
  for_blocks(context, [&](const Block& block) {
    for (int64_t plane = block.sample * channels; plane < (block.sample + 1) * channels; ++plane) {
      for (int64_t i = 0; i < block.size(); ++i) {
        for (const Tap& tap : block.taps_of(i))
          copy_elements(x, plane * area + tap.offset, y, plane * points + block.first + i, 1);
      }
    }
  });
}

template <class T>
void GridSample::interpolate(const KernelContext& context, const Tensor& x, Tensor& y) const {
  const int64_t area = element_count(spatial_axes(context.input(0).shape()));
  const int64_t points = element_count(spatial_axes(context.output().shape()));
  const int64_t parts = y.size() / context.output().size();
  const int64_t channels = x.dim(1);
  for_blocks(context, [&](const Block& block) {
    for (int64_t plane = block.sample * channels; plane < (block.sample + 1) * channels; ++plane) {
      for (int64_t part = 0; part < parts; ++part) {
        const T* in = x.data<T>() + plane * area * parts;
        T* out = y.data<T>() + (plane * points + block.first) * parts;
        for (int64_t i = 0; i < block.size(); ++i) {
          double sum = 0;
          for (const Tap& tap : block.taps_of(i)) sum += tap.weight * in[tap.offset * parts + part];
          out[i * parts + part] = static_cast<T>(sum);
        }
      }
    }
  });
}

}  // namespace sardonyx
