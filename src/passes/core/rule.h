#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "ops/core/builder.h"

namespace sardonyx {

/// A rewrite. It looks at a node and at what feeds it, builds other nodes that compute the same outputs, and
/// returns those outputs; or it returns none to decline. It changes nothing else. The driver connects the
/// results, removes what is no longer read, and undoes the building of a rule that declines or throws
/// NotKnownYet. New nodes are offered to the rules in turn, so a rule must not match its own result.
struct Rule {
  std::string_view name;
  /// The operators at which it is tried; empty for all.
  std::vector<std::string_view> op_types;
  std::function<Wires(const Node& node, Builder& builder)> apply;
};

/// The stages run in this order. From kSimplify on, each also applies the rules of kLower and kSimplify.
enum class Stage {
  /// What every level needs: formulas expanded.
  kLower,
  /// Constants folded, and nodes that do nothing removed.
  kSimplify,
  /// Activations and norms recovered from their formulas.
  kRecognize,
  /// Attention.
  kAttention,
  /// Scales, biases and padding folded into convolutions and products.
  kFold,
  /// Transposes moved towards the outputs until they cancel.
  kLayout,
  /// Never applied on loading. The optimizer picks these, and some of the others, by name.
  kOnRequest,
};

/// A constant of this type registers a file's rules. At a node, a stage's rules are tried in order of name.
struct RuleRegistration {
  RuleRegistration(Stage stage, std::initializer_list<Rule> rules);
};

/// Applies a stage's rules, and `extra` after them, until none fires. The graph must be sorted, and stays so.
void apply_rules(Graph& graph, Stage stage, const std::vector<Rule>& extra = {});

/// Throws if no rule has that name.
const Rule& registered_rule(std::string_view name);

/// Applies rules to a graph that will be written as a file of that opset. Only what they leave unread is
/// removed, and a new node or wire takes over the name and notes of the old. Returns whether any fired.
bool apply_file_rules(Graph& graph, int opset, const std::vector<Rule>& rules);

/// The labels of the file's nodes that a node stands for.
std::vector<std::string> origins_of(const Node& node);

}  // namespace sardonyx
