#include "cpu/attention/hidden_keys.h"

#include <algorithm>

namespace sardonyx::cpu {
namespace {

/// The mildest penalty in common use is -10000. Anything much milder is a bias, such as ALiBi's.
constexpr float kMildestPenalty = -9000;
/// The exponential of minus this is zero in float32.
constexpr float kLeastGap = 110;

}  // namespace

HiddenKeys::HiddenKeys(const AttentionRun& run, int64_t sample, int64_t head,
                       const FusedAttention::Visibility& visibility, Range seen)
    : visibility_(visibility), last_query_(run.plan.geometry.queries - 1), seen_(seen), unpadded_(seen) {
  const FusedAttention::Geometry& geometry = run.plan.geometry;
  const FusedAttention::Settings& settings = run.plan.settings;
  if (geometry.bias.row_stride != 0 || geometry.keep.row_stride != 0 || geometry.outer_bias.row_stride != 0)
    return;
  const AttentionRun::Row row{sample, head, 0};
  const RowMask inside = run.mask(row, true);
  const RowMask outside = run.mask(row, !settings.band);
  const auto hides = [&](float penalty) {
    if (penalty <= kMildestPenalty) ceiling_ = std::max(ceiling_, penalty);
    return penalty <= kMildestPenalty;
  };
  if (settings.band) {
    const int64_t end = outside.varies() ? seen.end : std::min(seen.begin + 1, seen.end);
    for (int64_t key = seen.begin; key < end; ++key) {
      if (!hides(outside.penalty(key))) return;
    }
    skips_outside_band_ = true;
  }
  is_padding_uniform_ = !settings.keys_before && !settings.keys_after;
  const auto is_padding = [&](int64_t key) {
    if (!hides(inside.penalty(key))) return false;
    is_padding_uniform_ &= inside.penalty(key) == outside.penalty(key);
    return true;
  };
  while (unpadded_.size() > 0 && is_padding(unpadded_.end - 1)) --unpadded_.end;
  while (unpadded_.size() > 0 && is_padding(unpadded_.begin)) ++unpadded_.begin;
}

Range HiddenKeys::left_to(int64_t query) const {
  auto [begin, end] = visibility_.range(query);
  if (skips_outside_band_) {
    const FusedAttention::KeyRange band = visibility_.band(query);
    begin = std::max(begin, band.begin);
    end = std::min(end, band.end);
  }
  begin = std::clamp(begin, unpadded_.begin, unpadded_.end);
  return {begin, std::clamp(end, begin, unpadded_.end)};
}

std::array<Range, 2> HiddenKeys::left_out() const {
  const Range shared = skips_outside_band_ ? Range{left_to(last_query_).begin, left_to(0).end} : unpadded_;
  return {Range{seen_.begin, shared.begin}, Range{std::max(shared.begin, shared.end), seen_.end}};
}

bool HiddenKeys::weigh_nothing(float bound, float greatest) const {
  return greatest - (ceiling_ + bound) > kLeastGap;
}

bool HiddenKeys::swallow_scores(int64_t query, float bound) const {
  return is_padding_uniform_ && left_to(query).size() == 0 && ceiling_ + bound == ceiling_ &&
         ceiling_ - bound == ceiling_;
}

}  // namespace sardonyx::cpu
