#include "cpu/attention/attention_run.h"

#include "cpu/kernels/matrices/matrices.h"
#include "cpu/row_math.h"

namespace sardonyx::cpu {
namespace {

/// A smaller copy is better left in the processor's caches.
constexpr size_t kLeastStreamedBytes = 64 << 10;

const RowKernels& kernels_for_rows(const CacheKernels& kernels, DType dtype) {
  switch (dtype) {
    case DType::kFloat16: return kernels.float16;
    case DType::kBFloat16: return kernels.bfloat16;
    case DType::kInt8: return kernels.int8;
    default: return kernels.float32;
  }
}

}  // namespace

AttentionOperand::AttentionOperand(const AttentionPlan& plan, const KernelContext& context,
                                   const CachedAttention::Side& side, bool may_copy_later)
    : view(side.fresh == FusedAttention::kKey ? plan.geometry.key : plan.geometry.value),
      features(side.fresh == FusedAttention::kKey ? plan.geometry.key_features
                                                  : plan.geometry.value_features),
      kernels(kernels_for_rows(*plan.kernels.matrices->caches, context.input(side.fresh).dtype())),
      all_kernels_(plan.kernels),
      update_(CachedAttention::update(context, side)),
      scales_(context.optional_input(side.scales)),
      element_bytes_(static_cast<int64_t>(element_size(update_.fresh.dtype()))) {
  if (!update_.past && !update_.starts) {
    whole_ = &update_.fresh;
    return;
  }
  update_.check(plan.geometry.keys);
  Tensor* present = context.optional_output(side.present);
  if (!present) return;
  const bool is_in_place = update_.past && update_.past->bytes() == present->bytes();
  const bool is_read_once =
      present->dim(0) == plan.geometry.samples && plan.geometry.key.group == plan.geometry.value.group;
  if (may_copy_later && !is_in_place && is_read_once && present->byte_size() >= kLeastStreamedBytes) {
    target_ = present;
    return;
  }
  update_.write(*present, context.pool());
  whole_ = present;
}

CacheRows AttentionOperand::rows(int64_t sample, int64_t head) const {
  if (!whole_) return update_.rows(view.sample_stride == 0 ? 0 : sample, head / view.group);
  return CacheRows::at(whole_->bytes() + view.matrix(sample, head) * element_bytes_,
                       view.row_stride * element_bytes_);
}

std::byte* AttentionOperand::copy_target(int64_t sample, int64_t head) const {
  return target_ ? target_->bytes() + view.matrix(sample, head) * element_bytes_ : nullptr;
}

void AttentionOperand::scale(int64_t head, float* rows, int64_t count) const {
  if (!scales_) return;
  const float* scales = scales_->data<float>();
  all_kernels_.elementwise(
      {.opcode = Opcode::kMul,
       .a = {rows, features},
       .b = scales_->size() == 1 ? splat(scales) : Operand{scales + head / view.group * features},
       .out = rows,
       .out_pitch = features,
       .rows = count,
       .columns = features});
}

AttentionRun::AttentionRun(const AttentionPlan& chosen, const KernelContext& context, bool may_copy_later)
    : plan(chosen),
      keys(chosen, context, CachedAttention::kKeys, may_copy_later),
      values(chosen, context, CachedAttention::kValues, may_copy_later),
      context_(context),
      query_factor_(chosen.geometry.query_factor()),
      score_scale_(chosen.geometry.scale / query_factor_),
      queries_(floats(context, FusedAttention::kQuery)),
      out_(context.output().data<float>()) {
  if (const Tensor* bias = context.optional_input(FusedAttention::kBias)) bias_ = bias->data<float>();
  if (const Tensor* keep = context.optional_input(FusedAttention::kKeep)) keep_ = keep->data<bool>();
  if (const Tensor* bias = context.optional_input(FusedAttention::kOuterBias))
    outer_bias_ = bias->data<float>();
}

void AttentionRun::read_queries(const Row& first, int64_t count, float* out) const {
  const int64_t features = plan.geometry.key_features;
  const FusedAttention::View& view = plan.geometry.query;
  const float* source = queries_ + start_of(first, view);
  if (view.column_stride == 1 && count == 1) {
    const StoredRows row{reinterpret_cast<const std::byte*>(source), 0, 1, features};
    plan.kernels.matrices->caches->combine_rows(&query_factor_, row, out);
    return;
  }
  if (view.column_stride == 1) {
    return plan.kernels.elementwise({.opcode = Opcode::kMul,
                                     .a = {source, view.row_stride},
                                     .b = splat(&query_factor_),
                                     .out = out,
                                     .out_pitch = features,
                                     .rows = count,
                                     .columns = features});
  }
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t i = 0; i < features; ++i)
      out[row * features + i] = source[row * view.row_stride + i * view.column_stride] * query_factor_;
  }
}

