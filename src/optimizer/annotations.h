#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace sardonyx {

/// Keeps the values that annotations of quantisation name, by making outputs of them while passes run.
class AnnotatedValues {
 public:
  /// Takes an analysed main graph. Passes do not enter a subgraph that has annotations of its own.
  explicit AnnotatedValues(Graph& graph);
  /// Takes those outputs away again, and leaves each value under its name.
  void release(int opset);

 private:
  Graph& graph_;
  std::vector<std::string> names_;
};

}  // namespace sardonyx
