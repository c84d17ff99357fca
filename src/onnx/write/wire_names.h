#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"

namespace sardonyx {

/// The names under which one graph's wires are written: their own where possible, and never one that is in
/// use here or in an enclosing graph.
class WireNames {
 public:
  /// A subgraph has the names of the enclosing graph, and the node there that holds it. An operator outside
  /// the standard may go by the names of the subgraph's inputs and outputs, so those may then hide outer
  /// names.
  explicit WireNames(const Graph& graph, const WireNames* outer = nullptr, const Node* owner = nullptr);

  /// Empty for an omitted input or output.
  const std::string& of(const Wire* wire) const { return names_.at(wire); }
  /// Differs from the name of the output's wire where that already has another, and an Identity is needed.
  const std::string& of_output(size_t index) const { return outputs_.at(index); }

 private:
  bool is_taken(const std::string& name) const;
  std::string claim(const std::string& wanted);
  void name_outputs(const Graph& graph, std::span<Wire* const> stand_ins);

  const WireNames* outer_ = nullptr;
  std::unordered_map<const Wire*, std::string> names_{{nullptr, ""}};
  std::vector<std::string> outputs_;
  std::unordered_set<std::string> taken_;
  size_t serial_ = 0;
};

}  // namespace sardonyx
