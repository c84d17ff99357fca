#pragma once

#include <memory>
#include <vector>

#include "ops/core/op.h"

namespace sardonyx {

/// Several operators as one node. It carries its terms, which are its shape rule and portable kernel, and
/// which a provider reads to build a kernel. Values are numbered: the node's inputs, then each term's result.
class Fused final : public Op {
 public:
  static constexpr int kOmitted = -1;

  struct Term {
    std::shared_ptr<const Op> op;
    std::vector<int> arguments;
  };

  /// A single node as one term.
  static Fused of(const Node& node);

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return terms.front().op->multiply_adds(inputs, output_size);
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  int result_of(size_t term) const { return input_count + static_cast<int>(term); }

  int input_count = 0;
  /// The arguments of the first are the node's first inputs, in order.
  std::vector<Term> terms;
  /// The first is the result of the last term.
  std::vector<int> outputs;
  /// Whether every term's result has the same shape, which a kernel then relies on.
  bool is_uniform = true;
  /// Whether one more output follows, like the first term's result, for a kernel to use as it likes.
  bool has_workspace = false;
};

}  // namespace sardonyx
