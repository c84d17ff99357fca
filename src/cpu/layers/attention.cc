// Attention a block of queries at a time, so that its memory grows only linearly with the number of keys.

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/cpu_lowering.h"
#include "cpu/product/float_product.h"
#include "cpu/row_math.h"
#include "ops/attention/fused_attention.h"

namespace sardonyx::cpu {
namespace {

using Geometry = FusedAttention::Geometry;
using View = FusedAttention::View;

constexpr int64_t kBlockQueries = 48;
// With fewer queries than this, as when generating text, packing the keys and values would cost the most.
constexpr int64_t kLeastQueriesToPack = 4;

/// Where the parts of one thread's scratch memory start.
struct ScratchLayout {
  ScratchLayout(const Kernels& kernels, const Geometry& geometry) {
    packs = geometry.queries >= kLeastQueriesToPack || geometry.key.column_stride != 1 ||
            geometry.value.column_stride != 1;
    const auto has_adjacent = [](const View& view) {
      return view.row_stride == 1 || view.column_stride == 1;
    };
    rounds = kernels.bfloat16 && packs && has_adjacent(geometry.key) && has_adjacent(geometry.value);
    const int64_t rows = std::min(geometry.queries, kBlockQueries);
    const auto take = [&](int64_t floats) { return std::exchange(size, size + in_whole_lines(floats)); };
    score_pitch = in_whole_lines(geometry.keys) | 16;
    scores = take(rows * score_pitch);
    queries = take(rows * geometry.key_features);
    sums = take(rows * geometry.value_features);
    bias = take(geometry.keys);
    keys = take(packs ? geometry.key_features * round_up(geometry.keys, kernels.lanes) : 0);
    values = take(packs ? geometry.keys * round_up(geometry.value_features, kernels.lanes) : 0);
    pairs = take(rounds ? std::max(geometry.keys * ceil_div(geometry.key_features, 2),
                                   ceil_div(geometry.keys, 2) * geometry.value_features)
                        : 0);
  }

  bool packs;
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
  int64_t pairs;
};

/// Some queries of one head.
class HeadTask {
 public:
  HeadTask(const Kernels& kernels, const FusedAttention::Settings& settings, const Geometry& geometry,
           const ScratchLayout& layout, const KernelContext& context, int64_t sample, int64_t head,
           float* scratch)
      : kernels_(kernels),
        settings_(settings),
        geometry_(geometry),
        layout_(layout),
        scratch_(scratch),
        query_factor_(geometry.query_factor()),
        visibility_(settings, context, sample, geometry.keys),
        // Keys that no query sees may hold anything, so they are never read.
        seen_{visibility_.range(0).begin, visibility_.range(geometry.queries - 1).end},
        queries_(floats(context, FusedAttention::kQuery) + geometry.query.matrix(sample, head)),
        keys_(floats(context, FusedAttention::kKey) + geometry.key.matrix(sample, head) +
              seen_.begin * geometry.key.row_stride),
        values_(floats(context, FusedAttention::kValue) + geometry.value.matrix(sample, head) +
                seen_.begin * geometry.value.row_stride),
        out_(context.output().data<float>() + geometry.output.matrix(sample, head)) {
    if (const Tensor* bias = context.optional_input(FusedAttention::kBias))
      bias_ = bias->data<float>() + geometry.bias.matrix(sample, head);
    if (const Tensor* keep = context.optional_input(FusedAttention::kKeep))
      keep_ = keep->data<bool>() + geometry.keep.matrix(sample, head);
  }

  void run(Range queries) {
    if (layout_.packs && seen_.size() > 0) {
      key_layout_ = pack({keys_, geometry_.key.column_stride, geometry_.key.row_stride},
                         geometry_.key_features, seen_.size(), scratch_ + layout_.keys);
      value_layout_ = pack({values_, geometry_.value.row_stride, geometry_.value.column_stride}, seen_.size(),
                           geometry_.value_features, scratch_ + layout_.values);
    }
    for (int64_t first = queries.begin; first < queries.end; first += kBlockQueries)
      run_block({first, std::min(first + kBlockQueries, queries.end)});
  }

 private:
  float* score_row(int64_t row) const { return scratch_ + layout_.scores + row * layout_.score_pitch; }
  float* sum_row(int64_t row) const { return scratch_ + layout_.sums + row * geometry_.value_features; }

