#include "runtime/padding/spill_checks.h"

#include <algorithm>
#include <bit>

#include "ops/attention/row_norms.h"

namespace sardonyx {
namespace {

/// How much larger than the kept tokens a dropped one may be, if a score could outweigh the penalty, and if
/// not.
constexpr float kMostRatio = 8;
constexpr float kMostRatioOfSafePenalty = 1024;
/// A score this far below the greatest has a weight of zero.
constexpr float kVanishing = 128;

/// NaN if there is one. The bits of a magnitude are in its order, with NaN above infinity.
float greatest_magnitude(const Tensor& tensor, const TokenLayout& layout, std::span<const TokenRun> runs,
                         float least) {
  int32_t greatest = std::bit_cast<int32_t>(least);
  for (const TokenRun& run : runs) {
    layout.walk(run, layout, run, [&](int64_t offset, int64_t /*same*/, int64_t count) {
      int32_t found = greatest;
      for (const float value : tensor.values<float>().subspan(offset, count))
        found = std::max(found, std::bit_cast<int32_t>(value) & INT32_MAX);
      greatest = found;
    });
  }
  return std::bit_cast<float>(greatest);
}

}  // namespace

bool may_be_outweighed(float penalty) { return penalty < 1e30F; }

void check_dropped_tokens(const Tensor& tensor, const TokenLayout& layout,
                          std::span<const Sequence* const> sequences, float penalty) {
  if (tensor.dtype() != DType::kFloat32) return;
  const float ratio = may_be_outweighed(penalty) ? kMostRatio : kMostRatioOfSafePenalty;
  for (const Sequence* sequence : sequences) {
    const float dropped = greatest_magnitude(tensor, layout, sequence->dropped, 0);
    if (dropped <= ratio) continue;
    if (!std::isfinite(dropped) || dropped > ratio * greatest_magnitude(tensor, layout, sequence->kept, 1))
      throw WildPadding{};
  }
}

void check_scores(const FusedAttention& attention, const KernelContext& context, float penalty) {
  if (!may_be_outweighed(penalty)) return;
  const FusedAttention::Geometry geometry = attention.geometry(context);
  for (int64_t matrix = 0; matrix < geometry.samples * geometry.heads; ++matrix) {
    const auto norm = [&](size_t input, const FusedAttention::View& view, int64_t rows) {
      const int64_t start = view.matrix(matrix / geometry.heads, matrix % geometry.heads);
      return greatest_norm(context.input(input).data<float>() + start, rows, view.row_stride,
                           geometry.key_features, view.column_stride);
    };
    const double bound = std::abs(geometry.scale) *
                         norm(FusedAttention::kQuery, geometry.query, geometry.queries) *
                         norm(FusedAttention::kKey, geometry.key, geometry.keys);
    if ((1 + kMostRatio) * bound + kVanishing > penalty) throw LargeScores{};
  }
}

}  // namespace sardonyx
