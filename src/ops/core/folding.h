#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"

// Computing constants before any run.
namespace sardonyx {

/// Of the tensors that a graph stores, in subgraphs too.
uint64_t weight_bytes(const Graph& graph);

/// While it exists, bounds the work of fold_node() on its thread by what the graph stores: a few bytes of a
/// file can ask for any amount. One made within another joins the outer one.
class FoldingBudget {
 public:
  /// `granted_bytes` are results that the user has asked for, and count as stored.
  explicit FoldingBudget(const Graph& graph, uint64_t granted_bytes = 0);
  FoldingBudget(const FoldingBudget&) = delete;
  FoldingBudget& operator=(const FoldingBudget&) = delete;
  ~FoldingBudget();

 private:
  double left_ = 0;
};

/// While it exists, fold_node() on its thread leaves large products to a faster way than the portable kernel.
class FoldingShortcut {
 public:
  using Evaluate = std::function<std::vector<Value>(const Node&)>;

  explicit FoldingShortcut(Evaluate evaluate);
  FoldingShortcut(const FoldingShortcut&) = delete;
  FoldingShortcut& operator=(const FoldingShortcut&) = delete;
  ~FoldingShortcut();

 private:
  Evaluate evaluate_;
  const Evaluate* outer_;
};

/// The results of a node whose inputs are all constant, or nothing if they cost too much and are left to a
/// run.
std::optional<std::vector<Value>> fold_node(const Node& node, std::span<const Fact> outputs);

}  // namespace sardonyx
