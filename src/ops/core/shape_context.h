#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/shape.h"
#include "graph/fact.h"

namespace sardonyx {

/// Infers the outputs of a node's subgraph from facts about all its inputs, captures included.
class SubgraphInference {
 public:
  virtual std::vector<Fact> infer(size_t subgraph, std::vector<Fact> inputs) = 0;

 protected:
  ~SubgraphInference() = default;
};

/// What a shape rule reads and writes. Every output starts as a tensor with the type of input 0 and no shape.
///
/// Asking for something that is not known yet throws NotKnownYet, which ends the rule and keeps what it has
/// set. So a rule sets types first, and needs a branch for the unknown only where it can still say something.
///
/// What it sets must hold for every valid input, or else for those that meet a condition which assume(), of
/// graph/assumptions.h, has accepted.
class ShapeContext {
 public:
  ShapeContext(std::span<const Fact* const> inputs, std::span<Fact> outputs,
               SubgraphInference* subgraphs = nullptr)
      : inputs_(inputs), outputs_(outputs), subgraphs_(subgraphs) {}

  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  /// Throws an error if the input is omitted.
  const Fact& input(size_t index) const;
  DType dtype(size_t index) const { return input(index).dtype; }
  const Dims& shape(size_t index) const;
  size_t rank(size_t index) const { return shape(index).size(); }
  /// The shape of an input that must have this rank. If the rank is unknown, that many unknown lengths.
  Dims shape_of_rank(size_t index, size_t rank) const;
  const Tensor& constant(size_t index) const;
  /// The elements of a constant input, as integers.
  Ints ints(size_t index) const;
  /// The elements of an input that holds lengths. Those not known are fresh symbols, so only their number
  /// has to be known.
  Dims lengths(size_t index) const;

  size_t output_count() const { return outputs_.size(); }
  /// For operators outside the standard, which have no signature to bound their outputs.
  void require_outputs_at_most(size_t count) const;
  /// Setting an output that the node does not have does nothing.
  void set_dtype(size_t index, DType dtype);
  void set_shape(size_t index, Dims shape);
  void set_output(size_t index, Fact fact);
  /// States the elements of a small integer or bool output whose shape is set.
  void set_elements(size_t index, std::optional<Dims> elements);

  /// Available while loading. In later stages it throws NotKnownYet, and the kernel sizes the outputs.
  std::vector<Fact> infer_subgraph(size_t subgraph, std::vector<Fact> inputs) const;

 private:
  std::span<const Fact* const> inputs_;
  std::span<Fact> outputs_;
  SubgraphInference* subgraphs_;
};

}  // namespace sardonyx
