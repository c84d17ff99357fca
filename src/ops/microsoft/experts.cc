#include <algorithm>
#include <cmath>

#include "base/blocked_loop.h"
#include "base/copy.h"
#include "ops/core/registry.h"
#include "ops/microsoft/attributes.h"
#include "ops/microsoft/expert_layer.h"

// MoE and QMoE: each token goes through the few two-layer networks that its scores choose.
namespace sardonyx {
namespace {

/// What lies between an expert's two layers.
class Activation {
 public:
  explicit Activation(AttributeReader& attributes)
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

  int64_t inputs_for_each_output() const { return kind_ == Kind::kSwiglu ? 2 : 1; }

  Tensor apply(const Tensor& rows, ThreadPool& pool) const {
    const int64_t step = inputs_for_each_output();
    Tensor result(DType::kFloat32, {rows.dim(0), rows.dim(1) / step});
    const float* in = rows.data<float>();
    float* out = result.data<float>();
    pool.for_ranges(result.size(), 20, [&](int64_t begin, int64_t end) {
      if (kind_ == Kind::kRelu)
        return generate_blocked(out + begin, end - begin,
                                [=](int64_t i) { return in[begin + i] < 0 ? 0 : in[begin + i]; });
      for (int64_t i = begin; i < end; ++i) out[i] = value(in + i * step);
    });
    return result;
  }

 private:
  enum class Kind : uint8_t { kRelu, kGelu, kSilu, kIdentity, kSwiglu };

  static float swish(float x, float alpha) { return x / (1 + std::exp(-alpha * x)); }

  /// For every kind but Relu.
  float value(const float* in) const {
    const float x = in[0];
    switch (kind_) {
      case Kind::kGelu: return swish(x, 2 * 0.7978845608F * (1 + 0.044715F * x * x));
      case Kind::kSilu: return swish(x, 1);
      case Kind::kSwiglu:
        return swish(std::min(x, limit_), alpha_) * (std::min(std::max(in[1], -limit_), limit_) + beta_);
      case Kind::kRelu:
      case Kind::kIdentity: break;
    }
    return x;
  }

  Kind kind_;
  float alpha_;
  float beta_;
  float limit_;
};

/// A token that an expert serves, and the expert's share in the token's result.
struct Share {
  int64_t token;
  float weight;
};

enum class Storage : uint8_t { kFloats, kCodes };

class MixtureOfExperts final : public RowProductOp {
 public:
  MixtureOfExperts(AttributeReader& attributes, Storage storage)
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

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    if (output_size == 0) return 0;
    const int64_t inner = inner_size(*inputs[second_.weights]->shape, inputs[kTokens]->shape->back()).value();
    return output_size * chosen_ * inner * (activation_.inputs_for_each_output() + 1);
  }

  void infer(ShapeContext& context) const override {
    context.require_outputs_at_most(1);
    const Dims& shape = context.shape(kTokens);
    context.set_shape(0, shape);
    require(shape.size() == 2 || shape.size() == 3, "the input must have rank 2 or 3, but its shape is {}",
            shape);
    const Dim& hidden = shape.back();
    require(hidden != 0, "the tokens have no features");
    const Dim experts = context.shape_of_rank(second_.weights, 3)[0];
    require(!experts.is_known() || chosen_ <= experts.value(), "{} experts cannot be chosen among {}",
            chosen_, experts);
    const Dims scores = {product(std::span(shape).first(shape.size() - 1)), experts};
    for (const size_t input : {kScores, given_weights_}) {
      if (input != kScores && !context.has_input(input)) continue;
      require(may_equal(context.shape(input), scores), "the router's values must have the shape {}, not {}",
              scores, context.shape(input));
    }
    const Dim inner = inner_size(context.shape(second_.weights), hidden);
    first_.check_shapes(context, experts, inner * activation_.inputs_for_each_output(), hidden);
    second_.check_shapes(context, experts, hidden, inner);
  }

  void compute_with(const RowArithmetic& arithmetic, KernelContext& context) const override {
    const Tensor& tokens = context.input(kTokens);
    const int64_t hidden = tokens.dim(-1);
    const int64_t inner = inner_size(to_dims(context.input(second_.weights).shape()), hidden).value();
    const std::vector<std::vector<Share>> shares_of_expert = route(context);
    fill_zero(context.output());
    for (int64_t expert = 0; expert < std::ssize(shares_of_expert); ++expert) {
      const std::vector<Share>& shares = shares_of_expert[expert];
      if (shares.empty()) continue;
      Tensor rows(DType::kFloat32, {std::ssize(shares), hidden});
      for (int64_t i = 0; i < std::ssize(shares); ++i)
        copy_elements(tokens, shares[i].token * hidden, rows, i * hidden, hidden);
      rows = first_.apply(context, expert, rows, inner * activation_.inputs_for_each_output(), arithmetic);
      rows = second_.apply(context, expert, activation_.apply(rows, context.pool()), hidden, arithmetic);
      const float* result = rows.data<float>();
      for (const Share& share : shares) {
        float* sums = context.output().data<float>() + share.token * hidden;
        for (int64_t i = 0; i < hidden; ++i) sums[i] += share.weight * *result++;
      }
    }
  }

 private:
  static constexpr size_t kTokens = 0;
  static constexpr size_t kScores = 1;

  void read_quantization(AttributeReader& attributes) {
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
    // The scales' shape gives the blocks, the products are never rounded, and only GPUs pack weights.
    for (const char* name : {"block_size", "accuracy_level", "weights_prepacked", "fc3_expert_weight_bits"})
      attributes.ignore(name);
  }

  Dim inner_size(const Dims& second_weights, const Dim& hidden) const {
    return floor_div(second_weights[1] * second_weights[2] * second_.weights_in_element(), hidden);
  }

  std::vector<std::vector<Share>> route(const KernelContext& context) const {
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

  Activation activation_;
  int64_t chosen_;
  /// Whether the weights of the chosen experts add up to 1.
  bool normalizes_;
  ExpertLayer first_{.name = "fc1", .weights = 2, .bias = 3};
  ExpertLayer second_{.name = "fc2", .weights = 4, .bias = 5};
  /// The input that may give the weights, in place of the softmax of the scores.
  size_t given_weights_ = ExpertLayer::kNone;
};

const OpRegistration kRegistration{
    {"MoE", make_op<MixtureOfExperts, Storage::kFloats>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
    {"QMoE", make_op<MixtureOfExperts, Storage::kCodes>, {PrecisionRole::kPrecise}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx
