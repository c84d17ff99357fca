#include "sardonyx/tools/other_engines.h"

#include "onnx/functions.h"
#include "onnx/read/model_reader.h"
#include "onnx/write/model_writer.h"
#include "ops/core/inference.h"
#include "passes/precision/lower.h"
#include "passes/precision/roles.h"
#include "session/loaded_model.h"
#include "session/value_types.h"

namespace sardonyx {
namespace {

std::string convert(Model model, DType precision) {
  if (precision == DType::kFloat32) return write_model(model);
  inline_functions_for_file(model);
  bind_graph(model.graph);
  for (Wire* wire : model.graph.inputs()) wire->fact = fact_of(type_of(wire->declared));
  infer_graph(model.graph);
  lower_precision(model.graph, precision, [&](const Node& node) { return standard_allows(node, precision); });
  return write_model(model);
}

}  // namespace

std::string convert_model_file(const std::string& path, DType precision) {
  return convert(read_model_file(path), precision);
}

std::string convert_model_bytes(std::span<const std::byte> bytes, DType precision) {
  return convert(read_model_bytes(bytes), precision);
}

std::vector<Value> checked_feeds(const Session& session, std::vector<Value> feeds) {
  const ModelInterface& interface = LoadedModel::of(session).interface();
  if (std::optional<std::vector<Value>> with_scalars = interface.with_scalars(feeds))
    feeds = std::move(*with_scalars);
  interface.check(feeds);
  for (Value& feed : feeds) {
    if (feed.is_tensor()) feed = with_valid_bools(feed.tensor());
  }
  return feeds;
}

}  // namespace sardonyx
