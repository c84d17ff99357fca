#include "runtime/padding/key_masks.h"

#include <algorithm>
#include <limits>

namespace sardonyx {
namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();
/// More than any bias for positions.
constexpr float kHuge = 1000;

using Limit = std::optional<int64_t>;

bool is_within(int64_t distance, const Limit& before, const Limit& after) {
  return (!before || distance >= -*before) && (!after || distance <= *after);
}

bool is_window(const Limit& before, const Limit& after) {
  return before.value_or(0) != 0 || after.value_or(0) != 0;
}

}  // namespace

KeyMasks::KeyMasks(const PaddingPlan& plan, const StagedRun& run, size_t node)
    : settings_(plan.schedule.nodes[node].node->as<FusedAttention>()->settings),
      is_in_body_(std::ranges::binary_search(plan.analysis.body, node)) {
  const ScheduledNode& scheduled = plan.schedule.nodes[node];
  geometry_ = scheduled.node->as<FusedAttention>()->geometry(plan.facts->inputs(scheduled));
  first_query_ = first_query_of(scheduled, *plan.facts).value();
  const auto find = [&]<class T>(size_t input, const T*& elements) {
    if (scheduled.node->input(input)) elements = plan.tensor(run, scheduled.inputs[input]).template data<T>();
  };
  find(FusedAttention::kBias, bias_);
  find(FusedAttention::kKeep, keep_);
  find(FusedAttention::kOuterBias, outer_bias_);
  for (const FusedAttention::View& view : {geometry_.bias, geometry_.keep, geometry_.outer_bias}) {
    if (view.head_stride != 0) heads_ = geometry_.heads;
    if (view.row_stride != 0) rows_ = geometry_.queries;
  }
}

bool KeyMasks::is_like(const KeyMasks& other) const {
  const auto traits = [](const KeyMasks& masks) {
    const FusedAttention::Settings& settings = masks.settings_;
    const FusedAttention::Band band = settings.band.value_or(FusedAttention::Band{});
    return std::tuple(masks.bias_, masks.keep_, masks.outer_bias_, masks.heads_, masks.rows_,
                      masks.first_query_, masks.is_in_body_, masks.geometry_.queries, settings.fill,
                      settings.undefined, settings.keys_before, settings.keys_after, band.keys_before,
                      band.keys_after, band.fills_outside);
  };
  return traits(*this) == traits(other);
}

bool KeyMasks::measures_distances() const {
  return is_in_body_ &&
         (is_window(settings_.keys_before, settings_.keys_after) ||
          (settings_.band && is_window(settings_.band->keys_before, settings_.band->keys_after)));
}

float KeyMasks::added(const Row& row, int64_t key, bool is_in_band) const {
  const auto place = [&](const FusedAttention::View& view) {
    return view.matrix(row.sample, row.head) + row.query * view.row_stride + key * view.column_stride;
  };
  const bool is_filled =
      (keep_ && !keep_[place(geometry_.keep)]) || (!is_in_band && settings_.band->fills_outside);
  const float fill = is_filled ? static_cast<float>(settings_.fill) : 0;
  if (!is_in_band && outer_bias_) return fill + outer_bias_[place(geometry_.outer_bias)];
  return bias_ ? fill + bias_[place(geometry_.bias)] : fill;
}

bool KeyMasks::raise_to_greatest(int64_t sample, std::span<float> greatest) const {
  bool is_tame = true;
  for (int64_t matrix_row = 0; matrix_row < heads_ * rows_; ++matrix_row) {
    const Row row{sample, matrix_row / rows_, matrix_row % rows_};
    for (int64_t key = 0; key < geometry_.keys; ++key) {
      const float inside = added(row, key, true);
      const float outside = settings_.band ? added(row, key, false) : inside;
      is_tame &= inside <= kHuge && outside <= kHuge;
      greatest[key] = std::max({greatest[key], inside, outside});
    }
  }
  return is_tame;
}

bool KeyMasks::has_key_above(const Row& row, float least) const {
  const int64_t position = row.query + first_query_;
  const auto test = [&](int64_t key) {
    if (!is_within(key - position, settings_.keys_before, settings_.keys_after)) return false;
    const auto& band = settings_.band;
    return added(row, key, !band || is_within(key - position, band->keys_before, band->keys_after)) >= least;
  };
  if (position >= 0 && position < geometry_.keys && test(position)) return true;
  for (int64_t key = 0; key < geometry_.keys; ++key) {
    if (test(key)) return true;
  }
  return false;
}

bool KeyMasks::leaves_keys_for_all(int64_t sample, const std::vector<bool>& is_unread) const {
  const bool gives_nan = settings_.undefined == FusedAttention::Undefined::kNaN;
  const int64_t queries = rows_ > 1 || settings_.counts_positions() ? geometry_.queries : 1;
  for (int64_t head = 0; head < heads_; ++head) {
    for (int64_t query = 0; query < queries; ++query) {
      const bool is_dropped = is_in_body_ && queries > 1 && is_unread[query];
      if (is_dropped && !gives_nan) continue;
      if (!has_key_above({sample, head, query}, is_dropped ? kLowest : kVisible)) return false;
    }
  }
  return true;
}

}  // namespace sardonyx
