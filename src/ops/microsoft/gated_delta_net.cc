#include "ops/core/composite.h"
#include "ops/core/formula.h"
#include "ops/core/registry.h"
#include "ops/microsoft/attributes.h"

namespace sardonyx {
namespace {

using namespace formula;

/// LinearAttention with its gates, whose heads have an axis of their own and whose state is transposed.
class GatedDeltaNet final : public CompositeOp {
 public:
  explicit GatedDeltaNet(AttributeReader& attributes)
      : attributes_(pass_on(attributes, {"scale", "update_rule"})),
        gate_(attributes.choice<Gate>("gate_activation", {{"none", Gate::kNone},
                                                          {"softplus", Gate::kSoftplus},
                                                          {"qwen", Gate::kSoftplus},
                                                          {"sigmoid", Gate::kSigmoid},
                                                          {"kda", Gate::kSigmoid}})),
        least_decay_(attributes.get<float>("gate_lower_bound", -5)),
        squashes_beta_(attributes.choice<bool>("beta_activation", {{"none", false}, {"sigmoid", true}})),
        normalizes_(attributes.get<bool>("qk_l2_norm", false)) {
    attributes.ignore("chunk_size");
    require_default(attributes, "state_update_capacity", 0);
  }

  Wires expand(Builder& builder, const Arguments& inputs) const override {
    refuse_if(inputs.optional(kSequenceStarts) != nullptr, "the input 'cu_seqlens'");
    const Wires operands = read_operands(builder, inputs);
    const Dims values = shape_of(operands[kValue]);
    const int64_t heads = values.end()[-2].value();
    Wire* batch = length(builder, values.size() == 4 ? operands[kValue] : inputs[kState], 0);
    // The tokens are in the order of their samples, whether or not those have an axis.
    Wire* tokens = values.size() == 4 ? length(builder, operands[kValue], 1)
                                      : builder.add("Div", {length(builder, operands[kValue], 0), batch});
    const auto in_samples = [&](Wire* wire) -> Wire* {
      if (!wire) return nullptr;
      const Dims& shape = shape_of(wire);
      require(shape.size() >= values.size() - 1, "a gate has the shape {}, and so no axis of heads", shape);
      Wire* width = builder.ints({product(std::span(shape).subspan(values.size() - 2)).value()});
      return builder.add("Reshape", {wire, concat(builder, {batch, tokens, width}, 0)}, {{"allowzero", 1}});
    };
    const auto swap_last_axes = [&](Wire* state) {
      return state ? builder.transpose(state, {0, 1, 3, 2}) : nullptr;
    };
    Wire* beta = inputs.optional(kBeta) ? widen(builder, inputs[kBeta]) : nullptr;
    if (beta && squashes_beta_) beta = builder.add("Sigmoid", {beta});

    Attributes attributes = attributes_;
    set_attribute(attributes, "q_num_heads", heads);
    set_attribute(attributes, "kv_num_heads", heads);
    const Wires results =
        builder.add_many("LinearAttention",
                         {in_samples(for_each_head(builder, operands[kQuery], heads)),
                          in_samples(for_each_head(builder, operands[kKey], heads)),
                          in_samples(operands[kValue]), swap_last_axes(inputs.optional(kState)),
                          in_samples(decay(builder, inputs, heads)), in_samples(beta)},
                         attributes, 2);
    Wire* output =
        builder.add("Reshape", {results[0], builder.add("Shape", {operands[kValue]})}, {{"allowzero", 1}});
    return {builder.cast(output, inputs.dtype(kQuery)), swap_last_axes(results[1])};
  }

 private:
  enum Input : uint8_t { kQuery, kKey, kValue, kSequenceStarts, kDecay, kBeta, kState, kLogRate, kDecayBias };
  enum class Gate : uint8_t { kNone, kSoftplus, kSigmoid };

  /// The query, the key and the value, as [..., heads, features].
  static Wires read_operands(Builder& builder, const Arguments& inputs) {
    Wires operands = inputs.optional(kKey) ? Wires{inputs[kQuery], inputs[kKey], inputs[kValue]}
                                           : unpack(builder, inputs[kQuery], inputs.shape(kState));
    for (Wire*& operand : operands) {
      const size_t rank = shape_of(operand).size();
      require((rank == 3 || rank == 4) && rank == shape_of(operands[0]).size(),
              "the query, the key and the value must all have rank 3, or all rank 4");
      operand = widen(builder, operand);
    }
    return operands;
  }

  static Wires unpack(Builder& builder, Wire* packed, const Dims& state) {
    const Dims shape = shape_of(packed);
    require(state.size() == 4 && !shape.empty(), "a packed query needs a state of rank 4");
    const int64_t value_width = (state[1] * state[2]).value();
    const int64_t width = (shape.back().value() - value_width) / 2;
    require(width > 0 && value_width > 0 && state[3] != 0, "a query of shape {} does not fit a state of {}",
            shape, state);
    Wires parts =
        builder.add_many("Split", {packed, builder.ints({width, width, value_width})}, {{"axis", -1}}, 3);
    for (const Input i : {kQuery, kKey, kValue}) {
      const int64_t features = state[i == kValue ? 2 : 3].value();
      Ints target(shape.size() - 1, 0);
      target.insert(target.end(), {(i == kValue ? value_width : width) / features, features});
      parts[i] = builder.reshape(parts[i], target);
    }
    return parts;
  }

  /// A query or a key, with each of its heads repeated for the heads of the value that share it.
  Wire* for_each_head(Builder& builder, Wire* operand, int64_t heads) const {
    if (normalizes_) {
      Wire* squares = builder.add("ReduceSumSquare", {operand, builder.ints({-1})});
      Wire* epsilon = builder.scalar(squares->fact.dtype, 1e-12);
      operand = builder.add("Div", {operand, builder.add("Sqrt", {plus(builder, squares, epsilon)})});
    }
    const int64_t own = shape_of(operand).end()[-2].value();
    require(own > 0 && heads % own == 0, "{} heads cannot be shared among {}", own, heads);
    if (own == heads) return operand;
    return builder.add("Expand", {unsqueeze(builder, operand, {-2}), builder.ints({heads / own, 1})});
  }

  /// In logarithms, for each head or for each of its keys' features.
  Wire* decay(Builder& builder, const Arguments& inputs, int64_t heads) const {
    if (!inputs.optional(kDecay)) return nullptr;
    Wire* raw = widen(builder, inputs[kDecay]);
    if (gate_ == Gate::kNone) return raw;
    const size_t token_axes = inputs.shape(kQuery).size() - (inputs.optional(kKey) ? 2 : 1);
    if (shape_of(raw).size() == token_axes + 1) raw = unsqueeze(builder, raw, {-1});
    Wire* rate = builder.add("Exp", {builder.reshape(inputs[kLogRate], {heads, 1})});
    Wire* shifted = plus(builder, raw, builder.reshape(inputs[kDecayBias], {heads, -1}));
    if (gate_ == Gate::kSoftplus)
      return builder.add("Mul", {builder.add("Softplus", {shifted}), builder.add("Neg", {rate})});
    return times(builder, builder.add("Sigmoid", {builder.add("Mul", {shifted, rate})}), least_decay_);
  }

  Attributes attributes_;
  Gate gate_;
  float least_decay_;
  bool squashes_beta_;
  bool normalizes_;
};

const OpRegistration kRegistration{
    {"GatedDeltaNet", make_op<GatedDeltaNet>, {PrecisionRole::kPrecise}, kMicrosoftDomain}};

}  // namespace
}  // namespace sardonyx
