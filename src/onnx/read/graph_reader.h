#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/model.h"
#include "onnx/read/storage.h"

namespace sardonyx {

/// What gives the fields of a graph their meaning.
struct GraphContext {
  Storage& storage;
  int64_t ir_version;
  const Opsets& opsets;
  /// If given, faults in the structure are listed here and reading goes on. So are those that do no harm.
  std::vector<std::string>* faults = nullptr;
};

/// "ai.onnx" is another name for the domain "".
inline std::string normalize_domain(std::string_view domain) {
  return std::string(domain == "ai.onnx" ? "" : domain);
}

/// Reads the main GraphProto into model.graph and model.graph_doc_string.
void read_main_graph(std::string_view encoded, const GraphContext& context, Model& model);

/// A graph that is an attribute of no node, and so captures nothing.
Graph read_closed_subgraph(std::string_view encoded, const GraphContext& context);

/// `inputs` and `outputs` are names, and `nodes` are encoded NodeProtos.
Graph read_function_body(const std::vector<std::string_view>& inputs,
                         const std::vector<std::string_view>& nodes,
                         const std::vector<std::string_view>& outputs, const GraphContext& context);

}  // namespace sardonyx
