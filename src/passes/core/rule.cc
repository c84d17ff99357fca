#include "passes/core/rule.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "ops/core/inference.h"
#include "ops/shape/transpose.h"

namespace sardonyx {
namespace {

// Rules look only upstream, so one sweep does nearly everything. Later ones see values that have lost a
// reader.
constexpr int kMostSweeps = 4;
constexpr size_t kMostFiringsPerNode = 256;
constexpr size_t kMostOrigins = 64;

std::map<Stage, std::vector<Rule>>& registered_rules() {
  static std::map<Stage, std::vector<Rule>> rules;
  return rules;
}

bool tells_the_same(const Fact& a, const Fact& b) {
  return a.kind == b.kind && a.dtype == b.dtype && a.shape == b.shape && a.elements == b.elements &&
         a.constant.has_value() == b.constant.has_value();
}

class Driver {
 public:
  Driver(Graph& graph, std::vector<const Rule*> rules, std::optional<int> file_opset = std::nullopt)
      : graph_(graph), rules_(std::move(rules)), file_opset_(file_opset) {}

  /// Returns whether any rule fired.
  bool sweep() {
    bool changed = false;
    // Rules that undid one another would otherwise never stop.
    size_t firings_left = kMostFiringsPerNode * (graph_.nodes().size() + kMostFiringsPerNode);
    for (auto position = graph_.nodes().begin(); position != graph_.nodes().end();) {
      Node& node = *position++;
      if (stale_.erase(&node)) infer_again(node);
      for (const Rule* rule : rules_for(node.op_type)) {
        if (!rule->op_types.empty() && !node.is(node.op_type)) continue;
        if (firings_left == 0 || !try_rule(*rule, node)) continue;
        --firings_left;
        std::advance(position, -std::ssize(added_));
        changed = true;
        break;
      }
    }
    return changed;
  }

 private:
  const std::vector<const Rule*>& rules_for(const std::string& op_type) {
    const auto [entry, is_new] = rules_by_type_.try_emplace(op_type);
    if (is_new) {
      std::ranges::copy_if(rules_, std::back_inserter(entry->second), [&](const Rule* rule) {
        return rule->op_types.empty() || std::ranges::count(rule->op_types, op_type) != 0;
      });
    }
    return entry->second;
  }

  void mark_readers_stale(const Wire& wire) {
    for (const Use& use : wire.uses()) stale_.insert(use.node);
  }

  void infer_again(Node& node) {
    std::vector<Fact> before;
    for (const Wire* wire : node.outputs()) before.push_back(wire ? wire->fact : Fact{});
    try {
      infer_node(node);
    } catch (const Error&) {
      // The node may lie in a branch that is never taken. If it does run, planning reports the fault.
      return;
    }
    for (size_t i = 0; i < before.size(); ++i) {
      if (node.output(i) && !tells_the_same(before[i], node.output(i)->fact))
        mark_readers_stale(*node.output(i));
    }
  }

  bool try_rule(const Rule& rule, Node& node) {
    Builder builder(graph_, &node, file_opset_);
    Wires results;
    try {
      results = rule.apply(node, builder);
    } catch (const NotKnownYet&) {  // NOLINT(bugprone-empty-catch): the rule declines.
    } catch (const Error&) {        // NOLINT(bugprone-empty-catch): as in infer_again().
    }
    // A faulty node in a branch may list outputs that its operator lacks.
    for (size_t i = results.size(); i < node.outputs().size(); ++i) {
      if (node.output(i) && !node.output(i)->is_unused()) results.clear();
    }
    added_ = builder.added();
    if (results.empty()) {
      for (size_t i = added_.size(); i-- > 0;) graph_.discard(*added_[i]);
    } else {
      replace(node, results);
    }
    for (Wire* constant : builder.constants()) {
      if (constant->is_unused()) constant->fact.constant.reset();
    }
    return !results.empty();
  }

  void replace(Node& node, const Wires& results) {
    if (file_opset_) pass_on_name(node, results.front());
    if (node.origins.empty()) node.origins = {node.label()};
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      Wire* old = node.output(i);
      if (!old || old->is_unused()) continue;
      Wire* result = results.at(i);
      if (!tells_the_same(old->fact, result->fact)) mark_readers_stale(*old);
      if (result->name.empty()) {
        result->name = old->name;
        if (file_opset_) result->extra_info_fields = old->extra_info_fields;
        if (file_opset_) result->declared = old->declared;
      }
      move_names(*old, *result);
      old->name.clear();
      graph_.replace_uses(old, result);
    }
    const std::vector<std::string> origins = erase_unread(node);
    const auto is_copy = [](const Node* added) { return !added->origins.empty(); };
    // Where a copy of one node does the work of all, as after folding into weights, it stands for all.
    if (added_.size() == 1 && is_copy(added_.front())) {
      for (const std::string& origin : origins) add_origin(added_.front()->origins, origin);
    }
    for (Node* added : added_) {
      if (!is_copy(added)) added->origins = origins;
    }
  }

