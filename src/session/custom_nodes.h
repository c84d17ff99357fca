#pragma once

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

}  // namespace sardonyx
