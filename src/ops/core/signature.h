#pragma once

#include <optional>
#include <string_view>

#include "graph/graph.h"

// What the standard says of each operator's inputs and outputs, from a table generated from onnx.defs.
namespace sardonyx {

/// The newest version of a standard domain that the table knows.
std::optional<int> newest_opset(std::string_view domain);
int newest_ir_version();

/// The first opset that has the operator, or nothing if the standard has no such operator.
std::optional<int> first_opset(std::string_view domain, std::string_view op_type);

/// Whether a new file may use the operator. Stricter than first_opset(), which allows what old files did.
bool standard_has(std::string_view op_type, int opset);

/// Whether exactly that opset's version of a standard operator takes `dtype` at an input.
bool standard_takes(std::string_view op_type, int opset, size_t input, DType dtype);
/// The same, for its first output.
bool standard_gives(std::string_view op_type, int opset, DType dtype);

/// Checks the number of inputs and outputs, that required inputs are given, and the inputs' types as far as
/// their facts tell. Captures do not count. Nodes that the standard does not define always pass.
void check_signature(const Node& node);

/// Checks the attributes and types against exactly the node's opset, as other runtimes do.
void check_version(const Node& node);

}  // namespace sardonyx
