#pragma once

#include <cmath>

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/matrices/cache_rows.h"
#include "cpu/product/gemm.h"
#include "ops/attention/cached_attention.h"

// What the two kernels of attention share: where their operands are, and how scores become weights.
namespace sardonyx::cpu {

/// A FusedAttention or CachedAttention, at concrete shapes.
struct AttentionPlan {
  const Kernels& kernels;
  const FusedAttention::Settings& settings;
  FusedAttention::Geometry geometry;
  /// Whether keys or values may be other than floats in one place.
  bool may_be_scattered;
  int threads;
};

/// The keys, or the values, of one run.
class AttentionOperand {
 public:
  /// Writes the operand's cache if that is an output, unless `may_copy_later` and the kernel can do it for
  /// less as it reads the rows.
  AttentionOperand(const AttentionPlan& plan, const KernelContext& context, const CachedAttention::Side& side,
                   bool may_copy_later);

  /// `head` is one of the output's.
  CacheRows rows(int64_t sample, int64_t head) const;
  /// Where the kernel must copy all those rows, or null.
  std::byte* copy_target(int64_t sample, int64_t head) const;
  bool must_be_copied() const { return target_ != nullptr; }
  /// Whether the stored numbers are floats that need no scales.
  bool is_plain() const { return update_.fresh.dtype() == DType::kFloat32 && !scales_; }
  /// Multiplies adjacent rows by the head's scales, if there are any.
  void scale(int64_t head, float* rows, int64_t count) const;

  const FusedAttention::View& view;
  const int64_t features;
  const RowKernels& kernels;

 private:
  const Kernels& all_kernels_;
  CacheUpdate update_;
  const Tensor* scales_;
  int64_t element_bytes_;
  /// The tensor that has all the rows, if there is one.
  const Tensor* whole_ = nullptr;
  Tensor* target_ = nullptr;
};

/// What the masks do to one query's keys, either inside the band or outside it.
struct RowMask {
  bool varies() const { return bias_stride != 0 || keep_stride != 0; }
  /// What becomes of a score of zero.
  float penalty(int64_t key) const { return (keep[key * keep_stride] ? 0 : fill) + bias[key * bias_stride]; }

  const float* bias;
  int64_t bias_stride;
  const bool* keep;
  int64_t keep_stride;
  float fill;
};

/// The queries, masks and outputs of one run.
class AttentionRun {
 public:
  /// A query of one head.
  struct Row {
    int64_t sample;
    int64_t head;
    int64_t query;
  };

  AttentionRun(const AttentionPlan& chosen, const KernelContext& context, bool may_copy_later);

  FusedAttention::Visibility visibility(int64_t sample) const {
    return {plan.settings, context_, sample, plan.geometry.keys};
  }
  /// Copies `count` queries from `first` on, times Geometry::query_factor().
  void read_queries(const Row& first, int64_t count, float* out) const;
  /// Turns the products of such a query with some keys into weights that are not yet normalised. `spare` has
  /// room for as many.
  Exponentials exponentiate(const Row& row, Range seen, float* scores, float* spare) const {
    return exponentiate(row, seen, plan.settings.band ? band_within(row, seen) : seen, scores, spare);
  }
  /// The same, where `band` is the part of those keys that lies inside the band.
  Exponentials exponentiate(const Row& row, Range seen, Range band, float* scores, float* spare) const;
  RowMask mask(const Row& row, bool is_inside_band) const;
  /// What is left of the scale for the products of read_queries().
  double score_scale() const { return score_scale_; }
  /// What a row's weights are divided by: their sum, with the share of the head's sink.
  float divisor(int64_t head, const Exponentials& found) const {
    return plan.settings.sinks.empty() ? found.sum : found.sum + sink_share(head, found.greatest);
  }
  /// Whether a row whose scores are these gets weights of zero in place of NaN.
  bool has_zero_weights(const Exponentials& found) const {
    using Undefined = FusedAttention::Undefined;
    return (plan.settings.undefined == Undefined::kZeros && std::isnan(found.sum)) ||
           (plan.settings.undefined == Undefined::kZerosIfMasked && found.greatest == -kInfinity);
  }
  float* output(const Row& row) const { return out_ + start_of(row, plan.geometry.output); }

  const AttentionPlan& plan;
  const AttentionOperand keys;
  const AttentionOperand values;

 private:
  static int64_t start_of(const Row& row, const FusedAttention::View& view) {
    return view.matrix(row.sample, row.head) + row.query * view.row_stride;
  }
  float sink_share(int64_t head, float greatest) const;
  Range band_within(const Row& row, Range seen) const;
  /// Changes the scores, and how they are to be read, for the keys outside the band.
  void apply_band(const Row& row, Range seen, Range band, float* scores, float* spare, Scores& how) const;

  const KernelContext& context_;
  float query_factor_;
  double score_scale_;
  const float* queries_;
  const float* bias_ = nullptr;
  const bool* keep_ = nullptr;
  const float* outer_bias_ = nullptr;
  float* out_;
};

/// Packs each head's keys and values for the GEMM, and takes a block of queries at a time.
Step plan_packed_attention(const AttentionPlan& plan);
/// For few queries. Reads each key and value once, where it lies, for all the heads that share it. Their
/// features must be adjacent.
Step plan_streamed_attention(const AttentionPlan& plan);

}  // namespace sardonyx::cpu
