#include <limits>

#include "ops/attention/attention_builder.h"
#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

using namespace formula;
using Stage = AttentionCall::Stage;

constexpr double kMasked = -std::numeric_limits<double>::infinity();

std::optional<int64_t> read_window(AttributeReader& attributes, std::string_view name) {
  const auto size = attributes.opset() >= 25 ? attributes.get<int64_t>(name, -1) : -1;
  require(size >= -1, "the attribute '{}' is {}, but must be -1 or more", name, size);
  return size < 0 ? std::nullopt : std::optional(size);
}

std::optional<DType> read_precision(AttributeReader& attributes) {
  const std::optional<DType> dtype = attributes.find<DType>("softmax_precision");
  if (dtype)
    require(is_float(*dtype), "the attribute 'softmax_precision' is {}, which is not a float type", *dtype);
  return dtype;
}

class Attention final : public CompositeOp {
 public:
  explicit Attention(AttributeReader& attributes)
      : query_heads_(attributes.get<int64_t>("q_num_heads", 0)),
        key_heads_(attributes.get<int64_t>("kv_num_heads", 0)),
        exposed_stage_(attributes.get<int64_t>("qk_matmul_output_mode", 0)),
        exposes_scores_(attributes.node().output(3) != nullptr),
        is_double_(read_precision(attributes) == DType::kFloat64) {
    require(exposed_stage_ >= 0 && exposed_stage_ <= 3,
            "the attribute 'qk_matmul_output_mode' is {}, but must be 0 to 3", exposed_stage_);
    settings_.scale = attributes.find<float>("scale");
    settings_.softcap = std::max(attributes.get<float>("softcap", 0), 0.0F);
    settings_.fill = kMasked;
    settings_.keys_before = read_window(attributes, "left_window_size");
    settings_.keys_after = read_window(attributes, "right_window_size");
    if (attributes.get<bool>("is_causal", false)) settings_.keys_after = 0;
    settings_.undefined = FusedAttention::Undefined::kZerosIfMasked;
  }

  void infer(ShapeContext& context) const override {
    context.set_dtype(2, context.dtype(kValue));
    CompositeOp::infer(context);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    const size_t rank = inputs.shape(kQuery).size();
    require(rank == 3 || rank == 4, "the query must have rank 3 or 4, but its shape is {}",
            inputs.shape(kQuery));
    require(rank == 4 || (query_heads_ > 0 && key_heads_ > 0),
            "inputs of rank 3 need the attributes 'q_num_heads' and 'kv_num_heads'");
    const auto heads_of = [&](Input input, int64_t heads) {
      if (rank == 3) return split_heads(builder, inputs[input], heads);
      const Dims& shape = inputs.shape(input);
      require(shape.size() == 4, "the query has rank 4, but another input has the shape {}", shape);
      require(heads == 0 || may_equal(shape[1], heads), "an attribute says {} heads, but the shape is {}",
              heads, shape);
      return inputs[input];
    };
    AttentionCall call{.query = heads_of(kQuery, query_heads_),
                       .key = heads_of(kKey, key_heads_),
                       .value = heads_of(kValue, key_heads_),
                       .is_double = is_double_,
                       .settings = settings_};
    add_cache(builder, inputs, call);
    if (Wire* mask = inputs.optional(kMask)) add_mask(builder, mask, call);

    Wire* output = call.attend(builder);
    Wire* scores = exposes_scores_ ? call.scores(builder, static_cast<Stage>(exposed_stage_)) : nullptr;
    return {rank == 3 ? merge_heads(builder, output) : output, call.key, call.value,
            scores ? builder.cast(scores, inputs.dtype(kQuery)) : nullptr};
  }

 private:
  enum Input : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kKeyCounts };

  static void add_cache(Builder& builder, const Arguments& inputs, AttentionCall& call) {
    Wire* past_key = inputs.optional(kPastKey);
    require(!past_key == !inputs.optional(kPastValue), "past_key and past_value must be given together");
    require(!past_key || !inputs.optional(kKeyCounts), "nonpad_kv_seqlen cannot be used with past_key");
    if (past_key) {
      call.key = concat(builder, {past_key, call.key}, 2);
      call.value = concat(builder, {inputs[kPastValue], call.value}, 2);
      call.query_starts = length(builder, past_key, 2);
    } else if (Wire* counts = inputs.optional(kKeyCounts)) {
      call.key_counts = counts;
      call.query_starts = builder.add("Sub", {counts, length(builder, call.query, 2)});
    }
  }

  /// A mask that stops short of the last key hides the rest.
  static void add_mask(Builder& builder, Wire* mask, AttentionCall& call) {
    const bool is_bool = mask->fact.dtype == DType::kBool;
    if (!is_bool && !is_float(mask->fact.dtype))
      mask = builder.cast(mask, working_type(call.query->fact.dtype));
    if (!shape_of(mask).empty()) {
      mask = pad_to(builder, mask, -1, length(builder, call.key, 2),
                    builder.scalar(mask->fact.dtype, is_bool ? 0 : kMasked));
    }
    (is_bool ? call.keep : call.bias) = mask;
  }

  int64_t query_heads_;
  int64_t key_heads_;
  int64_t exposed_stage_;
  bool exposes_scores_;
  bool is_double_;
  FusedAttention::Settings settings_;
};

class FlexAttention final : public CompositeOp {
 public:
  explicit FlexAttention(AttributeReader& attributes)
      : score_modifier_(read_modifier(attributes, "score_mod")),
        weight_modifier_(read_modifier(attributes, "prob_mod")),
        precision_(read_precision(attributes)),
        scale_(attributes.find<float>("scale")) {}

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    AttentionCall call{
        .query = inputs[0], .key = inputs[1], .value = inputs[2], .is_double = precision_ == DType::kFloat64};
    call.settings.scale = scale_;
    // Added even when it goes unused, for its checks of the shapes.
    Wire* plain = call.attend(builder);
    if (!score_modifier_ && !weight_modifier_) return {plain};

    const auto modified = [&](const std::shared_ptr<const Graph>& modifier, Wire* matrix) {
      if (!modifier) return matrix;
      Wires arguments = {matrix};
      for (size_t capture = 3; capture < inputs.size(); ++capture) arguments.push_back(inputs[capture]);
      require(modifier->outputs().size() == 1, "the subgraph '{}' must have one output", modifier->name);
      return inline_graph(builder, *modifier, arguments).front();
    };
    Wire* scores = builder.cast(call.scores(builder, Stage::kScaled),
                                precision_.value_or(working_type(inputs.dtype(0))));
    return {call.mix(
        builder, modified(weight_modifier_, builder.add("Softmax", {modified(score_modifier_, scores)})))};
  }

 private:
  /// A copy, since an operator is immutable and the node's own graph is not.
  static std::shared_ptr<const Graph> read_modifier(AttributeReader& attributes, std::string_view name) {
    if (!find_attribute(attributes.node().attributes, name)) return nullptr;
    return std::make_shared<const Graph>(attributes.node().subgraphs()[attributes.subgraph(name)]->clone());
  }

  std::shared_ptr<const Graph> score_modifier_;
  std::shared_ptr<const Graph> weight_modifier_;
  std::optional<DType> precision_;
  std::optional<double> scale_;
};

const OpRegistration kRegistration{
    {"Attention", make_op<Attention>, {PrecisionRole::kLayer}},
    {"FlexAttention", make_op<FlexAttention>, {PrecisionRole::kKept}, "ai.onnx.preview"},
};

}  // namespace
}  // namespace sardonyx
