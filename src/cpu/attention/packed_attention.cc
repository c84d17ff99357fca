// Attention a block of queries at a time, so that its memory grows only linearly with the number of keys.

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/attention/attention_run.h"
#include "cpu/product/float_product.h"

namespace sardonyx::cpu {
namespace {

using Geometry = FusedAttention::Geometry;
using View = FusedAttention::View;

constexpr int64_t kBlockQueries = 48;

/// Where the parts of one thread's scratch memory start.
struct ScratchLayout {
  explicit ScratchLayout(const AttentionPlan& plan) {
    const Kernels& kernels = plan.kernels;
    const Geometry& geometry = plan.geometry;
    const auto has_adjacent = [](const View& view) {
      return view.row_stride == 1 || view.column_stride == 1;
    };
    rounds = kernels.bfloat16 && has_adjacent(geometry.key) && has_adjacent(geometry.value);
    const int64_t rows = std::min(geometry.queries, kBlockQueries);
    const auto take = [&](int64_t floats) { return std::exchange(size, size + in_whole_lines(floats)); };
    score_pitch = in_whole_lines(geometry.keys) | 16;
    scores = take(rows * score_pitch);
    queries = take(rows * geometry.key_features);
    sums = take(rows * geometry.value_features);
    bias = take(geometry.keys);
    keys = take(geometry.key_features * round_up(geometry.keys, kernels.lanes));
    values = take(geometry.keys * round_up(geometry.value_features, kernels.lanes));
    gathered = take(
        plan.may_be_scattered ? geometry.keys * std::max(geometry.key_features, geometry.value_features) : 0);
    pairs = take(rounds ? std::max(geometry.keys * ceil_div(geometry.key_features, 2),
                                   ceil_div(geometry.keys, 2) * geometry.value_features)
                        : 0);
  }

  /// Whether both products work in bfloat16.
  bool rounds;
  int64_t size = 0;
  int64_t score_pitch;
  int64_t scores;
  int64_t queries;
  int64_t sums;
  int64_t bias;
  int64_t keys;
  int64_t values;
  int64_t gathered;
  int64_t pairs;
};

/// How a head's keys and values are packed.
struct HeadPanels {
  HeadPanels(const AttentionPlan& plan, bool rounds, int64_t key_count)
      : keys(panels_for(plan.kernels, rounds, plan.geometry.key_features, key_count)),
        values(panels_for(plan.kernels, rounds, key_count, plan.geometry.value_features)) {}

  static PanelLayout panels_for(const Kernels& kernels, bool rounds, int64_t depth, int64_t columns) {
    if (rounds) return {kernels, kernels.bfloat16->tiles, ceil_div(depth, 2), columns};
    return {kernels, depth, columns};
  }

  PanelLayout keys;
  PanelLayout values;
};

/// Some queries of one head.
class HeadTask {
 public:
  HeadTask(const AttentionRun& run, const ScratchLayout& layout, int64_t sample, int64_t head, float* scratch)
      : run_(run),
        kernels_(run.plan.kernels),
        geometry_(run.plan.geometry),
        layout_(layout),
        scratch_(scratch),
        sample_(sample),
        head_(head),
        visibility_(run.visibility(sample)),
        // Keys that no query sees may hold anything, so they are never read.
        seen_{visibility_.range(0).begin, visibility_.range(geometry_.queries - 1).end} {}

  /// `usual` is for a sample that sees all its keys.
  void run(Range queries, const HeadPanels& usual) {
    if (seen_.size() > 0) {
      const bool sees_all = seen_.size() == geometry_.keys;
      panels_ = sees_all ? &usual : &own_panels_.emplace(run_.plan, layout_.rounds, seen_.size());
      const MatrixSource keys = seen_rows(run_.keys);
      pack(panels_->keys, {keys.data, keys.column_stride, keys.depth_stride}, geometry_.key_features,
           scratch_ + layout_.keys);
      values_ = seen_rows(run_.values);
      pack(panels_->values, values_, seen_.size(), scratch_ + layout_.values);
    }
    for (int64_t first = queries.begin; first < queries.end; first += kBlockQueries)
      run_block({first, std::min(first + kBlockQueries, queries.end)});
  }

