// The attributes and the shape rule of RNN, GRU and LSTM.

#include "ops/recurrent/recurrent.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "ops/core/registry.h"

namespace sardonyx {
namespace {

using Cell = Recurrent::Cell;
using Function = GateActivation::Function;

struct KnownActivation {
  std::string_view name;
  /// How many of alpha and beta it has.
  int parameters;
  GateActivation defaults;
};

constexpr KnownActivation kKnownActivations[] = {
    {"sigmoid", 0, {Function::kSigmoid}},
    {"tanh", 0, {Function::kTanh}},
    {"relu", 0, {Function::kRelu}},
    {"affine", 2, {Function::kAffine, 1, 0}},
    {"leakyrelu", 1, {Function::kLeakyRelu, 0.01F}},
    {"thresholdedrelu", 1, {Function::kThresholdedRelu, 1}},
    {"scaledtanh", 2, {Function::kScaledTanh, 1, 1}},
    {"hardsigmoid", 2, {Function::kHardSigmoid, 0.2F, 0.5F}},
    {"elu", 1, {Function::kElu, 1}},
    {"softsign", 0, {Function::kSoftsign}},
    {"softplus", 0, {Function::kSoftplus}},
};

const KnownActivation& find_activation(const std::string& name) {
  for (const KnownActivation& known : kKnownActivations) {
    if (std::ranges::equal(name, known.name, {}, [](unsigned char letter) { return std::tolower(letter); }))
      return known;
  }
  fail("'{}' is not an activation that recurrent operators have", name);
}

std::vector<std::vector<GateActivation>> read_activations(AttributeReader& attributes, Cell cell,
                                                          size_t directions) {
  using Names = std::vector<std::string>;
  const Names defaults = cell == Cell::kRnn   ? Names{"Tanh"}
                         : cell == Cell::kGru ? Names{"Sigmoid", "Tanh"}
                                              : Names{"Sigmoid", "Tanh", "Tanh"};
  const Names names = attributes.get<Names>("activations", {});
  // The standard's own default for RNN names two, whatever the direction.
  require(names.empty() || names.size() == directions * defaults.size() ||
              (cell == Cell::kRnn && names.size() == 2),
          "the attribute 'activations' names {} functions, but must name {}", names.size(),
          directions * defaults.size());
  const auto alphas = attributes.get<std::vector<float>>("activation_alpha", {});
  const auto betas = attributes.get<std::vector<float>>("activation_beta", {});
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<std::vector<GateActivation>> result(directions);
  for (size_t i = 0; i < directions * defaults.size(); ++i) {
    const KnownActivation& known = find_activation(names.empty() ? defaults[i % defaults.size()] : names[i]);
    GateActivation& activation = result[i / defaults.size()].emplace_back(known.defaults);
    if (known.parameters >= 1 && alpha != alphas.end()) activation.alpha = *alpha++;
    if (known.parameters >= 2 && beta != betas.end()) activation.beta = *beta++;
  }
  return result;
}

const OpRegistration kRegistration{
    {"RNN", make_op<Recurrent, Cell::kRnn>, {PrecisionRole::kPrecise}},
    {"GRU", make_op<Recurrent, Cell::kGru>, {PrecisionRole::kPrecise}},
    {"LSTM", make_op<Recurrent, Cell::kLstm>, {PrecisionRole::kPrecise}},
};

}  // namespace

double GateActivation::operator()(double x) const {
  switch (function) {
    case Function::kSigmoid: return 1 / (1 + std::exp(-x));
    case Function::kTanh: return std::tanh(x);
    case Function::kRelu: return std::max(x, 0.0);
    case Function::kAffine: return alpha * x + beta;
    case Function::kLeakyRelu: return x < 0 ? alpha * x : x;
    case Function::kThresholdedRelu: return x < alpha ? 0 : x;
    case Function::kScaledTanh: return alpha * std::tanh(beta * x);
    case Function::kHardSigmoid: return std::clamp(alpha * x + beta, 0.0, 1.0);
    case Function::kElu: return x < 0 ? alpha * std::expm1(x) : x;
    case Function::kSoftsign: return x / (1 + std::abs(x));
    case Function::kSoftplus: break;
  }
  return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
}

Recurrent::Recurrent(AttributeReader& attributes, Cell cell)
    : cell(cell),
      direction(attributes.choice<Direction>("direction", {{"forward", Direction::kForward},
                                                           {"reverse", Direction::kReverse},
                                                           {"bidirectional", Direction::kBidirectional}})),
      activations(read_activations(attributes, cell, direction_count())),
      clip(attributes.find<float>("clip")),
      batch_first(attributes.get<bool>("layout", false)),
      input_forget(cell == Cell::kLstm && attributes.get<bool>("input_forget", false)),
      linear_before_reset(cell == Cell::kGru && attributes.get<bool>("linear_before_reset", false)),
      hidden_size_(attributes.find<int64_t>("hidden_size")) {
  require(!clip || *clip > 0, "the attribute 'clip' must be positive");
  // It only says whether the first output is wanted.
  attributes.ignore("output_sequence");
}

bool Recurrent::has_usual_activations() const {
  return std::ranges::all_of(activations, [&](const std::vector<GateActivation>& functions) {
    const auto is_tanh = [](const GateActivation& gate) { return gate.function == Function::kTanh; };
    if (cell == Cell::kRnn) return is_tanh(functions.front());
    return functions.front().function == Function::kSigmoid &&
           std::all_of(functions.begin() + 1, functions.end(), is_tanh);
  });
}

RecurrentLayout Recurrent::layout(const Shape& x, int64_t hidden_size) const {
  return {x[batch_first ? 1 : 0], x[batch_first ? 0 : 1], x[2], hidden_size, direction_count(), batch_first};
}

void Recurrent::infer(ShapeContext& context) const {
  const Dims x = context.shape_of_rank(kX, 3);
  const Dim& steps = x[batch_first ? 1 : 0];
  const Dim& batch = x[batch_first ? 0 : 1];
  const Dim hidden = hidden_size_ ? Dim(*hidden_size_) : context.shape_of_rank(kRecurrence, 3)[2];
  const Dim directions = direction_count();
  const Dims state = batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  const auto check = [&](size_t input, std::string_view name, const Dims& expected) {
    if (!context.has_input(input) || !context.input(input).shape) return;
    require(may_equal(context.shape(input), expected), "{} has the shape {}, but must have {}", name,
            context.shape(input), expected);
  };
  check(kWeights, "W", {directions, hidden * gate_count(), x[2]});
  check(kRecurrence, "R", {directions, hidden * gate_count(), hidden});
  check(kBias, "B", {directions, hidden * gate_count() * 2});
  check(kLengths, "sequence_lens", {batch});
  check(kInitialHidden, "initial_h", state);
  check(kInitialCell, "initial_c", state);
  check(kPeepholes, "P", {directions, hidden * 3});
  context.set_shape(
      0, batch_first ? Dims{batch, steps, directions, hidden} : Dims{steps, directions, batch, hidden});
  context.set_shape(1, state);
  context.set_shape(2, state);
}

void check_sequence_lengths(const Tensor* lengths, int64_t steps) {
  if (!lengths) return;
  for (const int32_t length : lengths->values<int32_t>()) {
    require(length >= 0 && length <= steps, "sequence_lens holds {}, but the input has {} steps", length,
            steps);
  }
}

}  // namespace sardonyx
