// Attention a block of queries at a time, so that its memory grows only linearly with the number of keys.
// A block takes only the keys that its masks leave to it. A row for which the others might matter after all
// is done again, with every key.

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/attention/attention_run.h"
#include "cpu/attention/hidden_keys.h"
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
    needs = take(ceil_div(geometry.queries, sizeof(float)));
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
  int64_t needs;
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

/// The product with only some rows of the right operand, to which the left one's elements belong. Its bits
/// are those of the whole product with zeros for the rest.
void multiply_part(const PanelLayout& layout, const Tiles& tiles, std::span<const Word* const> left,
                   const Word* packed, Range depths, const Destination& out) {
  if (depths.begin == 0)
    return layout.multiply({.rows = left, .depth = depths.end}, packed, {0, layout.columns()}, out);
  constexpr int64_t kSingleSegment = 0;
  for (int64_t panel = 0; panel < layout.panels(); ++panel) {
    const int64_t column = panel * layout.panel_width();
    layout.for_blocks(panel, [&](int64_t first_row, int64_t rows, int64_t offset) {
      const Range part{std::max(first_row, depths.begin), std::min(first_row + rows, depths.end)};
      if (part.size() <= 0) return;
      const Word* right = packed + offset + (part.begin - first_row) * layout.stored_width(panel);
      tiles.multiply_panel({.rows = left.data(),
                            .row_count = std::ssize(left),
                            .shift = part.begin - depths.begin,
                            .segment_offsets = &kSingleSegment,
                            .segment_count = 1,
                            .segment_length = part.size(),
                            .panel = right,
                            .upcoming = right,
                            .columns = std::min(layout.panel_width(), layout.columns() - column)},
                           out.at(0, column).partial(part.begin == depths.begin, part.end == depths.end));
    });
  }
}

/// Some queries of one head.
class HeadTask {
 public:
  /// `usual` is for a head that needs all its keys.
  HeadTask(const AttentionRun& run, const ScratchLayout& layout, const HeadPanels& usual, int64_t sample,
           int64_t head, float* scratch)
      : run_(run),
        kernels_(run.plan.kernels),
        geometry_(run.plan.geometry),
        layout_(layout),
        usual_panels_(usual),
        scratch_(scratch),
        sample_(sample),
        head_(head),
        visibility_(run.visibility(sample)),
        // Keys that no query sees may hold anything, so they are never read.
        hidden_(run, sample, head, visibility_, keys_of(Range{0, geometry_.queries})) {}

  void run(Range queries) {
    skips_ = may_skip();
    pack_operands();
    run_blocks(queries);
    if (std::exchange(skips_, false)) finish_open_rows(queries);
  }

 private:
  /// What a row still needs once its hidden keys have been skipped.
  enum Need : unsigned char { kNothing, kEveryKey, kCommonRow };

  float* query_row(int64_t row) const { return scratch_ + layout_.queries + row * geometry_.key_features; }
  float* score_row(int64_t row) const { return scratch_ + layout_.scores + row * layout_.score_pitch; }
  float* sum_row(int64_t row) const { return scratch_ + layout_.sums + row * geometry_.value_features; }
  unsigned char& need(int64_t query) const {
    return reinterpret_cast<unsigned char*>(scratch_ + layout_.needs)[query];
  }

  Range visible_to(int64_t query) const {
    const auto [begin, end] = visibility_.range(query);
    return {begin, end};
  }
  Range keys_of(int64_t query) const { return skips_ ? hidden_.left_to(query) : visible_to(query); }
  Range keys_of(Range queries) const { return {keys_of(queries.begin).begin, keys_of(queries.end - 1).end}; }

  /// Whether some keys are hidden, and they and their values are finite. Notes how large they are.
  bool may_skip() {
    bool hides_any = false;
    for (const Range keys : hidden_.left_out()) {
      if (keys.size() == 0) continue;
      const float norm = greatest_norm(rows_of(run_.keys, keys), keys.size(), geometry_.key_features);
      if (!std::isfinite(norm +
                         greatest_norm(rows_of(run_.values, keys), keys.size(), geometry_.value_features)))
        return false;
      hidden_norm_ = std::max(hidden_norm_, norm);
      hides_any = true;
    }
    return hides_any;
  }