 private:
  float* score_row(int64_t row) const { return scratch_ + layout_.scores + row * layout_.score_pitch; }
  float* sum_row(int64_t row) const { return scratch_ + layout_.sums + row * geometry_.value_features; }

  /// As [key, feature]. Rows that are not floats in one place are gathered, over those of the last call.
  MatrixSource seen_rows(const AttentionOperand& operand) const {
    const CacheRows rows = operand.rows(sample_, head_);
    const CacheRows::Run first = rows.run(seen_.begin, seen_.end);
    if (operand.is_plain() && first.data && first.count == seen_.size())
      return {reinterpret_cast<const float*>(first.data), operand.view.row_stride,
              operand.view.column_stride};
    float* gathered = scratch_ + layout_.gathered;
    for (int64_t key = seen_.begin; key < seen_.end;) {
      const auto [data, count] = rows.run(key, seen_.end);
      float* out = gathered + (key - seen_.begin) * operand.features;
      if (data) {
        operand.kernels.widen({data, rows.pitch_bytes, count, operand.features}, out);
      } else {
        std::fill_n(out, count * operand.features, 0.0F);
      }
      key += count;
    }
    operand.scale(head_, gathered, seen_.size());
    return {gathered, operand.features, 1};
  }

  void pack(const PanelLayout& panels, MatrixSource source, int64_t depth, Word* packed) const {
    if (layout_.rounds)
      source =
          pair_along_depth(*kernels_.bfloat16, source, depth, panels.columns(), scratch_ + layout_.pairs);
    panels.pack(source, packed);
  }

  void run_block(Range queries) {
    const int64_t key_count = visibility_.range(queries.end - 1).end - seen_.begin;
    std::array<float, kBlockQueries> factors{};
    if (key_count > 0) {
      compute_scores(queries, key_count);
      for (int64_t row = 0; row < queries.size(); ++row)
        factors[row] = exponentiate(queries.begin + row, score_row(row), key_count);
      weigh_values(queries.size(), key_count);
      mend_non_finite_rows(queries, factors);
    }
    const View& view = geometry_.output;
    const int64_t features = geometry_.value_features;
    for (int64_t row = 0; row < queries.size(); ++row) {
      if (factors[row] == 0) std::fill_n(sum_row(row), features, 0.0F);
    }
    float* out = run_.output({sample_, head_, queries.begin});
    const bool is_direct = view.column_stride == 1;
    kernels_.elementwise({.opcode = Opcode::kMul,
                          .a = {sum_row(0), features},
                          .b = {.data = factors.data(), .pitch = 1, .is_splat = true},
                          .out = is_direct ? out : sum_row(0),
                          .out_pitch = is_direct ? view.row_stride : features,
                          .rows = queries.size(),
                          .columns = features});
    for (int64_t row = 0; !is_direct && row < queries.size(); ++row) {
      for (int64_t i = 0; i < features; ++i)
        out[row * view.row_stride + i * view.column_stride] = sum_row(row)[i];
    }
  }

  void compute_scores(Range queries, int64_t key_count) const {
    const int64_t features = geometry_.key_features;
    float* rows = scratch_ + layout_.queries;
    run_.read_queries({sample_, head_, queries.begin}, queries.size(), rows);
    if (layout_.rounds)
      kernels_.bfloat16->narrow_rows(rows, features, queries.size(), features, rows, features);
    const int64_t columns = std::min(round_up(key_count, panels_->keys.panel_width()), seen_.size());
    panels_->keys.multiply(rows, features, queries.size(), scratch_ + layout_.keys, {0, columns},
                           {score_row(0), layout_.score_pitch});
  }

  /// Turns a row of scores into weights. Returns what normalises them, or zero if the query sees no key.
  float exponentiate(int64_t query, float* row, int64_t key_count) const {
    const auto [begin, end] = visibility_.range(query);
    float* visible = row + (begin - seen_.begin);
    const int64_t count = end - begin;
    std::fill(row, std::min(visible, row + key_count), 0.0F);
    std::fill(visible + count, row + key_count, 0.0F);
    if (count == 0) return 0;
    const Exponentials found =
        run_.exponentiate({sample_, head_, query}, {begin, end}, visible, scratch_ + layout_.bias);
    if (!run_.has_zero_weights(found)) return 1 / run_.divisor(head_, found);
    std::fill_n(visible, count, 0.0F);
    return 1;
  }