  PanelLayout pack(MatrixSource source, int64_t depth, int64_t columns, Word* packed) const {
    if (layout_.rounds) {
      source = pair_along_depth(*kernels_.bfloat16, source, depth, columns, scratch_ + layout_.pairs);
      depth = ceil_div(depth, 2);
    }
    PanelLayout panels(kernels_, layout_.rounds ? kernels_.bfloat16->tiles : kernels_.float_tiles, depth,
                       columns);
    panels.pack(source, packed);
    return panels;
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
    float* out = out_ + queries.begin * view.row_stride;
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
    const View& view = geometry_.query;
    const float* source = queries_ + queries.begin * view.row_stride;
    float* rows = scratch_ + layout_.queries;
    const int64_t pitch = features;
    if (view.column_stride == 1) {
      kernels_.elementwise({.opcode = Opcode::kMul,
                            .a = {source, view.row_stride},
                            .b = splat(&query_factor_),
                            .out = rows,
                            .out_pitch = pitch,
                            .rows = queries.size(),
                            .columns = features});
    } else {
      for (int64_t row = 0; row < queries.size(); ++row) {
        for (int64_t i = 0; i < features; ++i)
          rows[row * pitch + i] = source[row * view.row_stride + i * view.column_stride] * query_factor_;
      }
    }
    if (layout_.rounds) kernels_.bfloat16->narrow_rows(rows, pitch, queries.size(), features, rows, pitch);
    if (layout_.packs) {
      const int64_t columns = std::min(round_up(key_count, key_layout_->panel_width()), seen_.size());
      return key_layout_->multiply(rows, pitch, queries.size(), scratch_ + layout_.keys, {0, columns},
                                   {score_row(0), layout_.score_pitch});
    }
    for (int64_t row = 0; row < queries.size(); ++row) {
      kernels_.dot_rows(rows + row * pitch, keys_, geometry_.key.row_stride, key_count, features,
                        score_row(row));
    }
  }

  /// A mask has an entry for each key, or one for the whole row.
  void read_masks(int64_t query, Range keys, float* visible, Scores& scores) const {
    if (bias_) {
      const float* bias = bias_ + query * geometry_.bias.row_stride;
      const bool is_by_key = geometry_.bias.column_stride != 0;
      if (!is_by_key) std::fill_n(scratch_ + layout_.bias, keys.size(), *bias);
      scores.bias = is_by_key ? bias + keys.begin : scratch_ + layout_.bias;
    }
    if (!keep_) return;
    const bool* keep = keep_ + query * geometry_.keep.row_stride;
    if (geometry_.keep.column_stride != 0) {
      scores.keep = keep + keys.begin;
    } else if (!*keep) {
      std::fill_n(visible, keys.size(), scores.fill);
      scores.scale = 1;
    }
  }

  /// Turns a row of scores into weights. Returns what normalises them, or zero if the output is to be zeros.
  float exponentiate(int64_t query, float* row, int64_t key_count) const {
    const auto [begin, end] = visibility_.range(query);
    float* visible = row + (begin - seen_.begin);
    const int64_t count = end - begin;
    std::fill(row, std::min(visible, row + key_count), 0.0F);
    std::fill(visible + count, row + key_count, 0.0F);
    if (count == 0) return 0;

    const double scale = geometry_.scale / query_factor_;
    Scores scores{.scale = static_cast<float>(scale), .fill = static_cast<float>(settings_.fill)};
    if (settings_.softcap != 0) {
      const auto factor = static_cast<float>(scale / settings_.softcap);
      combine_row(kernels_, Opcode::kMul, visible, factor, visible, count);
      map_row(kernels_, Opcode::kTanh, visible, visible, count);
      scores.scale = static_cast<float>(settings_.softcap);
    }
    read_masks(query, {begin, end}, visible, scores);
    const Exponentials found = kernels_.exponentiate(scores, visible, count, visible);

    using Undefined = FusedAttention::Undefined;
    if (settings_.undefined == Undefined::kZeros && std::isnan(found.sum)) return 0;
    if (settings_.undefined == Undefined::kZerosIfMasked && found.greatest == -kInfinity) return 0;
    return 1 / found.sum;
  }

