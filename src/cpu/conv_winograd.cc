// A 3x3 convolution as one product for each position of a transformed tile.

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/convolution.h"

namespace sardonyx::cpu {
namespace {

constexpr int64_t kTaps = 9;
constexpr int64_t kMostPositions = 36;

struct WinogradWeights {
  const WinogradKernels& transforms;
  int64_t tile;
  /// Of one position.
  PanelLayout layout;
  std::shared_ptr<float> data;
  /// A pixel of padding.
  std::vector<float> zeros;

  int64_t side() const { return tile + 2; }
  int64_t positions() const { return side() * side(); }
};

/// An odd number of cache lines, so that rows this far apart spread over all the sets of a cache.
int64_t spread(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }

/// Takes the tiles of all images in groups, whose transformed inputs and sums stay in the cache.
class WinogradStep {
 public:
  WinogradStep(const WinogradWeights& weights, const ConvShapes& shapes)
      : weights_(weights),
        window_(shapes.window),
        epilogue_(shapes.epilogue),
        channels_(weights.layout.depth()),
        filters_(weights.layout.columns()),
        tiles_across_(ceil_div(window_.output[1], weights.tile)),
        image_tiles_(ceil_div(window_.output[0], weights.tile) * tiles_across_),
        tiles_(shapes.batch * image_tiles_),
        input_pitch_(spread(channels_)),
        sum_pitch_(spread(filters_)) {
    const int64_t tile_bytes =
        weights.positions() * (channels_ + filters_) * static_cast<int64_t>(sizeof(float));
    // The weights pass once for each group, so the further away they lie, the larger a group must be.
    const int64_t weight_bytes =
        weights.positions() * weights.layout.size() * static_cast<int64_t>(sizeof(float));
    const bool is_far = weight_bytes > 8 * l2_cache_bytes();
    const int64_t least = is_far ? 96 : 24;
    const int64_t most = std::min(std::max(l2_cache_bytes() / 2 / tile_bytes, least), PanelLayout::kMostRows);
    groups_ = ceil_div(tiles_, most);
    shares_groups_ = groups_ < shapes.threads || (groups_ < int64_t{4} * shapes.threads && is_far);
    if (!shares_groups_) groups_ = std::min(round_up(groups_, shapes.threads), tiles_);
    // Groups are whole register tiles of the product, where that leaves them even enough.
    unit_ = tiles_ >= 2 * groups_ * weights.layout.tile_rows() ? weights.layout.tile_rows() : 1;
    const int64_t group_tiles = ceil_div(ceil_div(tiles_, unit_), groups_) * unit_;
    input_step_ = spread(group_tiles * input_pitch_);
    sum_step_ = spread(group_tiles * sum_pitch_);
    slices_ = shares_groups_ ? 1 : shapes.threads;
  }

  int64_t scratch_floats() const { return slices_ * slice(); }

  void operator()(KernelContext& context) const {
    ThreadPool& inner = shares_groups_ ? context.pool() : ThreadPool::serial();
    (shares_groups_ ? ThreadPool::serial() : context.pool())
        .for_each(groups_, [&](int64_t group, int thread) {
          const Range units = share_of(ceil_div(tiles_, unit_), groups_, group);
          run_group(context, {units.begin * unit_, std::min(units.end * unit_, tiles_)},
                    cpu::scratch_floats(context) + thread * slice(), inner);
        });
  }

 private:
  /// A tile's image, and its first output pixel there.
  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  int64_t slice() const { return weights_.positions() * (input_step_ + sum_step_); }

  Corner corner(int64_t tile) const {
    const int64_t within = tile % image_tiles_;
    return {tile / image_tiles_, within / tiles_across_ * weights_.tile,
            within % tiles_across_ * weights_.tile};
  }

  void run_group(const KernelContext& context, Range tiles, float* inputs, ThreadPool& pool) const {
    const int64_t positions = weights_.positions();
    float* sums = inputs + positions * input_step_;
    pool.for_ranges(tiles.size(), positions * channels_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        transform_input(floats(context, 0), corner(tiles.begin + i), inputs + i * input_pitch_);
    });
    pool.for_each(positions, [&](int64_t position, int /*thread*/) {
      weights_.layout.multiply(inputs + position * input_step_, input_pitch_, tiles.size(),
                               weights_.data.get() + position * weights_.layout.size(), {0, filters_},
                               {sums + position * sum_step_, sum_pitch_});
    });
    const Destination out = epilogue_.destination(context);
    pool.for_ranges(tiles.size(), positions * filters_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        transform_output(context, sums + i * sum_pitch_, corner(tiles.begin + i), out);
    });
  }

  void transform_input(const float* images, const Corner& at, float* out) const {
    const int64_t height = window_.input[0];
    const int64_t width = window_.input[1];
    const int64_t top = at.y - window_.pads_begin[0];
    const int64_t left = at.x - window_.pads_begin[1];
    std::array<const float*, kMostPositions> pixels;
    const float** next = pixels.data();
    for (int64_t y = top; y < top + weights_.side(); ++y) {
      for (int64_t x = left; x < left + weights_.side(); ++x) {
        const bool is_inside = y >= 0 && y < height && x >= 0 && x < width;
        *next++ =
            is_inside ? images + ((at.image * height + y) * width + x) * channels_ : weights_.zeros.data();
      }
    }
    weights_.transforms.transform_input(pixels.data(), channels_, out, input_step_);
  }

