#pragma once

#include <string>

#include "graph/model.h"

namespace sardonyx {

/// The ModelProto of a model whose graphs are sorted, with all its weights inside. Nodes are written from
/// their attributes, under the model's opsets. Throws for an internal operator, and for over 2 GiB.
std::string write_model(const Model& model);

}  // namespace sardonyx
