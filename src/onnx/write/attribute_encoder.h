#pragma once

#include "base/function_ref.h"
#include "graph/attribute.h"
#include "onnx/write/tensor_writer.h"

namespace sardonyx {

/// Gives a GraphProto.
using SubgraphWriter = FunctionRef<MessageWriter(const Graph&)>;

/// An AttributeProto.
MessageWriter encode_attribute(const Attribute& attribute, SubgraphWriter write_subgraph,
                               ExternalData& external);

}  // namespace sardonyx
