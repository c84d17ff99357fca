#include "quantizer/tuning/assembly.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/copy.h"
#include "ops/core/builder.h"
#include "ops/shape/transpose.h"
#include "quantizer/tuning/channel_groups.h"
#include "quantizer/writer.h"

namespace sardonyx::quantizer::tuning {
namespace {

const Ints kSwappedAxes{1, 0};

/// Chooses the values of one graph that become codes.
class ValueRounder {
 public:
  ValueRounder(const Graph& graph, const Calibration& calibration, Recipe& recipe)
      : graph_(graph), calibration_(calibration), recipe_(recipe) {}

  /// The readers of a value that comes from floats need not all suffer its rounding. One that comes from
  /// codes is rounded for all, so that it is never stored as floats.
  void round_inputs() {
    std::unordered_set<const Wire*> from_codes;
    for (const Node& node : graph_.nodes()) {
      const auto passes_codes = [&](const Wire* input) {
        return from_codes.contains(input) &&
               std::ranges::none_of(input->uses(), [&](const Use& use) { return takes_codes(*use.node); });
      };
      if (takes_codes(node)) {
        const Wire* input = node.input(0);
        ValueRecipe& value = round(input);
        if (!from_codes.contains(input) || input->is_graph_output()) value.readers.insert(key_of(node));
      }
      if (takes_codes(node) || (!node.is("Conv") && std::ranges::any_of(node.inputs(), passes_codes)))
        from_codes.insert(node.outputs().begin(), node.outputs().end());
      from_codes.erase(nullptr);
    }
  }

  /// A result that leads to no further quantised convolution stays in floats.
  void round_outputs() {
    NodeSet leading_on;
    for (const Node& node : std::views::reverse(graph_.nodes())) {
      const bool leads_on = leading_on.contains(&node) && !node.is("Shape");
      if (leads_on && takes_codes(node) && !activated_output(node)->is_graph_output())
        round(activated_output(node));
      if (!leads_on && !takes_codes(node)) continue;
      for (const Wire* input : node.inputs()) {
        if (input) leading_on.insert(input->producer());
      }
    }
  }

  /// With one coding on both sides, a MaxPool works on the codes.
  void match_around_pools() {
    for (const Node& node : std::views::reverse(graph_.nodes())) {
      if (!node.is("MaxPool") || !node.input(0)->has_one_use()) continue;
      const auto before = recipe_.values.find(node.input(0)->name);
      const auto after = recipe_.values.find(key_of(node));
      if (before != recipe_.values.end() && after != recipe_.values.end())
        before->second.coding = after->second.coding;
    }
  }

 private:
  bool takes_codes(const Node& node) const {
    const auto found = node.is("Conv") ? recipe_.layers.find(key_of(node)) : recipe_.layers.end();
    return found != recipe_.layers.end() && found->second.form == Form::kQdq;
  }

  ValueRecipe& round(const Wire* wire) {
    return recipe_.values.try_emplace(wire->name, ValueRecipe{calibration_.values.at(wire->name)})
        .first->second;
  }

  const Graph& graph_;
  const Calibration& calibration_;
  Recipe& recipe_;
};

void restore_transposals(Model& model, const Transposals& transposals) {
  std::map<std::string, Wire*> constants;
  for (Wire& wire : model.graph.wires()) {
    if (wire.constant() && !wire.producer()) constants[wire.name] = &wire;
  }
  for (const auto& [copy, source] : transposals) {
    if (!constants.contains(copy) || !constants.contains(source)) continue;
    Builder builder(model.graph, nullptr, model.opsets.at(""));
    model.graph.replace_uses(constants[copy], builder.transpose(constants[source], kSwappedAxes));
  }
  model.graph.sort();
  model.graph.remove_unused();
  refresh(model);
}

}  // namespace

Transposals store_transposed_weights(Model& model) {
  const auto reads_weights = [](const Use& use) {
    return use.node->is(use.input == 0 ? "Gather" : "MatMul");
  };
  Transposals transposals;
  for (auto next = model.graph.nodes().begin(); next != model.graph.nodes().end();) {
    Node& node = *next++;
    const Tensor* weights = node.is("Transpose") ? node.input(0)->constant() : nullptr;
    if (!weights || weights->rank() != 2 || node.as<Transpose>()->perm(2) != kSwappedAxes) continue;
    Wire* copy = node.output();
    if (copy->is_graph_output() || !std::ranges::all_of(copy->uses(), reads_weights)) continue;
    transposals[copy->name] = node.input(0)->name;
    copy->fact.constant = transposed(*weights, kSwappedAxes);
    model.graph.erase(node);
  }
  return transposals;
}

Model assemble(const Model& model, std::map<std::string, LayerRecipe> layers, const Calibration& calibration,
               const Transposals& transposals) {
  Recipe recipe{.layers = std::move(layers)};
  for (const Scope& scope : scopes_of(model.graph)) {
    ValueRounder rounder(scope.graph, calibration, recipe);
    rounder.round_inputs();
    rounder.round_outputs();
    rounder.match_around_pools();
  }
  Model result = apply_recipe(model, recipe);
  if (!transposals.empty()) restore_transposals(result, transposals);
  return result;
}

}  // namespace sardonyx::quantizer::tuning
