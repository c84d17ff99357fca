#include "ops/recurrent/integer_lstm.h"

#include <algorithm>
#include <array>

#include "base/convert.h"

namespace sardonyx {
namespace {

struct CodedInput {
  size_t codes;
  size_t scales;
  size_t zeros;
};

constexpr std::array kCodedInputs{CodedInput{.codes = Recurrent::kWeights,
                                             .scales = IntegerLstm::kWeightScales,
                                             .zeros = IntegerLstm::kWeightZeros},
                                  CodedInput{.codes = Recurrent::kRecurrence,
                                             .scales = IntegerLstm::kRecurrenceScales,
                                             .zeros = IntegerLstm::kRecurrenceZeros}};
constexpr size_t kLstmInputs = IntegerLstm::kWeightScales;

/// The weights as an LSTM has them: [directions, gates, depth].
Tensor dequantized(const KernelContext& context, const CodedInput& input) {
  const Tensor codes = converted(context.input(input.codes), DType::kFloat32);
  const int64_t directions = codes.dim(0);
  const int64_t depth = codes.dim(1);
  const int64_t gates = codes.dim(2);
  const Tensor zeros = converted(context.input(input.zeros), DType::kFloat32);
  Tensor weights(DType::kFloat32, {directions, gates, depth});
  float* out = weights.data<float>();
  for (int64_t direction = 0; direction < directions; ++direction) {
    for (int64_t gate = 0; gate < gates; ++gate) {
      const auto parameter = [&](const Tensor& all) {
        return all.data<float>()[all.size() == directions ? direction : direction * gates + gate];
      };
      const float zero = parameter(zeros);
      const float scale = parameter(context.input(input.scales));
      const float* column = codes.data<float>() + direction * depth * gates + gate;
      for (int64_t k = 0; k < depth; ++k) *out++ = (column[k * gates] - zero) * scale;
    }
  }
  return weights;
}

}  // namespace

bool IntegerLstm::takes(std::span<Wire* const> inputs) const {
  // A longer sum of products of bytes might not fit 32 bits.
  constexpr int64_t kMostDepth = 1 << 16;
  const auto is_float32 = [&](size_t i) { return !inputs[i] || inputs[i]->fact.dtype == DType::kFloat32; };
  const auto real_inputs = {Recurrent::kX, Recurrent::kBias, Recurrent::kInitialHidden,
                            Recurrent::kInitialCell, Recurrent::kPeepholes};
  const Wire* lengths = inputs[Recurrent::kLengths];
  if (!lstm.has_usual_activations() || !std::ranges::all_of(real_inputs, is_float32) ||
      (lengths && lengths->fact.dtype != DType::kInt32))
    return false;
  return std::ranges::all_of(kCodedInputs, [&](const CodedInput& input) {
    const auto constant = [&](size_t index) { return inputs[index] ? inputs[index]->constant() : nullptr; };
    const Tensor* codes = constant(input.codes);
    if (!codes || codes->rank() != 3 || codes->size() == 0) return false;
    if (codes->dim(0) != lstm.direction_count() || codes->dim(1) > kMostDepth) return false;
    const auto fits = [&](const Tensor* parameter, DType dtype) {
      return parameter && parameter->dtype() == dtype &&
             (parameter->shape() == Shape{codes->dim(0)} ||
              parameter->shape() == Shape{codes->dim(0), codes->dim(2)});
    };
    return fits(constant(input.scales), DType::kFloat32) && fits(constant(input.zeros), codes->dtype());
  });
}

void IntegerLstm::infer(ShapeContext& context) const {
  context.require_outputs_at_most(3);
  std::array<const Fact*, kLstmInputs> facts{};
  for (size_t i = 0; i < facts.size(); ++i) facts[i] = context.has_input(i) ? &context.input(i) : nullptr;
  std::array<Fact, kCodedInputs.size()> weights;
  for (size_t i = 0; i < weights.size(); ++i) {
    const Dims shape = context.shape_of_rank(kCodedInputs[i].codes, 3);
    weights[i] = Fact::tensor(DType::kFloat32, Dims{shape[0], shape[2], shape[1]});
    facts[kCodedInputs[i].codes] = &weights[i];
  }
  const std::vector<Fact> outputs = infer_outputs(lstm, facts, context.output_count());
  for (size_t i = 0; i < outputs.size(); ++i) context.set_output(i, outputs[i]);
}

void IntegerLstm::compute(KernelContext& context) const {
  std::array<const Value*, kLstmInputs> inputs{};
  for (size_t i = 0; i < inputs.size(); ++i)
    inputs[i] = context.has_input(i) ? &context.input_value(i) : nullptr;
  std::array<Value, kCodedInputs.size()> weights;
  for (size_t i = 0; i < weights.size(); ++i) {
    weights[i] = dequantized(context, kCodedInputs[i]);
    inputs[kCodedInputs[i].codes] = &weights[i];
  }
  const std::vector<Value> outputs = evaluate(lstm, inputs, context.output_count(), context.pool());
  for (size_t i = 0; i < outputs.size(); ++i) context.set_output(i, outputs[i]);
}

}  // namespace sardonyx
