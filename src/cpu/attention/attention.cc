// Chooses the kernel for an attention.

#include "cpu/attention/attention_run.h"

namespace sardonyx::cpu {
namespace {

/// Whether packing the keys and values would cost more than it saves.
bool has_few_queries(const AttentionPlan& plan, const StepShapes& shapes) {
  constexpr int64_t kMostQueries = 3;
  constexpr int64_t kMostQueriesOfManyKeys = 6;
  constexpr int64_t kManyKeys = 256;
  constexpr int64_t kLeastWideFeatures = 64;
  // Where the keys in use are counted, the bits must not depend on a buffer's capacity.
  const bool has_many_keys = shapes.has_input(FusedAttention::kKeyCounts) || plan.geometry.keys >= kManyKeys;
  // A score that is not packed ends with a sum across lanes, which is most of the work in a narrow head.
  const bool has_wide_heads = plan.geometry.key_features >= kLeastWideFeatures;
  return plan.geometry.queries <=
         (has_many_keys && has_wide_heads && !plan.kernels.bfloat16 ? kMostQueriesOfManyKeys : kMostQueries);
}

/// A cache that is not an output is never allocated, so nothing else has refused a length that would overflow
/// the size of the scratch memory.
bool is_too_large(const AttentionPlan& plan) {
  const FusedAttention::Geometry& geometry = plan.geometry;
  double bound = plan.threads;
  for (const int64_t factor : {geometry.samples, geometry.heads, geometry.queries, geometry.keys,
                               geometry.key_features + geometry.value_features})
    bound *= static_cast<double>(factor);
  return bound > 0x1p56;
}

Step plan_attention(const AttentionPlan& plan, const StepShapes& shapes) {
  const FusedAttention::Geometry& geometry = plan.geometry;
  if (geometry.samples == 0 || geometry.heads == 0 || geometry.queries == 0 || geometry.keys == 0 ||
      geometry.key_features == 0 || geometry.value_features == 0 || is_too_large(plan))
    return {};
  const bool has_adjacent_features = geometry.key.column_stride <= 1 && geometry.value.column_stride <= 1;
  return has_adjacent_features && has_few_queries(plan, shapes) ? plan_streamed_attention(plan)
                                                                : plan_packed_attention(plan);
}

std::unique_ptr<Kernel> lower_attention(const Lowering& lowering) {
  const auto* op = lowering.as<FusedAttention>();
  if (!op) return nullptr;
  return make_kernel([&kernels = lowering.kernels, op](const StepShapes& shapes) {
    return plan_attention({.kernels = kernels,
                           .settings = op->settings,
                           .geometry = op->geometry(shapes.inputs),
                           .may_be_scattered = false,
                           .threads = shapes.threads},
                          shapes);
  });
}

std::unique_ptr<Kernel> lower_cached_attention(const Lowering& lowering) {
  const auto* op = lowering.as<CachedAttention>();
  if (!op) return nullptr;
  const auto is_narrow = [&](size_t input) { return !is_float32(lowering.node.input(input)->fact.dtype); };
  const bool may_be_scattered = lowering.node.outputs().size() == 1 || is_narrow(FusedAttention::kKey) ||
                                is_narrow(FusedAttention::kValue);
  return make_kernel([&kernels = lowering.kernels, op, may_be_scattered](const StepShapes& shapes) {
    return plan_attention({.kernels = kernels,
                           .settings = op->attention.settings,
                           .geometry = op->geometry(shapes.inputs, shapes.outputs),
                           .may_be_scattered = may_be_scattered,
                           .threads = shapes.threads},
                          shapes);
  });
}

const KernelRegistration kRegistration{lower_attention, lower_cached_attention};

}  // namespace
}  // namespace sardonyx::cpu
