#pragma once

#include <string>

#include "graph/model.h"
#include "onnx/write/graph_writer.h"

// The graphs must be sorted. Nodes are written from their attributes, under the model's opsets, and an
// internal operator throws.
namespace sardonyx {

/// A ModelProto, of any size. The context's IR version is set from the model's.
MessageWriter encode_model(const Model& model, WriteContext& context);

/// With all the weights inside. Throws for over 2 GiB.
std::string write_model(const Model& model);

}  // namespace sardonyx