  /// As [key, feature]. Rows that are not floats in one place are gathered, over those of the last call.
  MatrixSource rows_of(const AttentionOperand& operand, Range keys) const {
    const CacheRows rows = operand.rows(sample_, head_);
    const CacheRows::Run first = rows.run(keys.begin, keys.end);
    if (operand.is_plain() && first.data && first.count == keys.size())
      return {reinterpret_cast<const float*>(first.data), operand.view.row_stride,
              operand.view.column_stride};
    float* gathered = scratch_ + layout_.gathered;
    for (int64_t key = keys.begin; key < keys.end;) {
      const auto [data, count] = rows.run(key, keys.end);
      float* out = gathered + (key - keys.begin) * operand.features;
      if (data) {
        operand.kernels.widen({data, rows.pitch_bytes, count, operand.features}, out);
      } else {
        std::fill_n(out, count * operand.features, 0.0F);
      }
      key += count;
    }
    operand.scale(head_, gathered, keys.size());
    return {gathered, operand.features, 1};
  }

  /// Padding is left out, so the sums are cut into the blocks that a sequence has alone.
  void pack_operands() {
    packed_ = keys_of(Range{0, geometry_.queries});
    if (packed_.size() == 0) return;
    const bool has_all = packed_.size() == geometry_.keys;
    panels_ = has_all ? &usual_panels_ : &own_panels_.emplace(run_.plan, layout_.rounds, packed_.size());
    const MatrixSource keys = rows_of(run_.keys, packed_);
    pack(panels_->keys, {keys.data, keys.column_stride, keys.depth_stride}, geometry_.key_features,
         scratch_ + layout_.keys);
    values_ = rows_of(run_.values, packed_);
    pack(panels_->values, values_, packed_.size(), scratch_ + layout_.values);
  }

  void pack(const PanelLayout& panels, MatrixSource source, int64_t depth, Word* packed) const {
    if (layout_.rounds)
      source =
          pair_along_depth(*kernels_.bfloat16, source, depth, panels.columns(), scratch_ + layout_.pairs);
    panels.pack(source, packed);
  }

  void run_blocks(Range queries) {
    for (int64_t first = queries.begin; first < queries.end; first += kBlockQueries)
      run_block({first, std::min(first + kBlockQueries, queries.end)});
  }

  void finish_open_rows(Range queries) {
    const std::span needs(&need(queries.begin), queries.size());
    if (std::ranges::count(needs, kNothing) == queries.size()) return;
    pack_operands();
    const int64_t common = queries.begin + (std::ranges::find(needs, kCommonRow) - needs.begin());
    if (common < queries.end) need(common) = kEveryKey;
    for (int64_t first = queries.begin; first < queries.end;) {
      int64_t end = first + 1;
      while (end < queries.end && need(end) == need(first)) ++end;
      if (need(first) == kEveryKey) run_blocks({first, end});
      if (need(first) == kCommonRow) repeat_row(common, {first, end});
      first = end;
    }
  }

