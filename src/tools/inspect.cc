#include "sardonyx/tools/inspect.h"

#include <algorithm>

#include "base/platform/core_count.h"
#include "cpu/cpu_provider.h"
#include "graph/printer.h"
#include "onnx/functions.h"
#include "onnx/read/model_reader.h"
#include "ops/core/registry.h"
#include "ops/core/versions.h"
#include "optimizer/checker.h"
#include "optimizer/lenient_inference.h"
#include "providers/providers.h"
#include "sardonyx/tools/processor.h"
#include "session/loaded_model.h"
#include "session/saving/census.h"
#include "session/value_types.h"

namespace sardonyx {

std::vector<NodePlace> node_places(const Session& session) {
  std::vector<NodePlace> places;
  for (const Placement& node : LoadedModel::of(session).placements()) {
    places.push_back({node.label, node.op_type, node.origins,
                      node.reason.empty() ? session.providers().front().name : kCpuProvider, node.reason});
  }
  return places;
}

ModelSummary summarize_model(const std::string& path) {
  const Model model = read_model_file(path);
  const ModelInterface interface(model);
  ModelSummary summary = take_census(model);
  summary.ir_version = model.ir_version;
  summary.metadata = metadata_of(model);
  summary.inputs = interface.inputs();
  summary.outputs = interface.outputs();
  for (const auto& [domain, version] : model.opsets)
    summary.opsets[domain.empty() ? "ai.onnx" : domain] = version;
  return summary;
}

namespace {

ModelCheck check_without_loading(const std::string& path) {
  Findings findings;
  Model model = read_model_file(path, &findings.faults);
  try {
    // Copying a graph relies on its structure.
    if (findings.faults.empty()) inline_functions(model);
  } catch (const Error& error) {
    findings.faults.emplace_back(error.what());
  }
  for (Wire* wire : model.graph.inputs()) wire->fact = fact_of(type_of(wire->declared));
  check_graph(model.graph, findings);
  return {std::move(findings.faults), std::move(findings.unchecked), check_versions(model)};
}

}  // namespace

ModelCheck check_model(const std::string& path) {
  ModelCheck check = check_without_loading(path);
  if (!check.faults.empty()) return check;
  try {
    // Without optimisation, no weight is packed.
    LoadedModel::load(read_model_file(path), {.threads = 1, .optimization = OptimizationLevel::kNone});
  } catch (const Error& error) {
    check.faults.push_back(format_text("The model cannot load here. {}", error.what()));
  }
  return check;
}

std::vector<std::string> stored_graph_text(const std::string& path) {
  Model model = read_model_file(path);
  ModelInterface(model).describe_inputs(model.graph);
  analyse_leniently(model.graph);
  std::vector<std::string> lines = print_graph(model.graph);
  for (Function& function : model.functions) {
    function.body.name = format_text("of the function {}.{}", function.domain, function.name);
    std::ranges::move(print_graph(function.body), std::back_inserter(lines));
  }
  return lines;
}

std::vector<std::string> running_graph_text(const Session& session) {
  return LoadedModel::of(session).graph_text();
}

std::vector<DeclinedRewrite> declined_rewrites(const Session& session) {
  return LoadedModel::of(session).program().declined_rewrites();
}

std::vector<std::pair<std::string, std::string>> registered_operators() {
  std::vector<std::pair<std::string, std::string>> operators;
  for (const OpEntry& entry : registered_ops()) {
    if (entry.domain != kInternalDomain) operators.emplace_back(entry.domain, entry.op_type);
  }
  return operators;
}

StoredGraph read_stored_graph(const std::string& path) {
  const Model model = read_model_file(path);
  StoredGraph graph;
  graph.external_files.assign(model.external_files.begin(), model.external_files.end());
  for (const Wire* input : model.graph.inputs()) {
    if (!input->default_value) graph.inputs.push_back(input->name);
  }
  for (const Node& node : model.graph.nodes()) {
    if (node.is("Constant")) continue;
    StoredNode stored{.label = node.label(), .op_type = node.op_type};
    for (const Wire* input : node.inputs()) {
      if (input && (input->producer() ? !input->producer()->is("Constant") : input->is_graph_input()))
        stored.inputs.push_back(input->name);
    }
    for (const Wire* output : node.outputs()) {
      if (output) stored.outputs.push_back(output->name);
    }
    graph.nodes.push_back(std::move(stored));
  }
  return graph;
}

CpuSummary summarize_cpu() {
  return {default_isa(), available_isas(), usable_cores(), has_bfloat16(default_isa())};
}

}  // namespace sardonyx
