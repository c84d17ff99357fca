#pragma once

#include <vector>

#include "ops/core/op.h"

// Passing values and facts between a node and its subgraphs.
namespace sardonyx {

/// How many of the node's inputs come before its captures. Passes may change the captures, but never this.
inline size_t own_input_count(const Node& node) { return node.inputs().size() - node.capture_count; }

/// Drops the guess that outputs are typed like input 0: only a subgraph can tell their types.
inline void forget_outputs(ShapeContext& context) {
  for (size_t i = 0; i < context.output_count(); ++i) context.set_output(i, {});
}

/// Appends the node's inputs from `first` on.
inline void append_inputs(const ShapeContext& context, size_t first, std::vector<Fact>& facts) {
  for (size_t i = first; i < context.input_count(); ++i) facts.push_back(context.input(i));
}

inline void append_inputs(const KernelContext& context, size_t first, std::vector<Value>& values) {
  for (size_t i = first; i < context.input_count(); ++i) values.push_back(context.input_value(i));
}

inline void set_outputs(const KernelContext& context, const std::vector<Value>& values) {
  for (size_t i = 0; i < values.size(); ++i) context.set_output(i, values[i]);
}

inline bool is_true(const Tensor& condition) {
  require(condition.size() == 1, "a condition must have one element, but its shape is {}", condition.shape());
  return *condition.data<bool>();
}

}  // namespace sardonyx