  /// Weights that are not yet normalised can make a sum of large values overflow, and a weight of zero lets
  /// in a NaN that the query does not see. Such rows are summed again. Rounding to bfloat16 overwrites the
  /// weights.
  void mend_non_finite_rows(Range queries, std::span<float> factors) const {
    if (layout_.rounds) return;
    const int64_t features = geometry_.value_features;
    std::array<float, kBlockQueries> totals;
    kernels_.reduce_rows(Reduction::kSum, sum_row(0), queries.size(), features, 1, totals.data());
    for (int64_t row = 0; row < queries.size(); ++row) {
      if (std::isfinite(totals[row]) || !(factors[row] > 0)) continue;
      const auto [begin, end] = visibility_.range(queries.begin + row);
      const std::span weights(score_row(row) + (begin - seen_.begin), end - begin);
      const float* values = values_.data + (begin - seen_.begin) * values_.depth_stride;
      for (float& weight : weights) weight *= factors[row];
      factors[row] = 1;
      if (values_.column_stride == 1) {
        kernels_.weigh_rows(weights.data(), values, values_.depth_stride, end - begin, features,
                            sum_row(row));
        continue;
      }
      for (int64_t i = 0; i < features; ++i) {
        float sum = 0;
        for (int64_t key = 0; key < end - begin; ++key)
          sum += weights[key] * values[key * values_.depth_stride + i * values_.column_stride];
        sum_row(row)[i] = sum;
      }
    }
  }

  void weigh_values(int64_t rows, int64_t key_count) const {
    const int64_t features = geometry_.value_features;
    if (layout_.rounds) {
      kernels_.bfloat16->narrow_rows(score_row(0), layout_.score_pitch, rows, key_count, score_row(0),
                                     layout_.score_pitch);
    }
    std::array<const Word*, kBlockQueries> pointers;
    for (int64_t row = 0; row < rows; ++row) pointers[row] = score_row(row);
    panels_->values.multiply({.rows = std::span(pointers).first(rows),
                              .depth = layout_.rounds ? ceil_div(key_count, 2) : key_count},
                             scratch_ + layout_.values, {0, features}, {sum_row(0), features});
  }

  const AttentionRun& run_;
  const Kernels& kernels_;
  const Geometry& geometry_;
  const ScratchLayout& layout_;
  float* scratch_;
  int64_t sample_;
  int64_t head_;
  FusedAttention::Visibility visibility_;
  Range seen_;
  MatrixSource values_{};
  const HeadPanels* panels_ = nullptr;
  std::optional<HeadPanels> own_panels_;
};

}  // namespace

Step plan_packed_attention(const AttentionPlan& plan) {
  const ScratchLayout layout(plan);
  const int64_t heads = plan.geometry.samples * plan.geometry.heads;
  const int64_t blocks = ceil_div(plan.geometry.queries, kBlockQueries);
  const int64_t parts = std::min(blocks, ceil_div(int64_t{2} * plan.threads - 1, heads));
  const auto run_all = [plan, layout, heads, blocks, parts](KernelContext& context) {
    const Geometry& geometry = plan.geometry;
    const AttentionRun run(plan, context, false);
    const HeadPanels panels(plan, layout.rounds, geometry.keys);
    context.pool().for_each(heads * parts, [&](int64_t task, int thread) {
      const int64_t head = task / parts;
      const Range part = share_of(blocks, parts, task % parts);
      HeadTask(run, layout, head / geometry.heads, head % geometry.heads,
               scratch_floats(context) + thread * layout.size)
          .run({part.begin * kBlockQueries, std::min(part.end * kBlockQueries, geometry.queries)}, panels);
    });
  };
  return {layout.rounds ? "attention bf16" : "attention", run_all,
          layout.size * plan.threads * sizeof(float)};
}

}  // namespace sardonyx::cpu