Exponentials AttentionRun::exponentiate(const Row& row, Range seen, Range band, float* scores,
                                        float* spare) const {
  const FusedAttention::Geometry& geometry = plan.geometry;
  const int64_t count = seen.size();
  Scores how{.scale = static_cast<float>(score_scale_), .fill = static_cast<float>(plan.settings.fill)};
  if (const double softcap = plan.settings.softcap; softcap != 0) {
    combine_row(plan.kernels, Opcode::kMul, scores, static_cast<float>(score_scale_ / softcap), scores,
                count);
    map_row(plan.kernels, Opcode::kTanh, scores, scores, count);
    how.scale = static_cast<float>(softcap);
  }
  // A mask has an entry for each key, or one for the whole row.
  if (bias_) {
    const float* bias = bias_ + start_of(row, geometry.bias);
    const bool is_by_key = geometry.bias.column_stride != 0;
    if (!is_by_key) std::fill_n(spare, count, *bias);
    how.bias = is_by_key ? bias + seen.begin : spare;
  }
  if (keep_ != nullptr) {
    const bool* keep = keep_ + start_of(row, geometry.keep);
    if (geometry.keep.column_stride != 0) {
      how.keep = keep + seen.begin;
    } else if (!*keep) {
      std::fill_n(scores, count, how.fill);
      how.scale = 1;
    }
  }
  if (band.size() != count) apply_band(row, seen, band, scores, spare, how);
  return plan.kernels.exponentiate(how, scores, count, scores);
}

RowMask AttentionRun::mask(const Row& row, bool is_inside_band) const {
  static constexpr float kNoBias = 0;
  static constexpr bool kKept = true;
  static constexpr bool kFilled = false;
  RowMask found{&kNoBias, 0, &kKept, 0, static_cast<float>(plan.settings.fill)};
  const bool has_outer_bias = !is_inside_band && outer_bias_;
  if (const float* bias = has_outer_bias ? outer_bias_ : bias_) {
    const FusedAttention::View& view = has_outer_bias ? plan.geometry.outer_bias : plan.geometry.bias;
    found.bias = bias + start_of(row, view);
    found.bias_stride = view.column_stride;
  }
  if (!is_inside_band && plan.settings.band->fills_outside) {
    found.keep = &kFilled;
  } else if (keep_ != nullptr) {
    found.keep = keep_ + start_of(row, plan.geometry.keep);
    found.keep_stride = plan.geometry.keep.column_stride;
  }
  return found;
}

Range AttentionRun::band_within(const Row& row, Range seen) const {
  const auto [begin, end] = visibility(row.sample).band(row.query);
  return {std::clamp(begin, seen.begin, seen.end), std::clamp(end, seen.begin, seen.end)};
}

void AttentionRun::apply_band(const Row& row, Range seen, Range band, float* scores, float* spare,
                              Scores& how) const {
  const std::array outside = {Range{seen.begin, band.begin}, Range{band.end, seen.end}};
  if (plan.settings.band->fills_outside) {
    combine_row(plan.kernels, Opcode::kMul, scores, std::exchange(how.scale, 1.0F), scores, seen.size());
    for (const Range keys : outside) std::fill_n(scores + (keys.begin - seen.begin), keys.size(), how.fill);
  }
  if (!outer_bias_) return;
  const auto copy_bias = [&](const RowMask& from, Range keys) {
    float* out = spare + (keys.begin - seen.begin);
    if (from.bias_stride == 0) {
      std::fill_n(out, keys.size(), *from.bias);
    } else {
      std::copy_n(from.bias + keys.begin, keys.size(), out);
    }
  };
  copy_bias(mask(row, true), band);
  for (const Range keys : outside) copy_bias(mask(row, false), keys);
  how.bias = spare;
}

float AttentionRun::sink_share(int64_t head, float greatest) const {
  // It stays finite, so that no weight is exactly zero.
  constexpr float kMostExponent = 87;
  return std::exp(std::min(plan.settings.sinks.at(head) - greatest, kMostExponent));
}

}  // namespace sardonyx::cpu
