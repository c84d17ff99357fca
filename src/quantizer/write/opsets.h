#pragma once

#include "graph/model.h"

namespace sardonyx::quantizer {

/// Brings a model up to a standard opset of at most 21, by rewriting the nodes whose form or meaning has
/// changed since its own. Throws for one that cannot be. The facts stay true, but the nodes must be bound
/// again.
void raise_opset(Model& model, int opset);

}  // namespace sardonyx::quantizer
