#pragma once

#include <list>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

// Finding one's way among a model's graphs.
namespace sardonyx::quantizer {

/// A graph, and where it lies.
struct Scope {
  Graph& graph;
  /// Both are null for the main graph.
  const Scope* outer = nullptr;
  Node* owner = nullptr;
};

/// The main graph, and each subgraph after the graph that holds it.
std::list<Scope> scopes_of(const Graph& main);

/// A wire in the graph that defines its value.
struct Origin {
  const Scope* scope = nullptr;
  Wire* wire = nullptr;
};

/// Follows a captured value outwards.
Origin origin_of(const Scope& scope, Wire* wire);

/// The initializer that a wire stands for, or null. The wire may be null.
const Tensor* stored_value(const Scope& scope, Wire* wire);

/// The wire that stands for a value in `scope`, which lies within that of the value. It is captured if need
/// be.
Wire* reach(const Scope& scope, const Origin& value);

/// Without the captures.
std::span<Wire* const> own_inputs(const Node& node);

/// The name of a node's first output. Recipes go by it, since nodes need have no names.
const std::string& key_of(const Node& node);

/// float32, float16 or bfloat16.
bool is_quantizable(const Wire* wire);

}  // namespace sardonyx::quantizer
