#pragma once

#include "ops/core/op.h"

namespace sardonyx {

/// Input 0 is the condition. The rest are captures, and the only inputs of both branches.
class If final : public Op {
 public:
  explicit If(AttributeReader& attributes)
      : then_branch(attributes.subgraph("then_branch")), else_branch(attributes.subgraph("else_branch")) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  /// Positions among the node's subgraphs.
  const size_t then_branch;
  const size_t else_branch;
};

}  // namespace sardonyx
