#pragma once

#include <functional>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "ops/core/builder.h"
#include "passes/core/decline.h"

namespace sardonyx {

/// A rewrite. It looks at a node and at what feeds it, builds other nodes that compute the same outputs, and
/// returns those outputs. It returns {} if its pattern is not there, and a Decline with the reason if the
/// pattern is there but a condition fails. It changes nothing else. The driver connects the results, removes
/// what is no longer read, and undoes the building of a rule that declines or throws NotKnownYet. New nodes
/// are offered to the rules in turn, so a rule must not match its own result.
struct Rule {
  std::string_view name;
  /// The operators at which it is tried; empty for all.
  std::vector<std::string_view> op_types;
  std::function<Proposal(const Node& node, Builder& builder)> apply;
};

/// Every stage tries the rules of kLower first. All but kLower try those of kSimplify next, and then their
/// own.
enum class Stage {
  /// What every level needs: formulas expanded.
  kLower,
  /// Constants folded, and nodes that do nothing removed.
  kSimplify,
  /// Activations and norms recovered from their patterns.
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

/// Among the files that have rules for one stage, the highest priority goes first.
struct Priority {
  int value = 0;
};

/// A constant of this type registers a file's rules. At a node they are tried in the order listed, until one
/// fires. Two files with rules for the same stage and operator must state different priorities.
struct RuleRegistration {
  RuleRegistration(Stage stage, Priority priority, std::initializer_list<Rule> rules);
  RuleRegistration(Stage stage, std::initializer_list<Rule> rules) : RuleRegistration(stage, {}, rules) {}
};

/// The rules of one registration.
struct RuleGroup {
  Priority priority;
  std::vector<Rule> rules;
};

/// The groups' rules in the order in which they are tried. Throws if the priorities leave that open for some
/// operator.
std::vector<const Rule*> in_order_of_priority(const std::vector<RuleGroup>& groups);

/// Applies a stage's rules, and `extra` after them, until none fires. The graph must be sorted, and stays so.
/// What they decline goes to the DeclineLog.
void apply_rules(Graph& graph, Stage stage, const std::vector<Rule>& extra = {});

/// Throws unless exactly one rule has that name.
const Rule& registered_rule(std::string_view name);

/// Applies rules to a graph that will be written as a file of that opset. Only what they leave unread is
/// removed, and a new node or wire takes over the name and notes of the old. Returns whether any fired.
bool apply_file_rules(Graph& graph, int opset, const std::vector<Rule>& rules);

}  // namespace sardonyx
