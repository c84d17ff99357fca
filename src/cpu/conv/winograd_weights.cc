#include "cpu/conv/winograd_weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace sardonyx::cpu {
namespace {

constexpr int64_t kTaps = WinogradWeights::kTaps;

/// Adds each channel's share of a filter's squared weights to `shares`. Returns false for a filter whose
/// direct sums are more exact than the size of their inputs implies: Winograd's error follows that size
/// alone.
bool weigh_channels(std::span<const float> filter, std::span<float> shares) {
  std::array<double, kTaps> by_tap{};
  std::vector<double> by_channel(shares.size());
  int64_t pruned = 0;
  for (size_t channel = 0; channel < shares.size(); ++channel) {
    double sum = 0;
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      const double weight = filter[channel * kTaps + tap];
      by_tap[tap] += weight * weight;
      sum += weight * weight;
    }
    by_channel[channel] = sum;
    if (sum != 0) pruned += std::ranges::count(filter.subspan(channel * kTaps, kTaps), 0.0F);
  }
  const double total = std::accumulate(by_tap.begin(), by_tap.end(), 0.0);
  if (total == 0) return true;
  // Beyond these the transforms could overflow, or round to denormals. NaN fails too.
  if (!(total > 0x1p-160 && total < 0x1p60)) return false;
  // Terms that cannot cancel give a sum that is accurate to its own size, and whole weights often an exact
  // one.
  if (std::ranges::all_of(filter, [](float weight) { return weight >= 0; }) ||
      std::ranges::all_of(filter, [](float weight) { return weight <= 0; }) ||
      std::ranges::all_of(filter, [](float weight) { return weight == std::trunc(weight); }))
    return false;
  // A pruned filter, or one that leaves out a tap as a causal one does, reads less than its window.
  if (16 * pruned > std::ssize(filter) || std::ranges::min(by_tap) * kTaps < total * 0x1p-10) return false;
  for (size_t channel = 0; channel < shares.size(); ++channel)
    shares[channel] = static_cast<float>(by_channel[channel] / total);
  return true;
}

/// As WinogradWeights::channel_scales, or nothing if the algorithm would not keep some filter's accuracy.
std::optional<std::vector<float>> find_channel_scales(const ConvWeights& weights) {
  const int64_t channels = weights.group_channels();
  std::vector<float> shares(weights.filters() * channels);
  const auto shares_of = [&](int64_t filter) {
    return std::span(shares).subspan(filter * channels, channels);
  };
  std::vector<float> usual(channels);
  for (int64_t filter = 0; filter < weights.filters(); ++filter) {
    const std::span<const float> all = weights.tensor.values<float>();
    if (!weigh_channels(all.subspan(filter * channels * kTaps, channels * kTaps), shares_of(filter)))
      return std::nullopt;
    std::ranges::transform(usual, shares_of(filter), usual.begin(), std::plus());
  }
  const float greatest = std::ranges::max(usual);
  if (greatest == 0) return std::nullopt;
  // A filter that ignores many of the channels which others read, as in a group, could not be judged by them.
  const float negligible = 0x1p-16F / static_cast<float>(weights.filters());
  for (int64_t filter = 0; filter < weights.filters(); ++filter) {
    const std::span<const float> own = shares_of(filter);
    int64_t ignored = 0;
    for (int64_t channel = 0; channel < channels; ++channel)
      ignored += own[channel] < usual[channel] * negligible ? 1 : 0;
    if (3 * ignored > channels && std::ranges::max(own) > 0) return std::nullopt;
  }
  for (float& scale : usual) scale = std::max(std::sqrt(scale / greatest) * 0x1p10F, 0x1p-10F);
  return usual;
}

/// Nearly the greater of two times that overlap imperfectly.
double overlapped(double a, double b) { return std::max(a, b) + 0.25 * std::min(a, b); }

/// The outputs on each side of the fastest tile, if any beats the direct algorithm.
std::optional<int> choose_tile(const ConvWeights& weights, std::span<const int64_t> output_size) {
  const WindowAttributes& window = weights.window;
  const Shape& shape = weights.tensor.shape();
  if (shape.size() != 4 || shape[2] != 3 || shape[3] != 3 || weights.groups != 1) return std::nullopt;
  if (window.stride(0) != 1 || window.stride(1) != 1 || window.dilation(0) != 1 || window.dilation(1) != 1)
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
  double direct = cost(1, weights.bfloat16() ? kTaps / 2.0 : kTaps);
  if (const std::optional<int64_t> dots = cost_as_dots(weights))
    direct *= static_cast<double>(*dots) / (channels * kTaps);
  const double small = cost(2, 16);
  const double large = cost(4, WinogradWeights::kMostPositions);
  if (std::min(small, large) >= direct) return std::nullopt;
  return small <= large ? 2 : 4;
}

void pack_panel(const ConvWeights& source, const WinogradWeights& packed, int64_t panel, float* block) {
  const PanelLayout& layout = packed.layout;
  const int64_t width = layout.stored_width(panel);
  const int64_t first_filter = panel * layout.panel_width();
  const int64_t filter_size = layout.depth() * kTaps;
  // Few channels at a time, so that each position is written in segments while the taps stay in the cache.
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
                    block + position * layout.size() + offset + done * width);
      }
      for (int64_t tap = 0; tap < kTaps; ++tap) {
        for (int64_t i = 0; i < count; ++i) {
          std::copy_n(&by_channel[(i * kTaps + tap) * width], width,
                      block + (packed.positions() + tap) * layout.size() + offset + (done + i) * width);
        }
      }
    }
  });
}

}  // namespace

std::optional<WinogradWeights> WinogradWeights::pack(const ConvWeights& source,
                                                     std::span<const int64_t> output_size) {
  const std::optional<int> tile = choose_tile(source, output_size);
  std::optional<std::vector<float>> scales = tile ? find_channel_scales(source) : std::nullopt;
  if (!scales) return std::nullopt;
  WinogradWeights packed{.kernels = source.kernels,
                         .transforms = *tile == 2 ? source.kernels.winograd_2 : source.kernels.winograd_4,
                         .tile = *tile,
                         .layout = PanelLayout(source.kernels, source.group_channels(), source.filters()),
                         .channel_scales = std::move(*scales),
                         .zeros = std::vector<float>(std::max(source.group_channels(), source.filters()))};
  packed.data =
      pack_into(source.memory, (packed.positions() + kTaps) * packed.layout.size(), [&](float* block) {
        source.pool.for_each(packed.layout.panels(), [&](int64_t panel, int /*thread*/) {
          pack_panel(source, packed, panel, block);
        });
      });
  return packed;
}

}  // namespace sardonyx::cpu
