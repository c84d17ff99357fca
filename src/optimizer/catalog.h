#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace sardonyx {

struct PassContext {
  /// Of the standard domain.
  int opset = 0;
  /// The bytes by which folding may still grow the file.
  int64_t growth_budget = 0;
  /// Whether an input that has an initializer stays, though nothing reads it.
  bool keeps_inputs = false;
};

/// A rewrite from standard ONNX to standard ONNX, under the name that users ask for it by.
struct Pass {
  enum Flag : unsigned {
    /// One of onnxoptimizer's default passes, and it changes no answer.
    kFuseOrEliminate = 1,
    /// Part of simplifying.
    kSimplify = 2,
    /// It runs on the main graph alone.
    kMainGraph = 4,
    /// It runs once, after the others have come to rest, since they would undo it or make it untrue.
    kLast = 8,
  };

  std::string_view name;
  unsigned flags = 0;
  /// Returns whether it changed the graph.
  std::function<bool(Graph&, PassContext&)> run;
};

/// In the order in which they run by default.
const std::vector<Pass>& all_passes();

/// Throws for a name that no pass has.
std::vector<const Pass*> find_passes(const std::vector<std::string>& names);

}  // namespace sardonyx
