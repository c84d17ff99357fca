#pragma once

#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "graph/attribute.h"
#include "graph/fact.h"

namespace sardonyx {

class Node;
class Op;

/// The domain of the operators that only Sardonyx's own passes create.
inline constexpr std::string_view kInternalDomain = "ai.sardonyx";

struct Use {
  Node* node;
  size_t input;
};

/// Another of the file's names for a wire's elements, which rewriting has left without a wire of its own.
struct Alias {
  std::string name;
  /// The transposition that gives the named value; empty for none.
  Ints perm;
};

/// A value in a graph: an input, a constant (no producer, and fact.constant set), or a node's output.
class Wire {
 public:
  /// Empty for a wire that a pass made.
  std::string name;
  std::vector<Alias> aliases;
  Fact fact;
  /// The type that the file states. Inference does not trust its shape, since stale ones are common.
  std::optional<Fact> declared;
  /// The initializer of a graph input, which a feed may override.
  std::optional<Tensor> default_value;
  /// Encoded fields of the file's ValueInfoProto and TensorProto that are kept but not interpreted.
  std::string extra_info_fields;
  std::string extra_tensor_fields;
  /// On an input of a subgraph: whether the outer value that it stands for has readers outside the subgraph.
  bool is_read_elsewhere = false;

  Node* producer() const { return producer_; }
  /// In no particular order.
  const std::vector<Use>& uses() const { return uses_; }
  bool is_graph_input() const { return is_graph_input_; }
  bool is_graph_output() const { return output_count_ > 0; }
  bool is_unused() const { return uses_.empty() && !is_graph_output(); }
  bool has_one_use() const { return uses_.size() == 1 && !is_graph_output(); }
  const Tensor* constant() const { return fact.constant ? &*fact.constant : nullptr; }

 private:
  friend class Graph;
  Node* producer_ = nullptr;
  std::vector<Use> uses_;
  int output_count_ = 0;
  bool is_graph_input_ = false;
};

using Wires = std::vector<Wire*>;

/// Gives `to` the names of `from`, which is `to` transposed by `perm` and is about to go.
void move_names(Wire& from, Wire& to, const Ints& perm = {});

/// A node apart from its connections.
struct NodeInfo {
  std::string op_type;
  /// Empty for ai.onnx.
  std::string domain;
  /// The version of that domain which gives the node its meaning.
  int opset = 0;
  std::string name;
  Attributes attributes;
  /// The attributes, parsed into a form that no longer depends on the version. Null until bound.
  std::shared_ptr<const Op> op;
  /// The nodes of the file that this one stands for; empty if it is one of them.
  std::vector<std::string> origins;
  /// Which of several model-local functions of one name is meant.
  std::string overload;
  std::string extra_fields;
  /// How many trailing inputs are outer values that the node's subgraphs read. Every subgraph of the node
  /// has as many trailing inputs, in the same order, so a subgraph never points into another graph.
  size_t capture_count = 0;
  /// Whether rules must not take the node for what its operator's name says, because it is not understood.
  bool is_sealed = false;
};

class Node : public NodeInfo {
 public:
  explicit Node(NodeInfo info) : NodeInfo(std::move(info)) {}

  /// An omitted optional input or output is null.
  const Wires& inputs() const { return inputs_; }
  const Wires& outputs() const { return outputs_; }
  Wire* input(size_t index) const { return index < inputs_.size() ? inputs_[index] : nullptr; }
  Wire* output(size_t index = 0) const { return index < outputs_.size() ? outputs_[index] : nullptr; }

  /// Whether this is the standard or internal operator of that name.
  bool is(std::string_view type) const {
    return op_type == type && (domain.empty() || domain == kInternalDomain) && !is_sealed;
  }
  /// The parsed operator, if it is a T.
  template <class T>
  const T* as() const {
    return dynamic_cast<const T*>(op.get());
  }
  /// The graphs among the attributes, in their order.
  std::vector<Graph*> subgraphs() const;
  /// The name, or for an unnamed node that of its first output.
  std::string label() const;

 private:
  friend class Graph;
  Wires inputs_;
  Wires outputs_;
  // Where each input's Use sits in its wire, so that a wire with very many uses can lose one in constant
  // time.
  std::vector<size_t> use_positions_;
  std::list<Node>::iterator position_;
};

using NodeSet = std::unordered_set<const Node*>;

/// For messages: "Conv node 'stem'".
std::string to_string(const Node& node);

/// An output keeps its name and stated type whichever wire comes to feed it.
struct GraphOutput {
  std::string name;
  Wire* wire = nullptr;
  std::optional<Fact> declared;
  std::string extra_fields;
};

class Graph {
 public:
  Graph();
  Graph(Graph&&) noexcept;
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  /// A deep copy, subgraphs included, that shares the elements of constants.
  Graph clone() const;

  std::string name;
  std::string extra_fields;

  const Wires& inputs() const { return inputs_; }
  const std::vector<GraphOutput>& outputs() const { return outputs_; }
  /// Producers come before consumers, except between an edit and the next sort().
  std::list<Node>& nodes() { return nodes_; }
  const std::list<Node>& nodes() const { return nodes_; }
  std::list<Wire>& wires() { return wires_; }
  const std::list<Wire>& wires() const { return wires_; }

  Wire* add_wire(std::string wire_name = {});
  Wire* add_constant(Tensor tensor, std::string wire_name = {});
  void add_input(Wire* wire);
  /// Turns an input into the constant `value`.
  void freeze_input(Wire* wire, Tensor value);
  /// The wire stays, and must be unused or get another source.
  void remove_input(Wire* wire);
  void add_output(GraphOutput output);
  /// Leaves the graph without outputs.
  std::vector<GraphOutput> take_outputs();
  /// Adds a node at the end, or before another. Its outputs must have no producer yet.
  Node* add_node(NodeInfo info, const Wires& inputs, const Wires& outputs, Node* before = nullptr);

  /// Connects an input, lengthening the list if need be.
  void set_input(Node& node, size_t index, Wire* wire);
  /// Disconnects an input, and moves those after it forward.
  void erase_input(Node& node, size_t index);
  /// Redirects every node and graph output that reads `from`.
  void replace_uses(Wire* from, Wire* to);
  /// Removes a node. Its output wires remain, without a producer.
  void erase(Node& node);
  /// Removes a node that nothing reads, and what was known of its outputs.
  void discard(Node& node);
  /// Removes the nodes that no output depends on, and returns whether there were any. They must be sorted.
  bool remove_unused_nodes();
  /// Removes the nodes and wires that no output depends on. The nodes must be sorted.
  void remove_unused();
  /// Puts producers first, otherwise keeping the order. Throws on a cycle.
  void sort();

 private:
  std::list<Wire> wires_;
  std::list<Node> nodes_;
  Wires inputs_;
  std::vector<GraphOutput> outputs_;
};

/// A copy whose subgraphs are copies too.
NodeInfo clone_info(const NodeInfo& info);

}  // namespace sardonyx
