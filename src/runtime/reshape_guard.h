#pragma once

#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace sardonyx {

/// Rewriting takes a computed length in a Reshape's target for a length, although 0 would mean "copy" and -1
/// "the rest". This finds the inputs for which that is false, even after the Reshape has gone.
class ReshapeGuard {
 public:
  ReshapeGuard() = default;
  /// Takes an inferred graph before it is rewritten.
  explicit ReshapeGuard(const Graph& graph);

  /// Throws if the graph's inputs have such shapes.
  void check(std::span<const Value> inputs) const;

 private:
  struct Assumption {
    std::string node;
    Dim length;
    Dim element_count;
  };

  std::vector<Dims> input_shapes_;
  std::vector<Assumption> assumptions_;
};

}  // namespace sardonyx
