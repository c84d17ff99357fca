#pragma once

#include <string>

#include "base/function_ref.h"
#include "graph/attribute.h"

namespace sardonyx {

/// Gives a GraphProto.
using SubgraphWriter = FunctionRef<std::string(const Graph&)>;

/// An AttributeProto.
std::string encode_attribute(const Attribute& attribute, SubgraphWriter write_subgraph);

}  // namespace sardonyx
