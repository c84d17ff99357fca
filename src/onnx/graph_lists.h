#pragma once

#include <span>

#include "onnx/read/attribute_decoder.h"

// On a node, a list of graphs is an attribute without content, followed by one of the same name for each
// graph. So whatever walks subgraphs and their captures also walks these.
namespace sardonyx {

/// Appends a decoded attribute to those of a node, in that form if it is such a list.
void append_attribute(Attributes& attributes, Attribute attribute, SubgraphReader read_subgraph);

/// The attributes that hold the graphs of the first one. Empty unless that is such a list.
std::span<const Attribute> listed_graphs(std::span<const Attribute> attributes);

/// Whether an attribute in a function's body stands for a list of graphs that the caller gives.
bool refers_to_graph_list(const Attribute& attribute);

}  // namespace sardonyx
