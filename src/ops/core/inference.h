#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

// Giving nodes their operators, and wires their facts.
namespace sardonyx {

/// Parses a node's attributes into node.op.
void bind_node(Node& node);

/// The same for a node from a file, which must be an operator that files may use at its opset.
void bind_file_node(Node& node);

/// Binds every node, in subgraphs too. Throws one error that lists all the operators that are not supported.
void bind_graph(Graph& graph);

/// Checks the number and types of a node's inputs and outputs. The error names the node.
void check_types(const Node& node);

/// Sets the facts of a bound node's outputs from those of its inputs. Small results of constants are
/// computed.
void infer_node(Node& node);

/// Infers every node, starting from the facts of the graph's inputs and constants.
void infer_graph(Graph& graph);

/// Gives a node's outputs only the types that the file states, for when inferring them has failed.
void assume_declared_types(const Node& node);

/// Whether a node's outputs depend on its inputs alone, so that it may be computed early or only once.
bool is_pure(const Node& node);

/// Runs the portable kernel of a node whose inputs are all constant.
std::vector<Value> evaluate_node(const Node& node);

/// The facts of a node's inputs; null for an omitted one.
std::vector<const Fact*> input_facts(const Node& node);

/// "In Conv node 'stem' with inputs float32[1, 3, 8, 8], ...: <problem>"
std::string describe_failure(const std::string& node, std::span<const Fact* const> inputs,
                             std::string_view problem);

}  // namespace sardonyx
