#include "ops/nn/conv.h"

#include <algorithm>
#include <cmath>

#include "ops/core/registry.h"
#include "ops/linear/weighted_rows.h"
#include "ops/nn/interpolation.h"

namespace sardonyx {
namespace {

/// Up to kRowBlock consecutive output positions of one sample.
struct Tile {
  int64_t sample;
  int64_t first;
  int64_t count;
  /// [position][axis]: the input coordinates of each position's first tap.
  Ints origins;
};

Tile locate_tile(const Window& window, int64_t positions, int64_t index) {
  const int64_t tiles = ceil_div(positions, kRowBlock);
  Tile tile{index / tiles, index % tiles * kRowBlock};
  tile.count = std::min(kRowBlock, positions - tile.first);
  tile.origins.resize(tile.count * window.rank());
  for (int64_t i = 0; i < tile.count; ++i) {
    int64_t rest = tile.first + i;
    for (size_t axis = window.rank(); axis-- > 0; rest /= window.output[axis]) {
      tile.origins[i * window.rank() + axis] =
          rest % window.output[axis] * window.strides[axis] - window.pads_begin[axis];
    }
  }
  return tile;
}

/// Multiplies the weights by what `gather` puts in columns[channel][tap][kRowBlock] for each tile.
template <class T>
void convolve_tiles(const Window& window, int64_t groups, const Tensor& weights, const Tensor* bias,
                    Tensor& y, ThreadPool& pool, FunctionRef<void(const Tile&, T* columns)> gather) {
  const int64_t filters = y.dim(1);
  const int64_t depth = weights.size() / filters;
  const int64_t positions = element_count(window.output);
  const auto* weight_data = reinterpret_cast<const T*>(weights.bytes());
  const auto* bias_data = bias ? reinterpret_cast<const T*>(bias->bytes()) : nullptr;
  const int64_t tiles = y.dim(0) * ceil_div(positions, kRowBlock);
  pool.for_ranges(tiles, weights.size() * kRowBlock, [&](int64_t begin, int64_t end) {
    std::vector<T> columns(groups * depth * kRowBlock);
    for (int64_t index = begin; index < end; ++index) {
      const Tile tile = locate_tile(window, positions, index);
      gather(tile, columns.data());
      for (int64_t filter = 0; filter < filters; ++filter) {
        const T* rows = columns.data() + filter / (filters / groups) * depth * kRowBlock;
        T sums[kRowBlock];
        sum_weighted_rows(weight_data + filter * depth, 1, rows, depth, kRowBlock, sums);
        T* out = reinterpret_cast<T*>(y.bytes()) + (tile.sample * filters + filter) * positions + tile.first;
        for (int64_t i = 0; i < tile.count; ++i) out[i] = bias_data ? sums[i] + bias_data[filter] : sums[i];
      }
    }
  });
}

/// [tap][kRowBlock]: the offset within a channel that each position reads, or -1 in the padding.
Ints tap_offsets(const Window& window, const Tile& tile) {
  Ints offsets(element_count(window.kernel) * kRowBlock, -1);
  Ints tap(window.rank());
  int64_t* row = offsets.data();
  do {
    for (int64_t i = 0; i < tile.count; ++i) {
      int64_t offset = 0;
      for (size_t axis = 0; axis < window.rank() && offset >= 0; ++axis) {
        const int64_t at = tile.origins[i * window.rank() + axis] + tap[axis] * window.dilations[axis];
        offset = at >= 0 && at < window.input[axis] ? offset * window.input[axis] + at : -1;
      }
      row[i] = offset;
    }
    row += kRowBlock;
  } while (next_index(tap, window.kernel));
  return offsets;
}

template <class T>
void convolve_as(const Conv& conv, const Tensor& x, const Tensor& weights, const Tensor* bias, Tensor& y,
                 ThreadPool& pool) {
  const Window window = conv.window.resolve(spatial_axes(x.shape()), spatial_axes(weights.shape()));
  const int64_t channels = x.dim(1);
  const int64_t area = element_count(window.input);
  convolve_tiles<T>(window, conv.groups, weights, bias, y, pool, [&](const Tile& tile, T* columns) {
    const Ints offsets = tap_offsets(window, tile);
    for (int64_t channel = 0; channel < channels; ++channel) {
      const T* plane = reinterpret_cast<const T*>(x.bytes()) + (tile.sample * channels + channel) * area;
      for (const int64_t offset : offsets) *columns++ = offset < 0 ? T{} : plane[offset];
    }
  });
}

/// Adds an axis to the elements that linear interpolation reads. Those outside the input are zero. The sum of
/// `origin` and `shift` is never formed, since it would lose a small shift.
void add_neighbours(int64_t origin, double shift, int64_t length, std::vector<Tap>& corners) {
  const bool is_inside =
      shift > static_cast<double>(-1 - origin) && shift < static_cast<double>(length - origin);
  if (length == 0 || !is_inside) return corners.clear();
  const double whole = std::floor(shift);
  // An origin beyond 2^53 has been rounded above.
  const int64_t low = std::clamp<int64_t>(origin + static_cast<int64_t>(whole), -1, length - 1);
  const Tap pair[] = {{low, whole + 1 - shift}, {low + 1, shift - whole}};
  add_axis(corners, length, {pair + (low < 0 ? 1 : 0), pair + (low + 1 < length ? 2 : 1)});
}

template <class T>
void gather_deformed(const KernelContext& context, const Window& window, int64_t offset_groups,
                     const Tile& tile, T* columns) {
  const int64_t channels = context.input(0).dim(1) / offset_groups;
  const int64_t area = element_count(window.input);
  const int64_t positions = element_count(window.output);
  const int64_t taps = element_count(window.kernel);
  const auto rank = std::ssize(window.input);
  const T* mask = context.has_input(4) ? context.input(4).data<T>() : nullptr;
  std::vector<Tap> corners;
  Ints tap_index(rank);
  for (int64_t group = 0; group < offset_groups; ++group) {
    const int64_t image = tile.sample * offset_groups + group;
    const T* planes = context.input(0).data<T>() + image * channels * area;
    for (int64_t tap = 0; tap < taps; ++tap, next_index(tap_index, window.kernel)) {
      const int64_t row = image * taps + tap;
      const T* shifts = context.input(2).data<T>() + row * rank * positions + tile.first;
      for (int64_t i = 0; i < tile.count; ++i) {
        corners.assign(1, {0, 1});
        for (int64_t axis = 0; axis < rank; ++axis) {
          const int64_t at = tile.origins[i * rank + axis] + tap_index[axis] * window.dilations[axis];
          add_neighbours(at, shifts[axis * positions + i], window.input[axis], corners);
        }
        const double factor = mask ? mask[row * positions + tile.first + i] : 1;
        for (int64_t channel = 0; channel < channels; ++channel) {
          const double sum = weighted_sum(corners, planes + channel * area);
          columns[((group * channels + channel) * taps + tap) * kRowBlock + i] = static_cast<T>(sum * factor);
        }
      }
    }
  }
}

const OpRegistration kRegistration{
    {"Conv", make_op<Conv>, {PrecisionRole::kLayer}},
    {"DeformConv", make_op<DeformConv>, {PrecisionRole::kKept}},
};

}  // namespace

int64_t read_groups(AttributeReader& attributes, std::string_view name) {
  const auto groups = attributes.get<int64_t>(name, 1);
  require(groups >= 1 && groups <= INT32_MAX, "the attribute '{}' is {}, which is not a number of groups",
          name, groups);
  return groups;
}

void check_bias(const ShapeContext& context, size_t input, const Dim& filters) {
  if (!context.has_input(input)) return;
  const Dim length = context.shape_of_rank(input, 1)[0];
  require(may_equal(length, filters), "the bias has {} elements, but there are {} output channels", length,
          filters);
}

Conv::Conv(AttributeReader& attributes) : window(attributes), groups(read_groups(attributes)) {}

Dims Conv::output_shape(const ShapeContext& context, size_t weights_input, size_t bias_input) const {
  const size_t rank = image_shape(context, context.input(0).shape ? 0 : weights_input).size();
  const Dims x = context.shape_of_rank(0, rank);
  const Dims weights = context.shape_of_rank(weights_input, rank);
  require(may_equal(x[1], weights[1] * groups),
          "the input has {} channels, but the weights expect {} in each of {} groups", x[1], weights[1],
          groups);
  require(!weights[0].is_known() || weights[0].value() % groups == 0,
          "{} filters cannot be split into {} groups", weights[0], groups);
  check_bias(context, bias_input, weights[0]);
  const Dims kernel = window.kernel_lengths(spatial_axes(weights));
  return image_shape(x[0], weights[0], window.output_lengths(spatial_axes(x), kernel));
}

void Conv::infer(ShapeContext& context) const { context.set_shape(0, output_shape(context, 1, 2)); }

void Conv::compute(KernelContext& context) const {
  convolve(context.input(0), context.input(1), context.optional_input(2), context.output(), context.pool());
}

void Conv::convolve(const Tensor& x, const Tensor& weights, const Tensor* bias, Tensor& y,
                    ThreadPool& pool) const {
  for (const Tensor* operand : {&weights, bias}) {
    require(!operand || operand->dtype() == x.dtype(), "the weights and the bias must be {}", x.dtype());
  }
  if (x.dtype() == DType::kInt32) return convolve_as<uint32_t>(*this, x, weights, bias, y, pool);
  dispatch_float(x.dtype(), [&]<class T>() { convolve_as<T>(*this, x, weights, bias, y, pool); });
}

DeformConv::DeformConv(AttributeReader& attributes)
    : conv(attributes), offset_groups(read_groups(attributes, "offset_group")) {}

void DeformConv::infer(ShapeContext& context) const {
  const Dims y = conv.output_shape(context, 1, 3);
  context.set_shape(0, y);
  const Dim& channels = context.shape(0)[1];
  require(!channels.is_known() || channels.value() % offset_groups == 0,
          "{} channels cannot be split into {} offset groups", channels, offset_groups);
  const Dim taps = product(spatial_axes(context.shape(1))) * offset_groups;
  const Dims offsets = image_shape(y[0], taps * (std::ssize(y) - 2), spatial_axes(y));
  require(may_equal(context.shape(2), offsets), "the offsets must have the shape {}", offsets);
  const Dims mask = image_shape(y[0], taps, spatial_axes(y));
  require(!context.has_input(4) || may_equal(context.shape(4), mask), "the mask must have the shape {}",
          mask);
}

void DeformConv::compute(KernelContext& context) const {
  const Tensor& x = context.input(0);
  const Window window = conv.window.resolve(spatial_axes(x.shape()), spatial_axes(context.input(1).shape()));
  dispatch_float(x.dtype(), [&]<class T>() {
    convolve_tiles<T>(window, conv.groups, context.input(1), context.optional_input(3), context.output(),
                      context.pool(), [&](const Tile& tile, T* columns) {
                        gather_deformed(context, window, offset_groups, tile, columns);
                      });
  });
}

}  // namespace sardonyx
