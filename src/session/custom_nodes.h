#pragma once

#include "graph/assumptions.h"
#include "graph/model.h"
#include "sardonyx/custom_operator.h"

namespace sardonyx {

/// Binds the nodes that use a session's own operators.
class CustomNodes {
 public:
  /// Throws if an operator is given twice, or lacks its function.
  explicit CustomNodes(std::vector<CustomOperator> operators);

  /// Each time that a session reads its model, the nodes get new kernels.
  Model applied_to(Model model) const;

 private:
  void bind(Graph& graph) const;

  std::map<std::pair<std::string, std::string>, CustomOperator> operators_;
};

/// Thrown in the middle of a run by a custom node whose output has another rank than was guessed.
struct WrongRank : BrokenAssumption {};

/// Whether the next inference, if it may make assumptions, guesses that the outputs of custom nodes have the
/// ranks that the file states. Most libraries state none, and fusions need them.
void set_rank_guessing(Graph& graph, bool guesses);
/// Whether it has.
bool guesses_ranks(const Graph& graph);

}  // namespace sardonyx