  void repeat_row(int64_t source, Range queries) const {
    const int64_t stride = geometry_.output.column_stride;
    const float* in = run_.output({sample_, head_, source});
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      float* out = run_.output({sample_, head_, query});
      for (int64_t i = 0; i < geometry_.value_features; ++i) out[i * stride] = in[i * stride];
    }
  }

  void run_block(Range queries) {
    run_.read_queries({sample_, head_, queries.begin}, queries.size(), query_row(0));
    std::array<float, kBlockQueries> norms;
    for (int64_t row = 0; skips_ && row < queries.size(); ++row)
      norms[row] = greatest_norm({query_row(row), 0, 1}, 1, geometry_.key_features);
    std::array<float, kBlockQueries> factors{};
    std::array<float, kBlockQueries> greatest;
    greatest.fill(-kInfinity);
    scored_ = keys_of(queries);
    if (scored_.size() > 0) {
      scored_.begin -= (scored_.begin - packed_.begin) % panels_->keys.panel_width();
      compute_scores(queries.size());
      for (int64_t row = 0; row < queries.size(); ++row)
        factors[row] = exponentiate(queries.begin + row, score_row(row), greatest[row]);
      weigh_values(queries.size());
      mend_non_finite_rows(queries, factors);
    }
    write_rows(queries, factors);
    for (int64_t row = 0; skips_ && row < queries.size(); ++row)
      need(queries.begin + row) = find_need(queries.begin + row, norms[row], greatest[row]);
  }

  Need find_need(int64_t query, float query_norm, float greatest) const {
    // Twice the product of the norms leaves room for any rounding.
    const float bound = 2 * query_norm * hidden_norm_ * static_cast<float>(std::abs(run_.score_scale()));
    if (hidden_.weigh_nothing(bound, greatest) || keys_of(query).size() == visible_to(query).size())
      return kNothing;
    return hidden_.swallow_scores(query, bound) ? kCommonRow : kEveryKey;
  }

  void write_rows(Range queries, std::span<const float> factors) const {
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

  void compute_scores(int64_t rows) const {
    const int64_t features = geometry_.key_features;
    if (layout_.rounds)
      kernels_.bfloat16->narrow_rows(query_row(0), features, rows, features, query_row(0), features);
    std::array<const Word*, kBlockQueries> pointers;
    for (int64_t row = 0; row < rows; ++row) pointers[row] = query_row(row);
    const int64_t end = round_up(scored_.end - packed_.begin, panels_->keys.panel_width());
    panels_->keys.multiply_from({.rows = std::span(pointers).first(rows)}, scratch_ + layout_.keys,
                                {scored_.begin - packed_.begin, std::min(end, packed_.size())},
                                {score_row(0), layout_.score_pitch});
  }

  /// Turns a row of scores into weights. Returns what normalises them, or zero if the query has no key.
  float exponentiate(int64_t query, float* row, float& greatest) const {
    const Range keys = keys_of(query);
    float* visible = row + (keys.begin - scored_.begin);
    const int64_t count = keys.size();
    std::fill(row, visible, 0.0F);
    std::fill(visible + count, row + scored_.size(), 0.0F);
    if (count == 0) return 0;
    const AttentionRun::Row place{sample_, head_, query};
    float* spare = scratch_ + layout_.bias;
    const Exponentials found = skips_ ? run_.exponentiate(place, keys, keys, visible, spare)
                                      : run_.exponentiate(place, keys, visible, spare);
    greatest = found.greatest;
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
      const auto [begin, end] = keys_of(queries.begin + row);
      const std::span weights(score_row(row) + (begin - scored_.begin), end - begin);
      const float* values = values_.data + (begin - packed_.begin) * values_.depth_stride;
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

  void weigh_values(int64_t rows) const {
    Range depths{scored_.begin - packed_.begin, scored_.end - packed_.begin};
    if (layout_.rounds) {
      kernels_.bfloat16->narrow_rows(score_row(0), layout_.score_pitch, rows, depths.size(), score_row(0),
                                     layout_.score_pitch);
      depths = {depths.begin / 2, ceil_div(depths.end, 2)};
    }
    std::array<const Word*, kBlockQueries> pointers;
    for (int64_t row = 0; row < rows; ++row) pointers[row] = score_row(row);
    multiply_part(panels_->values, layout_.rounds ? kernels_.bfloat16->tiles : kernels_.float_tiles,
                  std::span(pointers).first(rows), scratch_ + layout_.values, depths,
                  {sum_row(0), geometry_.value_features});
  }

  const AttentionRun& run_;
  const Kernels& kernels_;
  const Geometry& geometry_;
  const ScratchLayout& layout_;
  const HeadPanels& usual_panels_;
  float* scratch_;
  int64_t sample_;
  int64_t head_;
  FusedAttention::Visibility visibility_;
  /// Whether rows leave out their hidden keys.
  bool skips_ = false;
  HiddenKeys hidden_;
  float hidden_norm_ = 0;
  /// The keys in the panels, and those for which the current block has scores.
  Range packed_{};
  Range scored_{};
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
      HeadTask(run, layout, panels, head / geometry.heads, head % geometry.heads,
               scratch_floats(context) + thread * layout.size)
          .run({part.begin * kBlockQueries, std::min(part.end * kBlockQueries, geometry.queries)});
    });
  };
  return {layout.rounds ? "attention bf16" : "attention", run_all,
          layout.size * plan.threads * sizeof(float)};
}

}  // namespace sardonyx::cpu
