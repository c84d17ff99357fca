#include "ops/attention/fused_attention.h"

#include <cmath>
#include <limits>

#include "ops/core/registry.h"

namespace sardonyx {
namespace {

using Attention = FusedAttention;

enum Axis : uint8_t { kSample, kHead, kRow, kColumn, kRank };

Dims logical_shape(const Dims& stored, const Attention::Layout& layout) {
  Dims shape = permuted(stored, layout.axes);
  if (!layout.head_count) return shape;
  const int64_t end = layout.first_head + *layout.head_count;
  require(!shape[kHead].is_known() || end <= shape[kHead].value(), "{} heads are needed, but there are {}",
          end, shape[kHead]);
  shape[kHead] = *layout.head_count;
  return shape;
}

/// The number of heads in the output, given another operand that has `other`.
Dim joined_heads(const Dim& heads, const Dim& other) {
  if (heads == other || other == 1) return heads;
  if (heads == 1) return other;
  if (!heads.is_known()) return Dim::unknown();
  if (!other.is_known()) return heads;
  require(other.value() > 0 && heads.value() % other.value() == 0,
          "the {} heads of the query cannot share {} heads of the key or value", heads, other);
  return heads;
}

struct Lengths {
  /// [batch, head, query, key]
  Dims scores;
  Dim key_features;
  Dim value_features;
};

Lengths resolve_lengths(const Attention::Settings& settings, const ShapeContext& context) {
  const Dims query = logical_shape(context.shape_of_rank(Attention::kQuery, kRank), settings.query);
  const Dims key = logical_shape(context.shape_of_rank(Attention::kKey, kRank), settings.key);
  const Dims value = logical_shape(context.shape_of_rank(Attention::kValue, kRank), settings.value);
  require(may_equal(query[kColumn], key[kColumn]),
          "the query's heads have size {}, but the key's have size {}", query[kColumn], key[kColumn]);

  Dims scores = {query[kSample], settings.heads.value_or(1), query[kRow], key[kRow]};
  for (const Dim& heads : {query[kHead], key[kHead], value[kHead]})
    scores[kHead] = joined_heads(scores[kHead], heads);
  for (const Dim& samples : {key[kSample], value[kSample]}) {
    const std::optional<Dim> joined = broadcast(scores[kSample], samples);
    require(joined.has_value(), "the batch sizes {} and {} differ", scores[kSample], samples);
    scores[kSample] = *joined;
  }
  for (const size_t mask : {Attention::kBias, Attention::kKeep, Attention::kOuterBias}) {
    if (!context.has_input(mask)) continue;
    const Dims shape = context.input(mask).shape.value_or(unknown_dims(kRank));
    require(shape.size() <= kRank, "the mask's shape {} has more than four axes", shape);
    scores = broadcast_shapes(scores, shape);
  }
  require(may_equal(scores[kColumn], value[kRow]), "there are {} keys, but {} values", scores[kColumn],
          value[kRow]);
  for (const size_t input : {Attention::kKeyCounts, Attention::kQueryStarts}) {
    if (!context.has_input(input) || !context.input(input).shape) continue;
    const Dim count = product(context.shape(input));
    require(may_equal(count, 1) || may_equal(count, scores[kSample]),
            "there are {} sequence lengths for a batch of {}", count, scores[kSample]);
  }
  return {scores, query[kColumn], value[kColumn]};
}

Attention::View view_of(Shape stored, const Attention::Layout& layout, int64_t output_heads) {
  stored.insert(stored.begin(), kRank - stored.size(), 1);
  const Shape shape = permuted(stored, layout.axes);
  Ints strides = permuted(strides_of(stored), layout.axes);
  const int64_t offset = layout.first_head * strides[kHead];
  for (size_t axis = 0; axis < kRank; ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  const int64_t heads = layout.head_count.value_or(shape[kHead]);
  const int64_t group = std::max<int64_t>(output_heads / std::max<int64_t>(heads, 1), 1);
  return {offset, strides[kSample], strides[kHead], strides[kRow], strides[kColumn], group};
}

/// Beyond every length, yet small enough that a sum of three cannot overflow.
constexpr int64_t kFar = int64_t{1} << 60;

int64_t sample_entry(const KernelContext& context, size_t input, int64_t sample, int64_t fallback) {
  const Tensor* tensor = context.optional_input(input);
  if (!tensor) return fallback;
  return std::clamp(tensor->data<int64_t>()[tensor->size() == 1 ? 0 : sample], -kFar, kFar);
}

template <class T>
class RowKernel {
 public:
  RowKernel(const Attention& op, const KernelContext& context)
      : settings_(op.settings),
        context_(context),
        geometry_(op.geometry(context)),
        bias_(context.optional_input(Attention::kBias)),
        keep_(context.optional_input(Attention::kKeep)),
        outer_bias_(context.optional_input(Attention::kOuterBias)) {}

  void run() const {
    const int64_t rows = geometry_.samples * geometry_.heads * geometry_.queries;
    const int64_t cost = geometry_.keys * (geometry_.key_features + geometry_.value_features);
    context_.pool().for_ranges(rows, cost, [&](int64_t begin, int64_t end) {
      std::vector<T> weights(geometry_.keys);
      std::vector<T> sums(geometry_.value_features);
      for (int64_t index = begin; index < end; ++index) {
        const int64_t matrix = index / geometry_.queries;
        Row row{matrix / geometry_.heads, matrix % geometry_.heads, index % geometry_.queries, {}, {}};
        const Attention::Visibility visibility(settings_, context_, row.sample, geometry_.keys);
        row.keys = visibility.range(row.query);
        row.band = visibility.band(row.query);
        const std::span<T> visible = std::span(weights).first(row.keys.end - row.keys.begin);
        score(row, visible);
        if (!softmax(row.head, visible)) std::ranges::fill(visible, T{0});
        mix_values(row, visible, sums);
      }
    });
  }

 private:
  struct Row {
    int64_t start(const Attention::View& view) const {
      return view.matrix(sample, head) + query * view.row_stride;
    }

    int64_t sample;
    int64_t head;
    int64_t query;
    Attention::KeyRange keys;
    Attention::KeyRange band;
  };

  void score(const Row& row, std::span<T> scores) const {
    const Attention::Geometry& g = geometry_;
    const T* queries = context_.input(Attention::kQuery).template data<T>();
    const T* keys = context_.input(Attention::kKey).template data<T>();
    const int64_t query = row.start(g.query);
    const int64_t first_key = g.key.matrix(row.sample, row.head);
    const int64_t first_keep = row.start(g.keep);
    const int64_t first_bias = row.start(g.bias);
    const auto softcap = static_cast<T>(settings_.softcap);
    for (int64_t j = row.keys.begin; j < row.keys.end; ++j) {
      const int64_t key = first_key + j * g.key.row_stride;
      // In double, since a product that overflows may be in range once it is scaled.
      double dot = 0;
      for (int64_t d = 0; d < g.key_features; ++d)
        dot += double{queries[query + d * g.query.column_stride]} * keys[key + d * g.key.column_stride];
      auto value = static_cast<T>(dot * g.scale);
      if (softcap != 0) value = softcap * std::tanh(value / softcap);
      const bool is_outside = j < row.band.begin || j >= row.band.end;
      if ((is_outside && settings_.band->fills_outside) ||
          (keep_ && !keep_->data<bool>()[first_keep + j * g.keep.column_stride]))
        value = static_cast<T>(settings_.fill);
      if (is_outside && outer_bias_) {
        value += outer_bias_->data<T>()[row.start(g.outer_bias) + j * g.outer_bias.column_stride];
      } else if (bias_) {
        value += bias_->data<T>()[first_bias + j * g.bias.column_stride];
      }
      scores[j - row.keys.begin] = value;
    }
  }

  /// Returns false if the weights are to be zeros.
  bool softmax(int64_t head, std::span<T> scores) const {
    constexpr T kMasked = -std::numeric_limits<T>::infinity();
    T greatest = kMasked;
    for (const T value : scores) {
      if (value > greatest || std::isnan(value)) greatest = value;
    }
    if (settings_.undefined == Attention::Undefined::kZerosIfMasked && greatest == kMasked) return false;
    if (settings_.undefined == Attention::Undefined::kZeros && !std::isfinite(greatest)) return false;
    double total = settings_.sinks.empty() ? 0 : std::exp(double{settings_.sinks.at(head)} - greatest);
    for (T& value : scores) total += value = std::exp(value - greatest);
    for (T& value : scores) value = static_cast<T>(value / total);
    return true;
  }

  void mix_values(const Row& row, std::span<const T> weights, std::vector<T>& sums) const {
    const Attention::Geometry& g = geometry_;
    const T* values = context_.input(Attention::kValue).template data<T>();
    const int64_t first_value = g.value.matrix(row.sample, row.head);
    std::ranges::fill(sums, T{0});
    for (int64_t j = row.keys.begin; j < row.keys.end; ++j) {
      const T weight = weights[j - row.keys.begin];
      const T* value = values + first_value + j * g.value.row_stride;
      for (int64_t d = 0; d < g.value_features; ++d) sums[d] += weight * value[d * g.value.column_stride];
    }
    T* output = context_.output().template data<T>() + row.start(g.output);
    for (int64_t d = 0; d < g.value_features; ++d) output[d * g.output.column_stride] = sums[d];
  }

  const Attention::Settings& settings_;
  const KernelContext& context_;
  Attention::Geometry geometry_;
  const Tensor* bias_;
  const Tensor* keep_;
  const Tensor* outer_bias_;
};

const InternalOpRegistration kRegistration{"FusedAttention", {PrecisionRole::kLayer}};

}  // namespace

FusedAttention::Visibility::Visibility(const Settings& settings, const KernelContext& context, int64_t sample,
                                       int64_t keys)
    : keys_(std::clamp<int64_t>(sample_entry(context, kKeyCounts, sample, keys), 0, keys)) {
  const int64_t start = sample_entry(context, kQueryStarts, sample, 0);
  first_begin_ = start - std::min(settings.keys_before.value_or(2 * kFar), 2 * kFar);
  first_end_ = start + std::min(settings.keys_after.value_or(2 * kFar), 2 * kFar) + 1;
  const Band band = settings.band.value_or(Band{});
  first_band_ = {start - band.keys_before.value_or(2 * kFar), start + band.keys_after.value_or(2 * kFar) + 1};
}

FusedAttention::Geometry FusedAttention::geometry(std::span<const Fact* const> inputs) const {
  const ShapeContext context(inputs, {});
  const Lengths lengths = resolve_lengths(settings, context);
  const Shape scores = to_shape(lengths.scores);
  const auto view = [&](size_t input, const Layout& layout) {
    return context.has_input(input) ? view_of(to_shape(context.shape(input)), layout, scores[kHead]) : View{};
  };
  const int64_t key_features = lengths.key_features.value();
  const Shape output = {scores[kSample], scores[kHead], scores[kRow], lengths.value_features.value()};
  Layout output_layout;
  output_layout.axes = settings.output_axes;
  return {.samples = scores[kSample],
          .heads = scores[kHead],
          .queries = scores[kRow],
          .keys = scores[kColumn],
          .key_features = key_features,
          .value_features = output[kColumn],
          .scale =
              settings.scale.value_or(1 / std::sqrt(static_cast<double>(std::max<int64_t>(key_features, 1)))),
          .query = view(kQuery, settings.query),
          .key = view(kKey, settings.key),
          .value = view(kValue, settings.value),
          .bias = view(kBias, {}),
          .keep = view(kKeep, {}),
          .outer_bias = view(kOuterBias, {}),
          .output = view_of(permuted(output, inverse_permutation(settings.output_axes)), output_layout,
                            scores[kHead])};
}

FusedAttention::Geometry FusedAttention::geometry(const KernelContext& context) const {
  std::array<Fact, kInputCount> facts;
  std::array<const Fact*, kInputCount> inputs{};
  for (size_t i = 0; i < kInputCount; ++i) {
    if (const Tensor* tensor = context.optional_input(i))
      inputs[i] = &(facts[i] = Fact::tensor(tensor->dtype(), to_dims(tensor->shape())));
  }
  return geometry(inputs);
}

void FusedAttention::infer(ShapeContext& context) const {
  for (const size_t input : {kKey, kValue, kBias, kOuterBias}) {
    if (!context.has_input(input) || context.dtype(input) == DType::kUndefined) continue;
    require(context.dtype(kQuery) == DType::kUndefined || context.dtype(input) == context.dtype(kQuery),
            "the query is {}, but another operand is {}", context.dtype(kQuery), context.dtype(input));
  }
  Lengths lengths = resolve_lengths(settings, context);
  lengths.scores[kColumn] = lengths.value_features;
  context.set_shape(0, permuted(lengths.scores, inverse_permutation(settings.output_axes)));
}

void FusedAttention::compute(KernelContext& context) const {
  dispatch_float(context.output().dtype(), [&]<class T>() { RowKernel<T>(*this, context).run(); });
}

}  // namespace sardonyx
