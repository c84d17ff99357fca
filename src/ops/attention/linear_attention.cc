#include <algorithm>
#include <cmath>

#include "base/copy.h"
#include "base/interruption.h"
#include "ops/attention/attention_builder.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

enum Input : uint8_t { kQuery, kKey, kValue, kPastState, kDecay, kBeta };
enum Output : uint8_t { kOutput, kPresentState, kStates };

struct HeadCounts {
  int64_t query;
  int64_t key;
  /// Each of these has a state.
  int64_t value;
  int64_t output;
};

/// The recurrence of one sample's one state, a [key feature, value feature] matrix.
class Recurrence {
 public:
  Recurrence(const KernelContext& context, const HeadCounts& heads, int64_t head, std::span<float> state)
      : context_(context),
        heads_(heads),
        head_(head),
        key_features_(context.input(kKey).dim(2) / heads.key),
        value_features_(context.input(kValue).dim(2) / heads.value),
        state_(state),
        update_(value_features_) {}

  /// Tokens are numbered through the whole batch.
  void absorb(int64_t token) {
    if (context_.has_input(kDecay)) decay(token);
    const float* key = part(kKey, token, head_ / (heads_.value / heads_.key), key_features_);
    const float* value = part(kValue, token, head_, value_features_);
    if (context_.has_input(kBeta)) {
      const float rate = *part(kBeta, token, context_.input(kBeta).dim(2) == 1 ? 0 : head_, 1);
      recall(key, update_.data());
      for (int64_t j = 0; j < value_features_; ++j) update_[j] = rate * (value[j] - update_[j]);
      value = update_.data();
    }
    for (int64_t i = 0; i < key_features_; ++i) {
      for (int64_t j = 0; j < value_features_; ++j) state_[i * value_features_ + j] += key[i] * value[j];
    }
  }

  void answer(int64_t token, float scale) const {
    const int64_t readers = heads_.output / heads_.value;
    for (int64_t head = head_ * readers; head < (head_ + 1) * readers; ++head) {
      float* output =
          context_.output(kOutput).data<float>() + (token * heads_.output + head) * value_features_;
      recall(part(kQuery, token, head / (heads_.output / heads_.query), key_features_), output);
      for (int64_t j = 0; j < value_features_; ++j) output[j] *= scale;
    }
    if (Tensor* states = context_.optional_output(kStates))
      std::ranges::copy(state_, states->data<float>() + (token * heads_.value + head_) * std::ssize(state_));
  }

 private:
  const float* part(Input input, int64_t token, int64_t head, int64_t features) const {
    const Tensor& tensor = context_.input(input);
    return tensor.data<float>() + token * tensor.dim(2) + head * features;
  }

  void decay(int64_t token) {
    const int64_t gates = context_.input(kDecay).dim(2) / heads_.value;
    const float* logarithms = part(kDecay, token, head_, gates);
    for (int64_t i = 0; i < key_features_; ++i) {
      const float factor = std::exp(logarithms[gates == 1 ? 0 : i]);
      for (int64_t j = 0; j < value_features_; ++j) state_[i * value_features_ + j] *= factor;
    }
  }

  void recall(const float* cue, float* result) const {
    std::fill_n(result, value_features_, 0.0F);
    for (int64_t i = 0; i < key_features_; ++i) {
      for (int64_t j = 0; j < value_features_; ++j) result[j] += cue[i] * state_[i * value_features_ + j];
    }
  }

  const KernelContext& context_;
  const HeadCounts& heads_;
  int64_t head_;
  int64_t key_features_;
  int64_t value_features_;
  std::span<float> state_;
  std::vector<float> update_;
};

