#include "ops/attention/linear_attention.h"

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

void weigh_rows_plainly(const float* weights, const float* rows, int64_t pitch, int64_t count, int64_t length,
                        float* out) {
  std::fill_n(out, length, 0.0F);
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < length; ++j) out[j] += weights[i] * rows[i * pitch + j];
  }
}

void update_state_plainly(const StateUpdate& job) {
  const int64_t width = job.value_features;
  for (int64_t i = 0; i < job.key_features; ++i) {
    for (int64_t j = 0; j < width; ++j) job.state[i * width + j] *= job.decay[i];
  }
  const float* added = job.value;
  if (job.rate) {
    weigh_rows_plainly(job.key, job.state, width, job.key_features, width, job.output);
    for (int64_t j = 0; j < width; ++j) job.output[j] = *job.rate * (job.value[j] - job.output[j]);
    added = job.output;
  }
  for (int64_t i = 0; i < job.key_features; ++i) {
    for (int64_t j = 0; j < width; ++j) job.state[i * width + j] += job.key[i] * added[j];
  }
  weigh_rows_plainly(job.query, job.state, width, job.key_features, width, job.output);
  for (int64_t j = 0; j < width; ++j) job.output[j] *= job.scale;
}

/// Takes states through their tokens. A state is a [key feature, value feature] matrix.
class Recurrence {
 public:
  Recurrence(const KernelContext& context, const LinearAttention::HeadCounts& heads,
             const LinearAttention::Arithmetic& arithmetic, float scale)
      : context_(context),
        heads_(heads),
        arithmetic_(arithmetic),
        scale_(scale),
        key_features_(context.input(kKey).dim(2) / heads.key),
        value_features_(context.input(kValue).dim(2) / heads.value),
        decay_(key_features_, 1) {}

  /// Tokens are numbered through the whole batch.
  void absorb(int64_t token, int64_t head, float* state) {
    if (context_.has_input(kDecay)) read_decay(token, head);
    const float* rate = nullptr;
    if (context_.has_input(kBeta)) rate = part(kBeta, token, context_.input(kBeta).dim(2) == 1 ? 0 : head, 1);
    const int64_t readers = heads_.output / heads_.value;
    const int64_t first_reader = head * readers;
    const auto query_of = [&](int64_t reader) {
      return part(kQuery, token, reader / (heads_.output / heads_.query), key_features_);
    };
    float* output =
        context_.output(kOutput).data<float>() + (token * heads_.output + first_reader) * value_features_;
    arithmetic_.update_state({.state = state,
                              .key_features = key_features_,
                              .value_features = value_features_,
                              .decay = decay_.data(),
                              .key = part(kKey, token, head / (heads_.value / heads_.key), key_features_),
                              .value = part(kValue, token, head, value_features_),
                              .rate = rate,
                              .query = query_of(first_reader),
                              .scale = scale_,
                              .output = output});
    for (int64_t reader = first_reader + 1; reader < first_reader + readers; ++reader) {
      output += value_features_;
      arithmetic_.weigh_rows(query_of(reader), state, value_features_, key_features_, value_features_,
                             output);
      for (int64_t j = 0; j < value_features_; ++j) output[j] *= scale_;
    }
    const int64_t size = key_features_ * value_features_;
    if (Tensor* states = context_.optional_output(kStates))
      std::copy_n(state, size, states->data<float>() + (token * heads_.value + head) * size);
  }

 private:
  const float* part(Input input, int64_t token, int64_t head, int64_t features) const {
    const Tensor& tensor = context_.input(input);
    return tensor.data<float>() + token * tensor.dim(2) + head * features;
  }

  void read_decay(int64_t token, int64_t head) {
    const int64_t gates = context_.input(kDecay).dim(2) / heads_.value;
    const float* logarithms = part(kDecay, token, head, gates);
    for (int64_t i = 0; i < gates; ++i) decay_[i] = std::exp(logarithms[i]);
    if (gates == 1) std::ranges::fill(decay_, float{decay_.front()});
  }

  const KernelContext& context_;
  const LinearAttention::HeadCounts& heads_;
  const LinearAttention::Arithmetic& arithmetic_;
  float scale_;
  int64_t key_features_;
  int64_t value_features_;
  std::vector<float> decay_;
};

const OpRegistration kRegistration{{"LinearAttention", make_op<LinearAttention>, {PrecisionRole::kKept}}};

}  // namespace

LinearAttention::LinearAttention(AttributeReader& attributes)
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

std::vector<StateLink> LinearAttention::state_links() const { return {{kPastState, kPresentState}}; }

void LinearAttention::infer(ShapeContext& context) const {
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

void LinearAttention::compute(KernelContext& context) const {
  compute_with({.update_state = update_state_plainly, .weigh_rows = weigh_rows_plainly}, context);
}

void LinearAttention::compute_with(const Arithmetic& arithmetic, KernelContext& context) const {
  const Tensor& query = context.input(kQuery);
  const int64_t length = query.dim(1);
  const int64_t key_features = query.dim(2) / heads_.query;
  const int64_t value_features = context.input(kValue).dim(2) / heads_.value;
  const int64_t state_size = key_features * value_features;
  const float scale = scale_ != 0 ? scale_ : 1 / std::sqrt(static_cast<float>(key_features));
  Tensor states = context.has_output(kPresentState)
                      ? context.output(kPresentState)
                      : Tensor(DType::kFloat32, {query.dim(0), heads_.value, key_features, value_features});
  const Tensor* past = context.optional_input(kPastState);

  const int64_t cost = (length + 1) * state_size;
  context.pool().for_ranges(query.dim(0) * heads_.value, cost, [&](int64_t begin, int64_t end) {
    WorkMeter meter;
    Recurrence recurrence(context, heads_, arithmetic, scale);
    for (int64_t index = begin; index < end; ++index) {
      float* state = states.data<float>() + index * state_size;
      // A copy reads in order, which brings a state from far memory sooner than the first update would.
      if (!past) {
        std::fill_n(state, state_size, 0.0F);
      } else if (past->bytes() != states.bytes()) {
        std::copy_n(past->data<float>() + index * state_size, state_size, state);
      }
      const int64_t first = index / heads_.value * length;
      for (int64_t token = first; token < first + length; ++token) {
        meter.count(state_size);
        recurrence.absorb(token, index % heads_.value, state);
      }
    }
  });
}

}  // namespace sardonyx
