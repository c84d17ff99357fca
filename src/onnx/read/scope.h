#pragma once

#include <list>
#include <unordered_map>

#include "graph/graph.h"

// Building nested graphs, where reading a value of an enclosing graph becomes a capture.
namespace sardonyx {

class Scope;

/// A wire, and the scope whose graph has it.
struct ScopedWire {
  Wire* wire = nullptr;
  const Scope* scope = nullptr;
};

/// A graph under construction.
class Scope {
 public:
  explicit Scope(Graph& graph, Scope* outer = nullptr) : graph_(graph), outer_(outer) {}

  Graph& graph() const { return graph_; }
  /// The wire of this graph that carries a value of this or an enclosing scope. Null stays null.
  Wire* reach(ScopedWire value);

 private:
  friend class SubgraphScopes;
  Wire* stand_in(Wire* outer_wire);

  Graph& graph_;
  Scope* outer_;
  /// The wires of the enclosing graph that were reached, in order.
  Wires captured_;
  std::unordered_map<const Wire*, Wire*> stand_ins_;
};

/// The subgraphs of a node under construction.
class SubgraphScopes {
 public:
  explicit SubgraphScopes(Scope& outer) : outer_(outer) {}

  Scope& open(Graph& subgraph) { return scopes_.emplace_back(subgraph, &outer_); }
  /// Adds the node to the outer graph. What any subgraph captured is appended to its inputs and to theirs.
  Node* add_node(NodeInfo info, Wires inputs, const Wires& outputs);

 private:
  Scope& outer_;
  std::list<Scope> scopes_;
};

}  // namespace sardonyx
