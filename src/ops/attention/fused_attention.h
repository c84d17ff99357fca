#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <span>

#include "ops/core/op.h"

namespace sardonyx {

/// Scaled dot-product attention, the one operator that every kind of attention is lowered onto. With Q, K and
/// V seen as [batch, head, position, feature], each query row computes, over the keys that it can see:
///
///   score = scale * dot(query, key)
///   score = softcap * tanh(score / softcap)     if softcap is not zero
///   score = keep ? score : fill                 if kKeep is given
///   score = score + bias                        if kBias is given
///   output = sum(softmax(score) * value)
///
/// A row that can see no key gives zeros. The batch axis of every input broadcasts, and so do all the axes of
/// the masks. An operand with fewer heads shares each among that many consecutive heads of the output.
class FusedAttention final : public FloatOp {
 public:
  /// All but the first three are optional. The three may be one wire, read at different heads.
  enum Input : uint8_t {
    kQuery,
    kKey,
    kValue,
    /// Of the query's type, and of rank 4 or less; it broadcasts to [batch, head, query, key].
    kBias,
    /// Bool, and shaped like kBias.
    kKeep,
    /// int64, one for each sample or one for all: keys from there on are invisible.
    kKeyCounts,
    /// int64, one for each sample or one for all: the position among the keys of query 0. The default is 0.
    kQueryStarts,
    /// Like kBias, whose place it takes outside the band.
    kOuterBias,
    kInputCount,
  };

  /// A row's weights where softmax is undefined. Zeros still pass on a value that is NaN or infinite.
  enum class Undefined : uint8_t {
    kNaN,
    /// Zeros if every score is minus infinity. A score of NaN or plus infinity still gives NaN.
    kZerosIfMasked,
    /// Zeros in all those cases.
    kZeros,
  };

  /// How an operand lies in its tensor of rank 4.
  struct Layout {
    /// The tensor's axis for batch, head, position and feature.
    Ints axes = {0, 1, 2, 3};
    /// The operand is this range of the tensor's heads; without a count, all of them.
    int64_t first_head = 0;
    std::optional<int64_t> head_count;
  };

  /// The keys around a query's own position, where a causal or windowed mask has other values than elsewhere.
  /// Those outside are still seen: a finite penalty may not outweigh their scores, and none stops a NaN.
  struct Band {
    /// Either may be negative, but not their sum.
    std::optional<int64_t> keys_before;
    std::optional<int64_t> keys_after;
    /// Whether the keys outside get the fill, whatever kKeep says.
    bool fills_outside = false;
  };

  struct Settings {
    /// Whether what a query sees depends on its position.
    bool counts_positions() const { return keys_before || keys_after || band; }

    /// The default is 1 / sqrt(features of the query).
    std::optional<double> scale;
    double softcap = 0;
    double fill = 0;
    /// How many keys a query sees on each side of its own position, if limited; never negative. Causal
    /// attention has keys_after = 0.
    std::optional<int64_t> keys_before;
    std::optional<int64_t> keys_after;
    std::optional<Band> band;
    /// Empty, or for each head of the output one more score, whose share of the weights is thrown away.
    std::vector<float> sinks;
    Undefined undefined = Undefined::kNaN;
    /// How many heads the output has. The default is the query's number, broadcast with the others.
    std::optional<int64_t> heads;
    Layout query;
    Layout key;
    Layout value;
    /// The output's axis for batch, head, position and feature.
    Ints output_axes = {0, 1, 2, 3};
  };

  /// Where a kernel finds a tensor's elements. Everything counts elements; a broadcast axis has stride zero.
  struct View {
    /// The start of the matrix that goes with a head of the output.
    int64_t matrix(int64_t sample, int64_t head) const {
      return offset + sample * sample_stride + head / group * head_stride;
    }

    int64_t offset = 0;
    int64_t sample_stride = 0;
    int64_t head_stride = 0;
    /// Between positions and between features; in a mask, between queries and between keys. Any of them may
    /// be other than 1.
    int64_t row_stride = 0;
    int64_t column_stride = 0;
    /// How many consecutive heads of the output share one of these.
    int64_t group = 1;
  };

  /// Layouts and broadcasting resolved for concrete shapes.
  struct Geometry {
    int64_t samples;
    int64_t heads;
    int64_t queries;
    int64_t keys;
    int64_t key_features;
    int64_t value_features;
    double scale;
    View query;
    View key;
    View value;
    View bias;
    View keep;
    View outer_bias;
    View output;

    /// A power of two that the queries take before their product, so that a score overflows only if it also
    /// does once scaled: a file may have scaled the queries or the keys. It changes no digit.
    float query_factor() const {
      return std::abs(scale) < 1 && scale != 0 ? std::ldexp(1.0F, std::max(std::ilogb(scale), -126)) : 1;
    }
  };

  struct KeyRange {
    int64_t begin;
    int64_t end;
  };

  /// Which keys the queries of one sample can see.
  class Visibility {
   public:
    Visibility(const Settings& settings, const KernelContext& context, int64_t sample, int64_t keys);

    /// 0 <= begin <= end <= keys, and neither falls as the query rises.
    KeyRange range(int64_t query) const {
      return {std::clamp<int64_t>(first_begin_ + query, 0, keys_),
              std::clamp<int64_t>(first_end_ + query, 0, keys_)};
    }
    /// Likewise for the band, which has every key if there is none. Not all of these need be visible.
    KeyRange band(int64_t query) const {
      return {std::clamp<int64_t>(first_band_.begin + query, 0, keys_),
              std::clamp<int64_t>(first_band_.end + query, 0, keys_)};
    }

   private:
    int64_t keys_;
    int64_t first_begin_;
    int64_t first_end_;
    KeyRange first_band_;
  };

  explicit FusedAttention(Settings chosen) : settings(std::move(chosen)) {}

  /// For inputs that infer() has accepted, whose shapes are all known. An omitted input is null.
  Geometry geometry(std::span<const Fact* const> inputs) const;
  Geometry geometry(const KernelContext& context) const;

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t /*output_size*/) const override {
    const Geometry all = geometry(inputs);
    return all.samples * all.heads * all.queries * all.keys * (all.key_features + all.value_features);
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Settings settings;
};

}  // namespace sardonyx
