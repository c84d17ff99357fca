#pragma once

#include "graph/graph.h"
#include "onnx/write/tensor_writer.h"

namespace sardonyx {

/// What the graphs of one file share.
struct WriteContext {
  int64_t ir_version = 0;
  ExternalData external;
  /// Identity nodes that the file has and the graphs do not, where one value goes by two names.
  int64_t added_identities = 0;
};

/// A GraphProto, for a graph that captures nothing.
MessageWriter encode_graph(const Graph& graph, WriteContext& context);

/// Adds the inputs, nodes and outputs to a FunctionProto.
void write_function_body(const Graph& body, WriteContext& context, MessageWriter& function);

}  // namespace sardonyx