  /// Weights that are not yet normalised can make a sum of large values overflow, and a weight of zero lets
  /// in a NaN that the query does not see. Such rows are summed again. Rounding to bfloat16 overwrites the
  /// weights.
  void mend_non_finite_rows(Range queries, std::span<float> factors) const {
    if (layout_.rounds) return;
    const int64_t features = geometry_.value_features;
    const View& view = geometry_.value;
    std::array<float, kBlockQueries> totals;
    kernels_.reduce_rows(Reduction::kSum, sum_row(0), queries.size(), features, 1, totals.data());
    for (int64_t row = 0; row < queries.size(); ++row) {
      if (std::isfinite(totals[row]) || !(factors[row] > 0)) continue;
      const auto [begin, end] = visibility_.range(queries.begin + row);
      const std::span weights(score_row(row) + (begin - seen_.begin), end - begin);
      const float* values = values_ + (begin - seen_.begin) * view.row_stride;
      for (float& weight : weights) weight *= factors[row];
      factors[row] = 1;
      if (view.column_stride == 1) {
        kernels_.weigh_rows(weights.data(), values, view.row_stride, end - begin, features, sum_row(row));
        continue;
      }
      for (int64_t i = 0; i < features; ++i) {
        float sum = 0;
        for (int64_t key = 0; key < end - begin; ++key)
          sum += weights[key] * values[key * view.row_stride + i * view.column_stride];
        sum_row(row)[i] = sum;
      }
    }
  }

  void weigh_values(int64_t rows, int64_t key_count) const {
    const int64_t features = geometry_.value_features;
    if (!layout_.packs) {
      for (int64_t row = 0; row < rows; ++row)
        kernels_.weigh_rows(score_row(row), values_, geometry_.value.row_stride, key_count, features,
                            sum_row(row));
      return;
    }
    if (layout_.rounds) {
      kernels_.bfloat16->narrow_rows(score_row(0), layout_.score_pitch, rows, key_count, score_row(0),
                                     layout_.score_pitch);
    }
    std::array<const Word*, kBlockQueries> pointers;
    for (int64_t row = 0; row < rows; ++row) pointers[row] = score_row(row);
    value_layout_->multiply({.rows = std::span(pointers).first(rows),
                             .depth = layout_.rounds ? ceil_div(key_count, 2) : key_count},
                            scratch_ + layout_.values, {0, features}, {sum_row(0), features});
  }

  const Kernels& kernels_;
  const FusedAttention::Settings& settings_;
  const Geometry& geometry_;
  const ScratchLayout& layout_;
  float* scratch_;
  float query_factor_;
  FusedAttention::Visibility visibility_;
  Range seen_;
  const float* queries_;
  const float* keys_;
  const float* values_;
  float* out_;
  const float* bias_ = nullptr;
  const bool* keep_ = nullptr;
  std::optional<PanelLayout> key_layout_;
  std::optional<PanelLayout> value_layout_;
};

Step plan(const Kernels& kernels, const FusedAttention& attention, const StepShapes& shapes) {
  const Geometry geometry = attention.geometry(shapes.inputs);
  if (geometry.keys == 0 || geometry.key_features == 0) return {};
  const ScratchLayout layout(kernels, geometry);
  const int64_t heads = geometry.samples * geometry.heads;
  const int64_t blocks = ceil_div(geometry.queries, kBlockQueries);
  const int64_t parts = std::min(blocks, ceil_div(int64_t{2} * shapes.threads - 1, heads));
  const auto run = [&kernels, &attention, geometry, layout, heads, blocks, parts](KernelContext& context) {
    context.pool().for_each(heads * parts, [&](int64_t task, int thread) {
      const int64_t head = task / parts;
      const Range part = share_of(blocks, parts, task % parts);
      HeadTask(kernels, attention.settings, geometry, layout, context, head / geometry.heads,
               head % geometry.heads, scratch_floats(context) + thread * layout.size)
          .run({part.begin * kBlockQueries, std::min(part.end * kBlockQueries, geometry.queries)});
    });
  };
  return {layout.rounds ? "attention bf16" : "attention", run, layout.size * shapes.threads * sizeof(float)};
}

std::unique_ptr<Kernel> lower_attention(const Lowering& lowering) {
  const auto* attention = lowering.as<FusedAttention>();
  if (!attention) return nullptr;
  return make_kernel([&kernels = lowering.kernels, attention](const StepShapes& shapes) {
    return plan(kernels, *attention, shapes);
  });
}

const KernelRegistration kRegistration{lower_attention};

}  // namespace
}  // namespace sardonyx::cpu
