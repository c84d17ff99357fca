#pragma once

#include "ops/attention/fused_attention.h"
#include "ops/core/builder.h"

// What the operators that lower onto FusedAttention share. They spell out their Transposes and Slices, which
// a later pass turns into layouts.
namespace sardonyx {

Wire* add_attention(Builder& builder, const FusedAttention::Settings& settings, const Wires& inputs);

/// An attribute that counts heads. Throws unless it is positive.
int64_t read_head_count(AttributeReader& attributes, std::string_view name);

/// [batch, position, heads * features] to [batch, position, head, feature].
Wire* split_features(Builder& builder, Wire* input, int64_t heads);
/// [batch, position, heads * features] to [batch, head, position, feature].
Wire* split_heads(Builder& builder, Wire* input, int64_t heads);
/// Their inverses.
Wire* merge_features(Builder& builder, Wire* input);
Wire* merge_heads(Builder& builder, Wire* input);

/// FusedAttention's inputs, all as [batch, head, position, feature], and its settings. The inputs may differ
/// in their float type.
struct AttentionCall {
  enum class Stage : uint8_t { kScaled, kCapped, kMasked, kWeights };

  /// The output, in the query's type.
  Wire* attend(Builder& builder) const;
  /// The [batch, head, query, key] matrix that attend() never forms, in the type that it computes in.
  Wire* scores(Builder& builder, Stage stage) const;
  /// The output for other weights than the usual ones, in the query's type.
  Wire* mix(Builder& builder, Wire* weights) const;

  Wire* query = nullptr;
  Wire* key = nullptr;
  Wire* value = nullptr;
  Wire* bias = nullptr;
  Wire* keep = nullptr;
  Wire* key_counts = nullptr;
  Wire* query_starts = nullptr;
  /// Whether to compute in float64 whatever the inputs' types.
  bool is_double = false;
  FusedAttention::Settings settings;
};

}  // namespace sardonyx
