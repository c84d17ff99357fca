#include "sardonyx/tools/optimizer.h"

#include <algorithm>
#include <filesystem>

#include "base/dtype.h"
#include "base/error.h"
#include "onnx/functions.h"
#include "onnx/graph_lists.h"
#include "onnx/write/model_writer.h"
#include "ops/core/folding.h"
#include "optimizer/annotations.h"
#include "optimizer/float16.h"
#include "optimizer/interface.h"
#include "optimizer/lenient_inference.h"
#include "optimizer/misread_shapes.h"
#include "optimizer/runner.h"
#include "optimizer/tables.h"
#include "passes/simplify/initializers.h"
#include "sardonyx/tools/staged_file.h"
#include "session/model_interface.h"
#include "session/read_model.h"
#include "session/saving/census.h"

namespace sardonyx {
namespace {

uint64_t encoded_size(const Model& model) {
  WriteContext context;
  return encode_model(model, context).size();
}

/// Inlining would pass on such a list without its graphs.
void refuse_passed_graph_lists(const Graph& body) {
  for (const Node& node : body.nodes()) {
    for (const Graph* subgraph : node.subgraphs()) refuse_passed_graph_lists(*subgraph);
    if (std::ranges::any_of(node.attributes, refers_to_graph_list))
      fail(ErrorCode::kNotImplemented, "Cannot inline functions, since one passes a list of graphs to {}.",
           node);
  }
}

void inline_all_functions(Model& model) {
  for (const Function& function : model.functions) refuse_passed_graph_lists(function.body);
  inline_functions_for_file(model);
}

void fix_denoted_dimensions(Model& model, const std::map<std::string, int64_t>& denotations) {
  const ModelInterface interface(model, {}, denotations);
  for (Wire* wire : model.graph.inputs()) {
    if (wire->default_value || !wire->declared->shape) continue;
    const auto& fixed = *interface.inputs()[interface.feed_index(wire->name)].type.shape;
    for (size_t axis = 0; axis < fixed.size(); ++axis) {
      if (fixed[axis].length) (*wire->declared->shape)[axis] = *fixed[axis].length;
    }
  }
}

bool convert_all_to_float16(Graph& graph, PassContext& /*context*/) {
  convert_to_float16(graph, [](const Node&) { return true; });
  return true;
}

bool has_narrow_floats(const Graph& graph) {
  const auto is_narrow = [](const Wire& wire) {
    return is_float(wire.fact.dtype) && bit_width(wire.fact.dtype) < 32;
  };
  const auto has_them_inside = [](const Node& node) {
    return std::ranges::any_of(node.subgraphs(),
                               [](const Graph* subgraph) { return has_narrow_floats(*subgraph); });
  };
  return std::ranges::any_of(graph.wires(), is_narrow) || std::ranges::any_of(graph.nodes(), has_them_inside);
}

}  // namespace

struct OptimizedModel::State {
  Model model;
  MessageWriter encoded;
};

std::vector<PassInfo> optimizer_passes() {
  std::vector<PassInfo> passes;
  for (const Pass& pass : all_passes()) {
    passes.push_back({std::string(pass.name), (pass.flags & Pass::kFuseOrEliminate) != 0,
                      (pass.flags & Pass::kSimplify) != 0});
  }
  return passes;
}

OptimizedModel::OptimizedModel(const ModelSource& source, const OptimizerOptions& options) {
  const std::vector<const Pass*> passes = find_passes(options.passes);
  state_ = std::make_shared<State>(State{read_model(source, options.external_data)});
  Model& model = state_->model;
  report_.operators_before = take_census(model).operators;
  report_.bytes_before = encoded_size(model);
  // Before IR 4 every initializer is an input too, so each new constant would show as one.
  if (model.ir_version == 3) model.ir_version = 4;

  report_.unknown_initializers = replace_initializers(model.graph, options.initializers);
  if (options.inline_functions) inline_all_functions(model);
  if (options.freeze_initializers) freeze_defaults(model.graph);
  report_.unknown_dimensions = fix_dimensions(model.graph, options.dimensions);
  fix_input_shapes(model.graph, options.input_shapes);
  if (!options.denotations.empty()) fix_denoted_dimensions(model, options.denotations);
  ModelInterface(model).describe_inputs(model.graph);
  const FoldingBudget folding(model.graph, std::max<int64_t>(options.max_growth.value_or(0), 0));
  report_.problems = analyse_leniently(model.graph);
  if (options.to_float16) {
    for (auto& [name, use] : find_tables(model.graph))
      report_.tables[name] = {use.length, std::move(use.largest_rows)};
  }

  constexpr int64_t kMegabyte = 1'000'000;
  const PassContext context{.opset = model.opsets.contains("") ? model.opsets.at("") : 0,
                            .growth_budget = options.max_growth.value_or(
                                std::max(kMegabyte, static_cast<int64_t>(report_.bytes_before / 100))),
                            .keeps_inputs = options.keeps_inputs};
  PassRunner runner(model.graph, context, options.most_steps.value_or(SIZE_MAX));
  AnnotatedValues annotated(model.graph);
  runner.run_all(passes, options.fixed_point);
  if (options.to_float16) runner.run({"convert_to_float16", Pass::kMainGraph, convert_all_to_float16});
  annotated.release(context.opset);
  const bool fixes_inputs =
      !options.dimensions.empty() || !options.input_shapes.empty() || !options.denotations.empty();
  if (!runner.steps().empty() || fixes_inputs || options.inline_functions || options.infer_shapes) {
    restate_misread_shapes(model.graph, context.opset);
    correct_stale_shapes(model.graph);
  }
  for (const Pass* pass : passes) {
    if (pass->flags & Pass::kLast) runner.run(*pass);
  }
  if (options.infer_shapes) state_inferred_types(model.graph, fixes_inputs);

  encode();
  report_.steps = runner.steps();
}

OptimizedModel::OptimizedModel(Model&& model) : state_(std::make_shared<State>(State{std::move(model)})) {
  encode();
}

void OptimizedModel::encode() {
  const Model& model = state_->model;
  WriteContext written;
  state_->encoded = encode_model(model, written);
  report_.has_narrow_floats = has_narrow_floats(model.graph);
  report_.overridable_count = std::ranges::count_if(
      model.graph.inputs(), [](const Wire* wire) { return wire->default_value.has_value(); });
  report_.operators_after = take_census(model).operators;
  if (written.added_identities > 0) report_.operators_after["Identity"] += written.added_identities;
  report_.bytes_after = state_->encoded.size();
  report_.fits_one_file = state_->encoded.fits_one_file();
}

bool OptimizedModel::was_read_from(const std::string& path) const {
  const Model& model = state_->model;
  return std::ranges::any_of(model.external_files, [&](const std::string& name) {
    std::error_code missing;
    return std::filesystem::equivalent(std::filesystem::path(model.folder) / name, path, missing);
  });
}

void OptimizedModel::copy_to(char* destination) const {
  state_->encoded.for_each_piece(
      [&](std::string_view piece) { destination = std::ranges::copy(piece, destination).out; });
}

void OptimizedModel::write_to(StagedFile& file, StagedFile* data) const {
  const std::string data_name = data ? std::filesystem::path(data->path()).filename().string() : "";
  WriteContext context{.external = {.location = data_name}};
  const MessageWriter encoded = encode_model(state_->model, context);
  if (!encoded.fits_one_file()) {
    fail(ErrorCode::kNotImplemented,
         "Cannot write the model: it takes over 2 GiB{}, which one file cannot hold",
         data_name.empty() ? "" : " even without its large numeric tensors");
  }
  if (data) context.external.content.write_to(*data);
  encoded.write_to(file);
}

}  // namespace sardonyx
