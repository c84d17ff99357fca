#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "optimizer/catalog.h"

namespace sardonyx {

/// Runs passes on an analysed main graph and its subgraphs, and records those that change something.
class PassRunner {
 public:
  /// Once `most_steps` are recorded, no more passes run. Repeating a run with fewer finds the one at fault.
  PassRunner(Graph& graph, PassContext context, size_t most_steps)
      : graph_(graph), context_(context), most_steps_(most_steps) {}

  /// Returns whether the pass changed anything.
  bool run(const Pass& pass);
  /// Runs each in turn, and with `repeats` does so until none changes anything. Leaves out the kLast ones.
  void run_all(const std::vector<const Pass*>& passes, bool repeats);

  const std::vector<std::string>& steps() const { return steps_; }

 private:
  bool run_on(Graph& graph, const Pass& pass);

  Graph& graph_;
  PassContext context_;
  size_t most_steps_;
  std::vector<std::string> steps_;
};

}  // namespace sardonyx
