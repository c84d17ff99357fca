#include "quantizer/statistics.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "quantizer/quads.h"

namespace sardonyx::quantizer {
namespace {

constexpr int64_t kHalfBins = Histogram::kBins / 2;

float magnitude_of(Range range) { return std::max(-range.least, range.greatest); }

Range within(Range extremes, double least, double greatest) {
  return {static_cast<float>(std::clamp<double>(least, extremes.least, extremes.greatest)),
          static_cast<float>(std::clamp<double>(greatest, extremes.least, extremes.greatest))};
}

/// How many bins must be left off, from the first on, for at most `budget` numbers to go.
template <class CountOf>
int64_t bins_to_cut(double budget, const CountOf& count_of) {
  int64_t bin = 0;
  while (bin < kHalfBins && (budget -= static_cast<double>(count_of(bin))) >= 0) ++bin;
  return bin;
}

/// What is lost if the numbers are clamped to these bins, and then told apart only by levels.
double divergence(std::span<const double> bins, double below, double above, int64_t levels) {
  // An empty bin that receives clamped numbers must cost much, but not infinitely much.
  constexpr double kLeastCount = 1e-4;
  const int64_t count = std::ssize(bins);
  const double kept = std::reduce(bins.begin(), bins.end());
  const double all = kept + below + above;
  if (kept == 0) return std::numeric_limits<double>::infinity();
  double sum = 0;
  for (int64_t level = 0; level < levels; ++level) {
    const int64_t first = level * count / levels;
    const std::span members = bins.subspan(first, (level + 1) * count / levels - first);
    const double filled = std::max<double>(1, std::ssize(members) - std::ranges::count(members, 0.0));
    const double spread = std::reduce(members.begin(), members.end()) / filled;
    for (int64_t i = first; i < first + std::ssize(members); ++i) {
      const double clamped = bins[i] + (i == 0 ? below : 0) + (i == count - 1 ? above : 0);
      if (clamped > 0)
        sum += clamped / all * std::log(clamped / all * kept / (bins[i] > 0 ? spread : kLeastCount));
    }
  }
  return sum;
}

}  // namespace

std::optional<Range> find_extremes(std::span<const float> values) {
  if (values.empty()) return std::nullopt;
  const int64_t count = std::ssize(values);
  Quad least = quad_of(values[0]);
  Quad greatest = least;
  IntQuad are_numbers = {-1, -1, -1, -1};
  // Only NaN is not between the extremes that it has just joined.
  const auto take = [&](Quad a, Quad b) {
    least = lesser(lesser(a, b), least);
    greatest = greater(greater(a, b), greatest);
    are_numbers &= (a >= least) & (b >= least);
  };
  int64_t i = 0;
  for (; i + 8 <= count; i += 8) take(load_quad(&values[i]), load_quad(&values[i + 4]));
  for (; i < count; i += 4) take(load_quad(&values[i], count - i), least);
  if ((are_numbers[0] & are_numbers[1] & are_numbers[2] & are_numbers[3]) == 0) return Range{NAN, NAN};
  return Range{std::min({least[0], least[1], least[2], least[3]}),
               std::max({greatest[0], greatest[1], greatest[2], greatest[3]})};
}

void Histogram::add(std::span<const float> values, Range extremes) {
  if (values.empty()) return;
  if (counts_.empty()) {
    counts_.resize(kBins);
    extremes_ = extremes;
    bin_width_ = 0x1p-120;
  }
  extremes_ = {std::min(extremes_.least, extremes.least), std::max(extremes_.greatest, extremes.greatest)};
  int doublings = 0;
  for (; bin_width_ * kHalfBins <= magnitude_of(extremes_); ++doublings) bin_width_ *= 2;
  if (doublings > 0) {
    std::vector<uint64_t> merged(kBins);
    for (int64_t bin = 0; bin < kBins; ++bin)
      merged[((bin - kHalfBins) >> std::min(doublings, 62)) + kHalfBins] += counts_[bin];
    counts_ = std::move(merged);
  }

  // Zeros are common, and would wait for each other at one counter. So each lane has its own.
  counts_.resize(kBins + 4);
  const IntQuad zero_counters = IntQuad{0, 1, 2, 3} + static_cast<int32_t>(kBins);
  const auto bins_per_unit = static_cast<float>(1 / bin_width_);
  const auto bins_of = [&](Quad quad) {
    const Quad position = quad * bins_per_unit;
    const IntQuad truncated = __builtin_convertvector(position, IntQuad);
    const IntQuad floor = truncated + (__builtin_convertvector(truncated, Quad) > position);
    return quad == 0 ? zero_counters : floor + static_cast<int32_t>(kHalfBins);
  };
  uint64_t* counts = counts_.data();
  size_t i = 0;
  for (; i + 4 <= values.size(); i += 4) {
    const IntQuad bins = bins_of(load_quad(&values[i]));
    ++counts[bins[0]];
    ++counts[bins[1]];
    ++counts[bins[2]];
    ++counts[bins[3]];
  }
  for (; i < values.size(); ++i) ++counts[bins_of(quad_of(values[i]))[0]];
  zero_count_ += std::reduce(counts_.begin() + kBins, counts_.end());
  counts_.resize(kBins);
}

Range percentile_range(const Histogram& histogram, double percentile, bool is_symmetric) {
  if (!(percentile >= 0 && percentile <= 100))
    fail(ErrorCode::kInvalidArgument, "The percentile must be from 0 to 100, not {}.", percentile);
  const std::vector<uint64_t>& counts = histogram.counts();
  if (counts.empty()) return {};
  const auto total = static_cast<double>(std::reduce(counts.begin(), counts.end(), histogram.zero_count()));
  const double outside = total * (100 - percentile) / 100;
  const auto from_below = [&](int64_t bin) { return counts[bin]; };
  const auto from_above = [&](int64_t bin) { return counts[Histogram::kBins - 1 - bin]; };
  const auto edge = [&](int64_t cut) { return static_cast<double>(kHalfBins - cut) * histogram.bin_width(); };
  if (!is_symmetric) {
    return within(histogram.extremes(), -edge(bins_to_cut(outside / 2, from_below)),
                  edge(bins_to_cut(outside / 2, from_above)));
  }
  const double bound =
      edge(bins_to_cut(outside, [&](int64_t bin) { return from_below(bin) + from_above(bin); }));
  return within(histogram.extremes(), -bound, bound);
}

Range entropy_range(const Histogram& histogram, int64_t bins, int64_t levels) {
  if (levels < 2 || bins < levels) {
    fail(ErrorCode::kInvalidArgument,
         "Entropy needs at least 2 levels, and as many bins. There are {} and {}.", levels, bins);
  }
  const double magnitude = magnitude_of(histogram.extremes());
  if (magnitude == 0) return {};
  // Bins finer than the histogram's would be empty by turns.
  const int64_t half =
      std::min((bins + 1) / 2, static_cast<int64_t>(std::ceil(magnitude / histogram.bin_width())));
  const double width = magnitude / static_cast<double>(half);
  std::vector<double> coarse(2 * half);
  for (int64_t bin = 0; bin < Histogram::kBins; ++bin) {
    const double place = (static_cast<double>(bin - kHalfBins) + 0.5) * histogram.bin_width() / width;
    const double bounded = std::clamp<double>(std::floor(place), -half, half - 1);
    coarse[static_cast<int64_t>(bounded) + half] += static_cast<double>(histogram.counts()[bin]);
  }
  int64_t best = half;
  double least_loss = std::numeric_limits<double>::infinity();
  double below = 0;
  double above = 0;
  for (int64_t kept = half; 2 * kept >= levels; --kept) {
    const double loss = divergence(std::span(coarse).subspan(half - kept, 2 * kept), below, above, levels);
    if (loss < least_loss) {
      least_loss = loss;
      best = kept;
    }
    below += coarse[half - kept];
    above += coarse[half + kept - 1];
  }
  const double bound = best == half ? magnitude : static_cast<double>(best) * width;
  return within(histogram.extremes(), -bound, bound);
}

}  // namespace sardonyx::quantizer
