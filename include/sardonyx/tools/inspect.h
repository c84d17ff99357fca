#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "sardonyx/declined_rewrite.h"
#include "sardonyx/session.h"

// Describing and checking a model's file, and what a session has made of it.
namespace sardonyx {

struct NodePlace {
  std::string label;
  std::string op_type;
  std::vector<std::string> origins;
  std::string provider;
  /// Why it is not on the GPU, or nothing.
  std::string reason;
};

/// The nodes as they are after the rewriting that all providers share. Empty if only the CPU is in use.
SARDONYX_API std::vector<NodePlace> node_places(const Session& session);

struct ModelSummary {
  int64_t ir_version = 0;
  /// The standard domain is "ai.onnx".
  std::map<std::string, int> opsets;
  ModelMetadata metadata;
  /// As the file states them.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Nodes by operator, those in subgraphs too. A name outside the standard domain has its domain in front.
  std::map<std::string, int64_t> operators;
  std::vector<std::string> unsupported_operators;
  /// The elements of initializers and Constant nodes, and their size in the file.
  int64_t parameter_count = 0;
  int64_t parameter_bytes = 0;
};

/// Needs only a readable file, not one that can run.
SARDONYX_API ModelSummary summarize_model(const std::string& path);

struct ModelCheck {
  std::vector<std::string> faults;
  /// The operators of other vendors, of which nothing is known.
  std::vector<std::string> unchecked;
  std::vector<std::string> warnings;
};

/// Throws only if the file cannot be read as a model at all.
SARDONYX_API ModelCheck check_model(const std::string& path);

/// A graph as lines of text, with inferred types and shapes.
SARDONYX_API std::vector<std::string> stored_graph_text(const std::string& path);
SARDONYX_API std::vector<std::string> running_graph_text(const Session& session);
SARDONYX_API std::vector<DeclinedRewrite> declined_rewrites(const Session& session);

/// The domain and name of each operator that a model may use.
SARDONYX_API std::vector<std::pair<std::string, std::string>> registered_operators();

/// A node as the file has it.
struct StoredNode {
  std::string label;
  std::string op_type;
  /// Without constants. They include the outer values that its subgraphs read.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

struct StoredGraph {
  /// Without those that have a default.
  std::vector<std::string> inputs;
  /// In an order in which they can run, and without Constant nodes.
  std::vector<StoredNode> nodes;
  /// Relative to the model's folder.
  std::vector<std::string> external_files;
};

/// The main graph of a file, which need not be one that can run.
SARDONYX_API StoredGraph read_stored_graph(const std::string& path);

}  // namespace sardonyx
