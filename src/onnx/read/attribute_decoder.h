#pragma once

#include <memory>
#include <string_view>

#include "base/function_ref.h"
#include "graph/attribute.h"
#include "onnx/read/storage.h"

namespace sardonyx {

/// Turns an encoded GraphProto into a graph.
using SubgraphReader = FunctionRef<std::shared_ptr<Graph>(std::string_view)>;

/// Reads an AttributeProto. Lists of graphs and of types, which no operator has, stay in its extra fields.
Attribute decode_attribute(std::string_view encoded, Storage& storage, SubgraphReader read_subgraph);

}  // namespace sardonyx
