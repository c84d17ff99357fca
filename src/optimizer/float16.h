#pragma once

#include <set>
#include <string>

#include "base/function_ref.h"
#include "graph/graph.h"

// Converting an analysed main graph to float16, in a form that other runtimes load.
namespace sardonyx {

/// The inputs and outputs keep their types, and so do the nodes that `may_convert` refuses.
void convert_to_float16(Graph& graph, FunctionRef<bool(const Node&)> may_convert);

/// Makes the float32 inputs and outputs float16, apart from those with a default value and those that are
/// `kept`.
void narrow_ports_to_float16(Graph& graph, int opset, const std::set<std::string>& kept);

}  // namespace sardonyx
