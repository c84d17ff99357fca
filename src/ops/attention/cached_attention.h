#pragma once

#include "ops/attention/fused_attention.h"
#include "ops/attention/write_cache.h"

namespace sardonyx {

/// FusedAttention in float32 together with what makes its keys and values from caches, so that a kernel can
/// do it all in one pass over them:
///
///   cache = the fresh rows, joined to the past by Concat or by WriteCache, if there is a past or kStarts
///   keys or values = Cast(cache) * scales
///
/// The caches are [batch, head, position, feature], in float32, float16, bfloat16 or int8. They are outputs 1
/// and 2, if the node has more than one.
class CachedAttention final : public Op, public Stateful {
 public:
  /// These follow FusedAttention's, where kKey and kValue are the fresh rows. All are optional.
  enum Input : uint8_t {
    kPastKey = FusedAttention::kInputCount,
    kPastValue,
    /// One number, or [head, 1, feature].
    kKeyScales,
    kValueScales,
    /// As WriteCache has them.
    kStarts,
    kLength,
    kInputCount,
  };

  /// The inputs and the output that belong to the keys, or to the values.
  struct Side {
    size_t fresh;
    size_t past;
    size_t scales;
    size_t present;
  };
  static constexpr Side kKeys{FusedAttention::kKey, kPastKey, kKeyScales, 1};
  static constexpr Side kValues{FusedAttention::kValue, kPastValue, kValueScales, 2};

  CachedAttention(const FusedAttention::Settings& settings, bool has_starts)
      : attention(settings), has_starts_(has_starts) {}

  /// For inputs that infer() has accepted. `outputs` may be empty; if not, they give the caches' shapes.
  FusedAttention::Geometry geometry(std::span<const Fact* const> inputs, std::span<const Fact> outputs) const;
  static CacheUpdate update(const KernelContext& context, const Side& side);

  std::vector<StateLink> state_links() const override;
  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override;
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const FusedAttention attention;

 private:
  bool has_starts_;
};

}  // namespace sardonyx