  static void add_origin(std::vector<std::string>& origins, const std::string& origin) {
    if (origins.size() < kMostOrigins && std::ranges::count(origins, origin) == 0) origins.push_back(origin);
  }

  void pass_on_name(const Node& old, const Wire* result) const {
    Node* heir = result ? result->producer() : nullptr;
    if (std::ranges::count(added_, heir) == 0 || !heir->origins.empty()) return;
    heir->name = old.name;
    heir->extra_fields = old.extra_fields;
  }

  /// Erases a node, and then whatever only it or unread new nodes depended on. Returns their origins.
  std::vector<std::string> erase_unread(Node& root) {
    std::vector<std::string> origins;
    std::vector<Node*> candidates = added_;
    candidates.push_back(&root);
    std::unordered_set<const Node*> erased;
    while (!candidates.empty()) {
      Node* node = candidates.back();
      candidates.pop_back();
      const auto is_read = [](const Wire* wire) { return wire && !wire->is_unused(); };
      if (erased.contains(node) || std::ranges::any_of(node->outputs(), is_read)) continue;
      if (std::erase(added_, node) == 0) {
        for (const std::string& origin : origins_of(*node)) add_origin(origins, origin);
      }
      if (node->is("Transpose") && node->input(0)->fact.shape && node->output()->fact.shape)
        move_names(*node->output(), *node->input(0),
                   node->as<Transpose>()->perm(node->input(0)->fact.shape->size()));
      Wires wires = node->inputs();
      wires.insert(wires.end(), node->outputs().begin(), node->outputs().end());
      erased.insert(node);
      stale_.erase(node);
      graph_.erase(*node);
      for (Wire* wire : wires) {
        if (!wire || !wire->is_unused()) continue;
        if (wire->producer()) candidates.push_back(wire->producer());
        // Weights are freed at once, or rewriting would hold every version of them.
        if (!wire->producer() && !wire->is_graph_input()) wire->fact.constant.reset();
      }
    }
    return origins;
  }

  Graph& graph_;
  std::vector<const Rule*> rules_;
  std::optional<int> file_opset_;
  std::unordered_map<std::string, std::vector<const Rule*>> rules_by_type_;
  /// Nodes whose inputs' facts have changed since they were inferred.
  std::unordered_set<const Node*> stale_;
  /// What remains of the last rule's new nodes. They lie just before the next node of the sweep.
  std::vector<Node*> added_;
};

}  // namespace

RuleRegistration::RuleRegistration(Stage stage, std::initializer_list<Rule> rules) {
  std::vector<Rule>& all = registered_rules()[stage];
  all.insert(all.end(), rules.begin(), rules.end());
  std::ranges::sort(all, {}, &Rule::name);
}

void apply_rules(Graph& graph, Stage stage, const std::vector<Rule>& extra) {
  std::vector<const Rule*> rules;
  for (const auto& [owner, owned] : registered_rules()) {
    if (owner > stage || (owner > Stage::kSimplify && owner != stage)) continue;
    for (const Rule& rule : owned) rules.push_back(&rule);
  }
  for (const Rule& rule : extra) rules.push_back(&rule);
  Driver driver(graph, std::move(rules));
  for (int sweep = 0; sweep < kMostSweeps && driver.sweep(); ++sweep) graph.remove_unused();
}

const Rule& registered_rule(std::string_view name) {
  for (const auto& [stage, rules] : registered_rules()) {
    if (const auto found = std::ranges::find(rules, name, &Rule::name); found != rules.end()) return *found;
  }
  fail("there is no rule named '{}'", name);
}

bool apply_file_rules(Graph& graph, int opset, const std::vector<Rule>& rules) {
  std::vector<const Rule*> pointers;
  pointers.reserve(rules.size());
  for (const Rule& rule : rules) pointers.push_back(&rule);
  Driver driver(graph, std::move(pointers), opset);
  int sweeps = 0;
  while (sweeps < kMostSweeps && driver.sweep()) ++sweeps;
  return sweeps > 0;
}

std::vector<std::string> origins_of(const Node& node) {
  return node.origins.empty() ? std::vector{node.label()} : node.origins;
}

}  // namespace sardonyx
