#include "ops/microsoft/experts.h"

#include <algorithm>
#include <cmath>

#include "base/blocked_loop.h"
#include "base/copy.h"
#include "ops/core/registry.h"
#include "ops/microsoft/attributes.h"

namespace sardonyx {
namespace {

using Storage = MixtureOfExperts::Storage;

const OpRegistration kRegistration{
    {"MoE", make_op<MixtureOfExperts, Storage::kFloats>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QMoE", make_op<MixtureOfExperts, Storage::kCodes>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace

ExpertActivation::ExpertActivation(AttributeReader& attributes)
    : kind_(attributes.choice<Kind>("activation_type", {{"relu", Kind::kRelu},
                                                        {"gelu", Kind::kGelu},
                                                        {"silu", Kind::kSilu},
                                                        {"identity", Kind::kIdentity},
                                                        {"swiglu", Kind::kSwiglu}})),
      alpha_(attributes.get<float>("activation_alpha", 1)),
      beta_(attributes.get<float>("activation_beta", 0)),
      limit_(attributes.get<float>("swiglu_limit", INFINITY)) {
  if (attributes.get<int64_t>("swiglu_fusion", 0) != 1 && kind_ == Kind::kSwiglu)
    fail(ErrorCode::kNotImplemented, "swiglu is supported only in its interleaved form, 'swiglu_fusion' 1");
  require_default(attributes, "swiglu_limit_after_activation", 0);
}

Tensor ExpertActivation::apply(const Tensor& rows, SigmoidLoop sigmoid, ThreadPool& pool) const {
  if (kind_ == Kind::kIdentity) return rows;
  // Each piece stays in the cache for its three passes.
  constexpr int64_t kPiece = 1024;
  const int64_t step = inputs_for_each_output();
  Tensor result(DType::kFloat32, {rows.dim(0), rows.dim(1) / step});
  pool.for_ranges(result.size(), 4, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kPiece) {
      apply(rows.data<float>() + first * step, std::min(kPiece, end - first), sigmoid,
            result.data<float>() + first);
    }
  });
  return result;
}

void ExpertActivation::apply(const float* in, int64_t count, SigmoidLoop sigmoid, float* out) const {
  const auto gated = [&](auto gate, auto value) {
    generate_blocked(out, count, gate);
    sigmoid(out, count);
    for (int64_t i = 0; i < count; ++i) out[i] *= value(i);
  };
  const auto x = [in](int64_t i) { return in[i]; };
  if (kind_ == Kind::kRelu)
    return generate_blocked(out, count, [x](int64_t i) { return x(i) < 0 ? 0 : x(i); });
  if (kind_ == Kind::kSilu) return gated(x, x);
  if (kind_ == Kind::kGelu)
    return gated([x](int64_t i) { return 2 * 0.7978845608F * (1 + 0.044715F * x(i) * x(i)) * x(i); }, x);
  const auto at_most = [limit = limit_](float value) { return limit < value ? limit : value; };
  gated([=, alpha = alpha_](int64_t i) { return alpha * at_most(in[2 * i]); },
        [=, beta = beta_, least = -limit_](int64_t i) {
          return at_most(in[2 * i]) * (at_most(in[2 * i + 1] < least ? least : in[2 * i + 1]) + beta);
        });
}

MixtureOfExperts::MixtureOfExperts(AttributeReader& attributes, Storage storage)
    : activation_(attributes),
      chosen_(attributes.get<int64_t>("k", 1)),
      normalizes_(attributes.get<bool>("normalize_routing_weights", false)) {
  require(chosen_ >= 1, "the attribute 'k' is {}, but must be positive", chosen_);
  // ONNX Runtime's CPU provider, which defines the answer, does not read it.
  attributes.ignore("use_sparse_mixer");
  if (attributes.node().input(storage == Storage::kFloats ? 6 : 8))
    fail(ErrorCode::kNotImplemented, "a third layer, fc3, is not supported");
  if (storage == Storage::kCodes) read_quantization(attributes);
}

int64_t MixtureOfExperts::multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const {
  if (output_size == 0) return 0;
  const int64_t inner = inner_size(*inputs[second_.weights]->shape, inputs[kTokens]->shape->back()).value();
  return output_size * chosen_ * inner * (activation_.inputs_for_each_output() + 1);
}

void MixtureOfExperts::infer(ShapeContext& context) const {
  context.require_outputs_at_most(1);
  const Dims& shape = context.shape(kTokens);
  context.set_shape(0, shape);
  require(shape.size() == 2 || shape.size() == 3, "the input must have rank 2 or 3, but its shape is {}",
          shape);
  const Dim& hidden = shape.back();
  require(hidden != 0, "the tokens have no features");
  const Dim experts = context.shape_of_rank(second_.weights, 3)[0];
  require(!experts.is_known() || chosen_ <= experts.value(), "{} experts cannot be chosen among {}", chosen_,
          experts);
  const Dims scores = {product(std::span(shape).first(shape.size() - 1)), experts};
  for (const size_t input : {kScores, given_weights_}) {
    if (input != kScores && !context.has_input(input)) continue;
    require(may_equal(context.shape(input), scores), "the router's values must have the shape {}, not {}",
            scores, context.shape(input));
  }
  check_layers(context, hidden);
}

void MixtureOfExperts::check_layers(const ShapeContext& context, const Dim& hidden) const {
  const Dims second_weights = context.shape_of_rank(second_.weights, 3);
  const Dim& experts = second_weights[0];
  const Dim inner = inner_size(second_weights, hidden);
  first_.check_shapes(context, experts, inner * activation_.inputs_for_each_output(), hidden);
  second_.check_shapes(context, experts, hidden, inner);
}

void MixtureOfExperts::compute(KernelContext& context) const {
  const auto sigmoid = [](float* values, int64_t count) {
    for (float& value : std::span(values, count)) value = 1 / (1 + std::exp(-value));
  };
  compute_with(plain_row_arithmetic(), sigmoid, context);
}

void MixtureOfExperts::compute_with(const RowArithmetic& products, SigmoidLoop sigmoid,
                                    KernelContext& context) const {
  const int64_t hidden = context.input(kTokens).dim(-1);
  const int64_t inner = inner_size(to_dims(context.input(second_.weights).shape()), hidden).value();
  const auto apply_layer = [&](size_t index, int64_t expert, const Tensor& rows) {
    const int64_t outputs = index == 0 ? inner * activation_.inputs_for_each_output() : hidden;
    return layer(index).apply(context, expert, rows, outputs, products);
  };
  compute_with({apply_layer, sigmoid}, context);
}

void MixtureOfExperts::compute_with(const Arithmetic& arithmetic, KernelContext& context) const {
  const Tensor& tokens = context.input(kTokens);
  const int64_t hidden = tokens.dim(-1);
  const std::vector<std::vector<Share>> shares_of_expert = route(context);
  fill_zero(context.output());
  for (int64_t expert = 0; expert < std::ssize(shares_of_expert); ++expert) {
    const std::vector<Share>& shares = shares_of_expert[expert];
    if (shares.empty()) continue;
    Tensor rows(DType::kFloat32, {std::ssize(shares), hidden});
    for (int64_t i = 0; i < std::ssize(shares); ++i)
      copy_elements(tokens, shares[i].token * hidden, rows, i * hidden, hidden);
    rows = activation_.apply(arithmetic.apply_layer(0, expert, rows), arithmetic.sigmoid, context.pool());
    rows = arithmetic.apply_layer(1, expert, rows);
    const float* result = rows.data<float>();
    for (const Share& share : shares) {
      float* sums = context.output().data<float>() + share.token * hidden;
      for (int64_t i = 0; i < hidden; ++i) sums[i] += share.weight * *result++;
    }
  }
}

void MixtureOfExperts::read_quantization(AttributeReader& attributes) {
  if (const auto type = attributes.get<std::string>("quant_type", "int"); type != "int")
    fail(ErrorCode::kNotImplemented, "the 'quant_type' is '{}', but only 'int' is supported", type);
  const auto usual_bits = attributes.get<int64_t>("expert_weight_bits", 4);
  const auto read_bits = [&](std::string_view name) {
    const auto bits = attributes.get<int64_t>(name, usual_bits);
    require(bits == 2 || bits == 4 || bits == 8, "the weights have {} bits, but must have 2, 4 or 8", bits);
    return static_cast<int>(bits);
  };
  first_ = {.name = "fc1",
            .weights = 2,
            .bias = 4,
            .scales = 3,
            .zero_points = 11,
            .bits = read_bits("fc1_expert_weight_bits")};
  second_ = {.name = "fc2",
             .weights = 5,
             .bias = 7,
             .scales = 6,
             .zero_points = 12,
             .bits = read_bits("fc2_expert_weight_bits")};
  for (ExpertLayer* layer : {&first_, &second_}) layer->levels = CodeLevels::whole_numbers(layer->bits);
  given_weights_ = 14;
  // Without those, ONNX Runtime's QMoE normalises whatever the attribute says.
  normalizes_ |= !attributes.node().input(given_weights_);
  accuracy_level_ = attributes.get<int64_t>("accuracy_level", 0);
  stated_block_size_ = attributes.get<int64_t>("block_size", 0);
  // Only GPUs pack weights.
  for (const char* name : {"weights_prepacked", "fc3_expert_weight_bits"}) attributes.ignore(name);
}

Dim MixtureOfExperts::inner_size(const Dims& second_weights, const Dim& hidden) const {
  return floor_div(second_weights[1] * second_weights[2] * second_.weights_in_element(), hidden);
}

auto MixtureOfExperts::route(const KernelContext& context) const -> std::vector<std::vector<Share>> {
  const Tensor& all_scores = context.input(kScores);
  const Tensor* given = context.optional_input(given_weights_);
  const int64_t experts = all_scores.dim(1);
  std::vector<std::vector<Share>> shares(experts);
  Ints order = iota(experts);
  const std::span<const int64_t> best = std::span(order).first(chosen_);
  for (int64_t token = 0; token < all_scores.dim(0); ++token) {
    const float* scores = all_scores.data<float>() + token * experts;
    // NaN comes first, so that it shows in the result. Of equal scores the last wins, as in ONNX Runtime.
    std::ranges::partial_sort(order, order.begin() + chosen_, std::greater{}, [&](int64_t expert) {
      return std::pair(std::isnan(scores[expert]) ? INFINITY : scores[expert], expert);
    });
    const auto weight_of = [&](int64_t expert) {
      return given ? given->data<float>()[token * experts + expert]
                   : std::exp(scores[expert] - scores[best[0]]);
    };
    // The rest of `order` depends on earlier tokens, and a sum must not.
    float total = 0;
    for (int64_t i = 0; i < (normalizes_ ? chosen_ : experts); ++i)
      total += weight_of(normalizes_ ? best[i] : i);
    if (given && (!normalizes_ || total == 0)) total = 1;
    for (const int64_t expert : best) {
      const float weight = weight_of(expert) / total;
      // ONNX Runtime also leaves out an expert whose weight is negative.
      if (weight > 0 || std::isnan(weight)) shares[expert].push_back({token, weight});
    }
  }
  return shares;
}

}  // namespace sardonyx
