#pragma once

#include "cpu/attention/attention_run.h"
#include "ops/attention/row_norms.h"

namespace sardonyx::cpu {

inline float greatest_norm(const MatrixSource& rows, int64_t count, int64_t features) {
  return sardonyx::greatest_norm(rows.data, count, rows.depth_stride, features, rows.column_stride);
}

/// The keys of one head that its masks all but hide: padding at either end, and those outside the band. They
/// are still seen, so a row may leave them out only once it is certain that their weights are exactly zero
/// and their values finite.
class HiddenKeys {
 public:
  /// `seen` has the keys that any query sees.
  HiddenKeys(const AttentionRun& run, int64_t sample, int64_t head,
             const FusedAttention::Visibility& visibility, Range seen);

  /// The keys that are left to a query. Neither end falls as the query rises.
  Range left_to(int64_t query) const;
  /// The two runs of keys that some query leaves out. Both may be empty.
  std::array<Range, 2> left_out() const;

  /// Whether those that a row leaves out have weights of zero, given a bound on the size of their scores
  /// before masking, and the greatest masked score of the others.
  bool weigh_nothing(float bound, float greatest) const;
  /// Whether the masks leave the query no key and swallow scores of that size. All such rows are equal.
  bool swallow_scores(int64_t query, float bound) const;

 private:
  const FusedAttention::Visibility& visibility_;
  int64_t last_query_;
  Range seen_;
  Range unpadded_;
  bool skips_outside_band_ = false;
  /// The most that the masks make of a score of zero, among the keys that are left out.
  float ceiling_ = -kInfinity;
  /// Whether it makes no difference to the padding where a query stands.
  bool is_padding_uniform_ = false;
};

}  // namespace sardonyx::cpu
