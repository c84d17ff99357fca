#pragma once

#include <memory>

#include "cpu/conv/convolution.h"
#include "ops/core/builder.h"

namespace sardonyx::cpu {

/// Two nodes as one, where a node with one output is the only reader of its input 0. The inputs are those of
/// that reader, with the other node's input 0 in place of the first, and then those of the other node.
class Joined : public Op {
 public:
  /// It can also take in a Transpose that the first node reads, whose input then stands for that node's.
  explicit Joined(const Node& reader, bool takes_transpose = false);

  /// Builds the node for an operator that was made from `reader`.
  static Wires add(Builder& builder, const std::string& op_type, std::shared_ptr<const Joined> op,
                   const Node& reader);

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return second->multiply_adds(inputs, output_size);
  }
  void infer(ShapeContext& context) const override { whole_.infer(context); }
  void compute(KernelContext& context) const override { whole_.compute(context); }

  /// Or null.
  const std::shared_ptr<const Op> transpose;
  const std::shared_ptr<const Op> first;
  const std::shared_ptr<const Op> second;
  /// Where the first node's inputs start.
  const size_t split;

 private:
  Fused whole_;
};

/// The two nodes of a Joined, made again for their epilogues to look at.
class JoinedNodes {
 public:
  JoinedNodes(const Lowering& lowering, const Joined& op);

  const Node& first() const { return *first_; }
  const Node& second() const { return *second_; }
  /// Of one of the two that is a convolution.
  Epilogue epilogue_of(const Node& node, bool takes_addend) const;

 private:
  const Lowering& lowering_;
  Graph graph_;
  const Node* first_;
  const Node* second_;
};

/// The convolution in a node with one output and constant weights over two spatial axes, or null.
const Conv* convolution_of(const Node* node);
/// Whether that convolution is a plain product of each pixel with a matrix.
bool is_pointwise(const Node& node, const Conv& conv);

}  // namespace sardonyx::cpu
