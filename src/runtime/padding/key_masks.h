#pragma once

#include <array>
#include <span>

#include "runtime/padding/padding_plan.h"

namespace sardonyx {

/// What the masks of one attention add to its scores in a run. A fill counts as added too.
class KeyMasks {
 public:
  /// At or below this, a key is hidden. Old exports use -10000, and a bias for positions may be added to
  /// that.
  static constexpr float kHidden = -5000;
  /// At or above this, it is plainly visible.
  static constexpr float kVisible = -1000;

  KeyMasks(const PaddingPlan& plan, const StagedRun& run, size_t node);

  /// Whether the two give the same answers below.
  bool is_like(const KeyMasks& other) const;
  /// Whether taking tokens out of the middle of a sample would change which keys the others see.
  bool measures_distances() const;

  /// Raises each of `greatest` to the most that is added to that key of the sample. Returns false if the
  /// masks have NaN or a huge number, which a query would pass on even if it were hidden.
  bool raise_to_greatest(int64_t sample, std::span<float> greatest) const;
  /// Whether each query that is read has a plainly visible key, and no other would give NaN.
  bool leaves_keys_for_all(int64_t sample, const std::vector<bool>& is_unread) const;

 private:
  struct Row {
    int64_t sample;
    int64_t head;
    int64_t query;
  };

  float added(const Row& row, int64_t key, bool is_in_band) const;
  bool has_key_above(const Row& row, float least) const;

  const FusedAttention::Settings& settings_;
  FusedAttention::Geometry geometry_;
  int64_t first_query_;
  /// Whether the queries are the tokens, so that hidden ones are dropped too.
  bool is_in_body_;
  const float* bias_ = nullptr;
  const bool* keep_ = nullptr;
  const float* outer_bias_ = nullptr;
  /// How many heads, and how many queries, have rows of their own.
  int64_t heads_ = 1;
  int64_t rows_ = 1;
};

}  // namespace sardonyx
