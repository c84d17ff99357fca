#include "quantizer/tuning/probe.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>

#include "ops/core/registry.h"
#include "quantizer/tuning/channel_groups.h"
#include "quantizer/tuning/output_error.h"
#include "quantizer/writer.h"

namespace sardonyx::quantizer::tuning {
namespace {

constexpr size_t kMostSamples = 8;
/// For all runs together, if none could reuse anything.
constexpr double kMostMultiplyAdds = 1e12;
constexpr size_t kMostKeptBytes = size_t{1} << 30;

/// Takes a layer's place, and asks a function for the result.
class Switch final : public Op {
 public:
  Switch(std::shared_ptr<const Op> layer, size_t input, std::function<Value(const Value&)> answer)
      : layer_(std::move(layer)), input_(input), answer_(std::move(answer)) {}

  void infer(ShapeContext& context) const override { layer_->infer(context); }
  void compute(KernelContext& context) const override {
    context.set_output(0, answer_(context.input_value(input_)));
  }
  bool is_deterministic() const override { return false; }

 private:
  std::shared_ptr<const Op> layer_;
  size_t input_;
  std::function<Value(const Value&)> answer_;
};

const InternalOpRegistration kSwitch{"Switch", {.role = PrecisionRole::kPrecise}};

size_t input_position(const Layer& layer) { return is_table(layer) ? 1 : 0; }

Model model_of_layer(const Layer& layer, const Model& whole) {
  Model model{.ir_version = whole.ir_version, .opsets = whole.opsets};
  Graph& graph = model.graph;
  const Fact& fact = layer.node->input(input_position(layer))->fact;
  Wire* input = graph.add_wire(layer.input);
  input->declared = Fact::tensor(fact.dtype, fact.shape);
  if (fact.shape) {
    for (Dim& length : *input->declared->shape) length = length.is_known() ? length : Dim::unknown();
  }
  graph.add_input(input);
  Wires inputs{input, graph.add_constant(layer.weights)};
  if (is_table(layer)) std::swap(inputs[0], inputs[1]);
  if (layer.bias) inputs.push_back(graph.add_constant(*layer.bias));
  Wire* output = graph.add_wire(layer.name);
  graph.add_node(*layer.node, inputs, {output});
  graph.add_output({.name = layer.name, .wire = output, .declared = Fact::tensor(DType::kFloat32)});
  return as_float_model(std::move(model));
}

Recipe recipe_of_layer(const Layer& layer, const Calibration& calibration) {
  Recipe recipe;
  const LayerRecipe& own = recipe.layers[layer.name] = calibration.layers.at(layer.name);
  if (!is_conv(layer) || own.form != Form::kQdq) return recipe;
  recipe.values[layer.input] = {calibration.values.at(layer.input)};
  recipe.values[layer.name] = {calibration.values.at(activated_output(*layer.node)->name)};
  return recipe;
}

class Probe {
 public:
  Probe(const Model& model, const std::vector<Unit>& units, Workshop& workshop)
      : model_(model), workshop_(workshop), outputs_(judged_outputs(model, workshop.options)) {
    std::map<std::string, const Layer*> layers;
    for (const Unit& unit : units) {
      for (const Layer& layer : unit.layers) {
        layers[layer.name] = &layer;
        exact_.emplace(&layer, workshop.load(model_of_layer(layer, model)));
      }
    }
    Model switched = clone_model(model);
    for (const Scope& scope : scopes_of(switched.graph)) {
      for (Node& node : scope.graph.nodes()) {
        const auto found = layers.find(key_of(node));
        if (found == layers.end()) continue;
        const Layer* layer = found->second;
        node.op = share(new Switch(node.op, input_position(*layer),
                                   [this, layer](const Value& input) { return answer(*layer, input); }));
        node.op_type = "Switch";
        node.domain = kInternalDomain;
        node.attributes.clear();
      }
    }
    session_ = workshop.load(switched);
  }

  /// Runs a sample in floats. Returns the number of multiply-adds.
  double add_sample(const Sample& sample) {
    current_ = &records_.emplace_back(&sample);
    is_recording_ = true;
    multiply_adds_ = 0;
    current_->outputs = run_for_judging(*session_, sample, outputs_, workshop_.options);
    is_recording_ = false;
    return multiply_adds_;
  }

  double error_of(const Unit& unit, const Calibration& calibration) {
    rounded_.clear();
    for (const Layer& layer : unit.layers) {
      rounded_.emplace(&layer, workshop_.load(apply_recipe(model_of_layer(layer, model_),
                                                           recipe_of_layer(layer, calibration))));
    }
    OutputError error;
    for (Record& record : records_) {
      current_ = &record;
      reusable_ = record.results;
      error.add(record.outputs, run_for_judging(*session_, *record.sample, outputs_, workshop_.options));
    }
    return error.worst();
  }

 private:
  struct Record {
    explicit Record(const Sample* given) : sample(given) {}

    const Sample* sample;
    /// Of the first layers, in the order in which they ran.
    std::vector<std::pair<const Layer*, Value>> results;
    std::vector<Value> outputs;
  };

  Value answer(const Layer& layer, const Value& input) {
    const auto run = [&](const Session& session) { return session.run_by_index({&input, 1}).front(); };
    if (const auto found = rounded_.find(&layer); found != rounded_.end()) {
      reusable_ = {};
      return run(found->second);
    }
    if (!reusable_.empty() && reusable_.front().first == &layer) {
      const Value& kept = reusable_.front().second;
      reusable_ = reusable_.subspan(1);
      return kept;
    }
    reusable_ = {};
    Value result = run(exact_.at(&layer));
    if (!is_recording_) return result;
    const Tensor& tensor = result.tensor();
    multiply_adds_ += static_cast<double>(tensor.size() * (is_table(layer) ? 1 : WeightMatrix(layer).depth));
    kept_bytes_ += tensor.byte_size();
    if (kept_bytes_ <= kMostKeptBytes) current_->results.emplace_back(&layer, result);
    return result;
  }

  const Model& model_;
  Workshop& workshop_;
  std::vector<std::string> outputs_;
  std::map<const Layer*, Session> exact_;
  std::map<const Layer*, Session> rounded_;
  std::optional<Session> session_;
  std::vector<Record> records_;
  Record* current_ = nullptr;
  /// The results that the run under way has yet to come to.
  std::span<const std::pair<const Layer*, Value>> reusable_;
  bool is_recording_ = false;
  double multiply_adds_ = 0;
  size_t kept_bytes_ = 0;
};

}  // namespace

std::vector<double> measure_unit_errors(const Model& model, const std::vector<Unit>& units,
                                        const Calibration& calibration, Samples samples, Workshop& workshop) {
  constexpr std::string_view kStage = "Measuring each layer's error";
  workshop.tell(kStage, 0, units.size());
  Probe probe(model, units, workshop);
  // Neighbouring samples are often alike, so each next one lies midway between earlier ones.
  constexpr std::array<size_t, kMostSamples> kOrder{4, 0, 2, 6, 1, 5, 3, 7};
  const size_t count = std::min(samples.size(), kMostSamples);
  double work = 0;
  for (const size_t position : kOrder) {
    if (position >= count) continue;
    const double added =
        probe.add_sample(samples[position * samples.size() / count]) * static_cast<double>(units.size());
    work += added;
    if (work + added > kMostMultiplyAdds) break;
  }
  std::vector<double> errors;
  for (const Unit& unit : units) {
    workshop.tell(kStage, errors.size(), units.size());
    errors.push_back(probe.error_of(unit, calibration));
  }
  return errors;
}

}  // namespace sardonyx::quantizer::tuning
