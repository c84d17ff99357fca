#pragma once

#include <string>

#include "graph/graph.h"
#include "onnx/message_writer.h"

namespace sardonyx {

/// A GraphProto, for a graph that captures nothing.
std::string encode_graph(const Graph& graph, int64_t ir_version);

/// Adds the inputs, nodes and outputs to a FunctionProto.
void write_function_body(const Graph& body, int64_t ir_version, MessageWriter& function);

}  // namespace sardonyx
