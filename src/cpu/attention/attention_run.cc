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

Exponentials AttentionRun::exponentiate(const Row& row, Range seen, float* scores, float* spare) const {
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
  return plan.kernels.exponentiate(how, scores, count, scores);
}

float AttentionRun::sink_share(int64_t head, float greatest) const {
  // It stays finite, so that no weight is exactly zero.
  constexpr float kMostExponent = 87;
  return std::exp(std::min(plan.settings.sinks.at(head) - greatest, kMostExponent));
}

}  // namespace sardonyx::cpu