class LinearAttention final : public FloatOp {
 public:
  explicit LinearAttention(AttributeReader& attributes)
      : rule_(attributes.choice<Rule>("update_rule", {{"gated_delta", {true, true}},
                                                      {"linear", {false, false}},
                                                      {"gated", {true, false}},
                                                      {"delta", {false, true}}})),
        scale_(attributes.get<float>("scale", 0)) {
    attributes.ignore("chunk_size");
    const int64_t query = read_head_count(attributes, "q_num_heads");
    const int64_t key = read_head_count(attributes, "kv_num_heads");
    const int64_t value = attributes.opset() >= 29 ? attributes.get<int64_t>("v_num_heads", 0) : 0;
    require(query % key == 0, "q_num_heads ({}) must be a multiple of kv_num_heads ({})", query, key);
    require(value == 0 || (value > 0 && query == key && value % key == 0),
            "v_num_heads ({}) must be a multiple of kv_num_heads ({}), and that equal to q_num_heads ({})",
            value, key, query);
    heads_ = {query, key, std::max(key, value), std::max(query, value)};
  }

  void infer(ShapeContext& context) const override {
    const DType state_type = context.dtype(context.has_input(kPastState) ? kPastState : kQuery);
    context.set_dtype(kPresentState, state_type);
    context.set_dtype(kStates, state_type);
    require(context.has_input(kDecay) == rule_.decays, "the update rule {} a decay input",
            rule_.decays ? "needs" : "forbids");
    require(context.has_input(kBeta) == rule_.corrects, "the update rule {} a beta input",
            rule_.corrects ? "needs" : "forbids");

    const Dims query = context.shape_of_rank(kQuery, 3);
    const Dim key_features = floor_div(query[2], heads_.query);
    const Dim value_features = floor_div(context.shape_of_rank(kValue, 3)[2], heads_.value);
    const auto check = [&](Input input, std::string_view name, const Dim& width, const Dim& other_width) {
      if (!context.has_input(input)) return;
      const Dims shape = context.shape_of_rank(input, 3);
      const Dims expected = {query[0], query[1], width};
      require(may_equal(shape, expected) || may_equal(shape, Dims{query[0], query[1], other_width}),
              "{} has the shape {}, but {} was expected", name, shape, expected);
    };
    check(kQuery, "query", key_features * heads_.query, -1);
    check(kKey, "key", key_features * heads_.key, -1);
    check(kValue, "value", value_features * heads_.value, -1);
    check(kDecay, "decay", heads_.value, key_features * heads_.value);
    check(kBeta, "beta", heads_.value, 1);
    require(key_features != 0 && value_features != 0, "the heads have no features");
    const Dims state = {query[0], heads_.value, key_features, value_features};
    if (context.has_input(kPastState))
      require(may_equal(context.shape_of_rank(kPastState, 4), state), "past_state must have the shape {}",
              state);

    context.set_shape(kOutput, {query[0], query[1], value_features * heads_.output});
    context.set_shape(kPresentState, state);
    context.set_shape(kStates, {query[0], query[1], heads_.value, key_features, value_features});
  }

  void compute(KernelContext& context) const override {
    const Tensor& query = context.input(kQuery);
    const int64_t length = query.dim(1);
    const int64_t key_features = query.dim(2) / heads_.query;
    const int64_t value_features = context.input(kValue).dim(2) / heads_.value;
    const int64_t state_size = key_features * value_features;
    const float scale = scale_ != 0 ? scale_ : 1 / std::sqrt(static_cast<float>(key_features));
    Tensor states = context.has_input(kPastState)
                        ? context.input(kPastState).clone()
                        : zeros(DType::kFloat32, {query.dim(0), heads_.value, key_features, value_features});

    context.pool().for_ranges(
        query.dim(0) * heads_.value, length * state_size * 4, [&](int64_t begin, int64_t end) {
          WorkMeter meter;
          for (int64_t index = begin; index < end; ++index) {
            Recurrence recurrence(context, heads_, index % heads_.value,
                                  states.values<float>().subspan(index * state_size, state_size));
            const int64_t first = index / heads_.value * length;
            for (int64_t token = first; token < first + length; ++token) {
              meter.count(state_size);
              recurrence.absorb(token);
              recurrence.answer(token, scale);
            }
          }
        });
    context.set_output(kPresentState, states);
  }

 private:
  struct Rule {
    bool decays;
    bool corrects;
  };

  Rule rule_;
  float scale_;
  HeadCounts heads_{};
};

const OpRegistration kRegistration{{"LinearAttention", make_op<LinearAttention>, {PrecisionRole::kKept}}};

}  // namespace
}  // namespace sardonyx