  void transform_output(const KernelContext& context, const float* sums, const Corner& at,
                        const Destination& out) const {
    const int64_t image_width = window_.output[1];
    const auto height = static_cast<int>(std::min(weights_.tile, window_.output[0] - at.y));
    const auto width = static_cast<int>(std::min(weights_.tile, image_width - at.x));
    int64_t pixel = (at.image * window_.output[0] + at.y) * image_width + at.x;
    weights_.transforms.transform_output(sums, sum_step_, filters_, out.at(pixel, 0), image_width, height,
                                         width);
    for (int y = 0; y < height; ++y, pixel += image_width)
      epilogue_.finish(context, {pixel, pixel + width}, {0, filters_});
  }

  const WinogradWeights& weights_;
  Window window_;
  Epilogue::Bound epilogue_;
  int64_t channels_;
  int64_t filters_;
  int64_t tiles_across_;
  int64_t image_tiles_;
  int64_t tiles_;
  int64_t input_pitch_;
  int64_t sum_pitch_;
  int64_t groups_;
  int64_t unit_;
  /// Whether all threads work on one group at a time, or each on its own.
  bool shares_groups_;
  int64_t slices_;
  int64_t input_step_;
  int64_t sum_step_;
};

void pack_panel(const ConvWeights& source, const WinogradWeights& packed, int64_t panel) {
  const PanelLayout& layout = packed.layout;
  const int64_t width = layout.stored_width(panel);
  const int64_t first_filter = panel * layout.panel_width();
  const int64_t filter_size = layout.depth() * kTaps;
  // Few channels at a time, so that each position is written in runs while the taps stay in the cache.
  constexpr int64_t kChannels = 32;
  std::vector<float> by_channel(kChannels * kTaps * width);
  std::vector<float> transformed(packed.positions() * kChannels * width);
  layout.for_blocks(panel, [&](int64_t first_channel, int64_t channels, int64_t offset) {
    for (int64_t done = 0; done < channels; done += kChannels) {
      const int64_t count = std::min(kChannels, channels - done);
      source.kernels.transpose(
          source.tensor.data<float>() + first_filter * filter_size + (first_channel + done) * kTaps,
          filter_size, std::min(width, layout.columns() - first_filter), count * kTaps, by_channel.data(),
          width);
      for (int64_t i = 0; i < count; ++i) {
        packed.transforms.transform_weights(&by_channel[i * kTaps * width], width, width,
                                            &transformed[i * width], kChannels * width);
      }
      for (int64_t position = 0; position < packed.positions(); ++position) {
        std::copy_n(&transformed[position * kChannels * width], count * width,
                    packed.data.get() + position * layout.size() + offset + done * width);
      }
    }
  });
}

/// Nearly the greater of two times that overlap imperfectly.
double overlapped(double a, double b) { return std::max(a, b) + 0.25 * std::min(a, b); }

}  // namespace

std::optional<int> choose_winograd_tile(const ConvWeights& weights, std::span<const int64_t> output_size) {
  const WindowAttributes& window = weights.window;
  const Shape& shape = weights.tensor.shape();
  if (shape.size() != 4 || shape[2] != 3 || shape[3] != 3 || weights.groups != 1) return std::nullopt;
  if (window.stride(0) != 1 || window.stride(1) != 1 || window.dilation(0) != 1 || window.dilation(1) != 1)
    return std::nullopt;
  // The transforms would turn an infinite weight into NaN everywhere.
  if (!std::ranges::all_of(weights.tensor.values<float>(),
                           [](float weight) { return std::abs(weight) < 1e30F; }))
    return std::nullopt;

  // Times in cycles of a core with two 256-bit multipliers, or two of 128 bits.
  const auto lanes = static_cast<double>(std::min(weights.kernels.lanes, 8));
  const double products_per_cycle = 2 * lanes;
  constexpr double kStreamedWeightsPerCycle = 1.5;
  constexpr double kCyclesPerTransformedVector = 3;
  constexpr double kProductsPerStoredSum = 8;
  const auto filters = static_cast<double>(round_up(weights.filters(), weights.kernels.lanes));
  const auto channels = static_cast<double>(weights.group_channels());
  const auto cost = [&](int tile, double positions) {
    const auto tiles = static_cast<double>(ceil_div(output_size[0], tile) * ceil_div(output_size[1], tile));
    const double transforms = tile == 1 ? 0
                                        : tiles * positions * (std::max(channels, 2 * lanes) + filters) /
                                              lanes * kCyclesPerTransformedVector;
    const double count = positions * channels * filters;
    const double stores = (tile == 1 ? 1 : positions) * filters * kProductsPerStoredSum;
    return overlapped(tiles * (count + stores) / products_per_cycle, count / kStreamedWeightsPerCycle) +
           transforms;
  };
  // The transforms would magnify the rounding of bfloat16, so only the direct algorithm has its doubled
  // speed.
  const double direct = cost(1, weights.bfloat16() ? kTaps / 2.0 : kTaps);
  const double small = cost(2, 16);
  const double large = cost(4, kMostPositions);
  if (std::min(small, large) >= direct) return std::nullopt;
  return small <= large ? 2 : 4;
}

ConvPlanner winograd_convolution(const ConvWeights& weights, int tile) {
  WinogradWeights packed{tile == 2 ? weights.kernels.winograd_2 : weights.kernels.winograd_4, tile,
                         PanelLayout(weights.kernels, weights.group_channels(), weights.filters())};
  packed.data = weights.allocate(packed.positions() * packed.layout.size());
  packed.zeros.resize(weights.group_channels());
  weights.pool.for_each(packed.layout.panels(),
                        [&](int64_t panel, int /*thread*/) { pack_panel(weights, packed, panel); });
  return [packed](const ConvShapes& shapes) {
    const WinogradStep step(packed, shapes);
    return shapes.epilogue.step(format_text("winograd F({},3)", packed.tile), step, step.scratch_floats());
  };
}

}  // namespace sardonyx::cpu
