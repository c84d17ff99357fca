#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace sardonyx {

/// Adds nodes to a graph, binding each and inferring its outputs at once. Operators are named as in the
/// newest opset, and a name that the standard lacks is looked up in the internal domain.
class Builder {
 public:
  /// New nodes go before `anchor`, or at the end. With a `file_opset`, they are for a file that imports that
  /// version of the standard: they are named as in it, and asking for an operator that it lacks throws.
  explicit Builder(Graph& graph, Node* anchor = nullptr, std::optional<int> file_opset = std::nullopt)
      : graph_(graph), anchor_(anchor), file_opset_(file_opset) {}

  bool is_for_file() const { return file_opset_.has_value(); }
  int opset() const;
  /// Whether a changed copy of a weight may be made: if that replaces the weight or, outside a file, if a
  /// copy for each of its readers would take little memory.
  bool may_rewrite(const Wire* weight) const;

  Wire* add(std::string_view op_type, const Wires& inputs, Attributes attributes = {});
  Wires add_many(std::string_view op_type, const Wires& inputs, Attributes attributes, size_t output_count);
  /// An internal node whose operator is given ready-made.
  Wires add_op(std::string_view op_type, std::shared_ptr<const Op> op, const Wires& inputs,
               size_t output_count = 1);
  /// A node like `node`, on other inputs.
  Wires add_copy(const Node& node, const Wires& inputs);
  /// The same, with the names of its outputs, and omitting those that it omits.
  Wires add_twin(const Node& node, const Wires& inputs);

  Wire* constant(Tensor tensor) { return constants_.emplace_back(graph_.add_constant(std::move(tensor))); }
  /// The result of an operator of the newest opset on constants, as a constant.
  Wire* compute(std::string_view op_type, const Wires& inputs, Attributes attributes = {});
  Wire* ints(const Ints& values);
  /// A constant of rank 0.
  Wire* scalar(DType dtype, double value);

  Wire* transpose(Wire* input, const Ints& perm) { return add("Transpose", {input}, {{"perm", perm}}); }
  /// As the Reshape operator: 0 copies a length and -1 takes the rest.
  Wire* reshape(Wire* input, const Ints& shape) { return add("Reshape", {input, ints(shape)}); }
  /// Adds nothing if the type is already `dtype`.
  Wire* cast(Wire* input, DType dtype);

  const std::vector<Node*>& added() const { return added_; }
  const Wires& constants() const { return constants_; }

 private:
  Wires insert(NodeInfo info, const Wires& inputs, size_t output_count, const Node* twin = nullptr);

  Graph& graph_;
  Node* anchor_;
  std::optional<int> file_opset_;
  std::vector<Node*> added_;
  Wires constants_;
};

}  // namespace sardonyx
