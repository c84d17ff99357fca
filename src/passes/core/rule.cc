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

std::map<Stage, std::vector<RuleGroup>>& registered_groups() {
  static std::map<Stage, std::vector<RuleGroup>> groups;
  return groups;
}

/// In the order in which they are tried.
const std::vector<const Rule*>& rules_of(Stage stage) {
  static const auto ordered = [] {
    std::map<Stage, std::vector<const Rule*>> rules;
    for (const auto& [owner, groups] : registered_groups()) {
      if (owner != Stage::kOnRequest) rules[owner] = in_order_of_priority(groups);
    }
    return rules;
  }();
  return ordered.at(stage);
}

void require_separate_operators(const RuleGroup& first, const RuleGroup& second) {
  for (const Rule& a : first.rules) {
    for (const Rule& b : second.rules) {
      const bool meet = a.op_types.empty() || b.op_types.empty() ||
                        std::ranges::find_first_of(a.op_types, b.op_types) != a.op_types.end();
      require(!meet, "the rules {} and {} are tried at the same operator, so their priorities must differ",
              a.name, b.name);
    }
  }
}

bool tells_the_same(const Fact& a, const Fact& b) {
  return a.kind == b.kind && a.dtype == b.dtype && a.shape == b.shape && a.elements == b.elements &&
         a.constant.has_value() == b.constant.has_value();
}

class Driver {
 public:
  Driver(Graph& graph, std::vector<const Rule*> rules, std::optional<int> file_opset = std::nullopt)
      : graph_(graph), rules_(std::move(rules)), file_opset_(file_opset) {}

  /// What stops these rules is of no interest: they look at shapes before they know that there is work to do.
  void keep_quiet_about(const std::vector<const Rule*>& rules) { quiet_.insert(rules.begin(), rules.end()); }

  /// Returns whether any rule fired.
  bool sweep() {
    // Each node is tried again, perhaps with another outcome.
    declined_.clear();
    bool changed = false;
    // Rules that undid one another would otherwise never stop.
    size_t firings_left = kMostFiringsPerNode * (graph_.nodes().size() + kMostFiringsPerNode);
    for (auto position = graph_.nodes().begin(); position != graph_.nodes().end();) {
      Node& node = *position++;
      if (stale_.erase(&node)) infer_again(node);
      const auto declined_before = std::ssize(declined_);
      for (const Rule* rule : rules_for(node.op_type)) {
        if (!rule->op_types.empty() && !node.is(node.op_type)) continue;
        if (firings_left == 0 || !try_rule(*rule, node)) continue;
        --firings_left;
        // The node has gone, so the rules before this one have had their last try.
        overtaken_.insert(overtaken_.end(), declined_.begin() + declined_before, declined_.end());
        declined_.resize(declined_before);
        std::advance(position, -std::ssize(added_));
        changed = true;
        break;
      }
    }
    return changed;
  }

  /// `was_cut_short` if the last sweep still changed the graph.
  void log_declines(bool was_cut_short) {
    DeclineLog::add(std::move(overtaken_));
    DeclineLog::add(std::move(declined_));
    if (!was_cut_short) return;
    last_firing_.reason =
        format_text("rewriting stopped after {} sweeps, while this rule was still firing", kMostSweeps);
    DeclineLog::add({last_firing_});
  }

  /// From now on, remembers where a rule last fired.
  void watch_firings() { watches_firings_ = true; }

 private:
  static DeclinedRewrite entry_for(const Rule& rule, const Node& node, std::string reason) {
    return {.rule = std::string(rule.name),
            .node = node.origins.empty() ? node.label() : node.origins.front(),
            .op_type = node.op_type,
            .reason = std::move(reason)};
  }

  static Proposal ask(const Rule& rule, const Node& node, Builder& builder) {
    try {
      return rule.apply(node, builder);
    } catch (const NotKnownYet&) {
      return Decline{"a shape or value that it needs is not known on loading"};
    } catch (const Error& error) {
      // As in infer_again(), the node may never run.
      return Decline{error.what()};
    }
  }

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
    Proposal proposal = ask(rule, node, builder);
    Wires& results = proposal.results;
    if (!proposal.decline.reason.empty() && !quiet_.contains(&rule))
      declined_.push_back(entry_for(rule, node, std::move(proposal.decline.reason)));
    // A faulty node in a branch may list outputs that its operator lacks.
    for (size_t i = results.size(); i < node.outputs().size(); ++i) {
      if (node.output(i) && !node.output(i)->is_unused()) results.clear();
    }
    added_ = builder.added();
    if (results.empty()) {
      for (size_t i = added_.size(); i-- > 0;) graph_.discard(*added_[i]);
    } else {
      if (watches_firings_) last_firing_ = entry_for(rule, node, {});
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
  std::unordered_set<const Rule*> quiet_;
  /// In the current sweep, at nodes that are still there.
  std::vector<DeclinedRewrite> declined_;
  /// In any sweep, at nodes that a later rule then replaced.
  std::vector<DeclinedRewrite> overtaken_;
  bool watches_firings_ = false;
  DeclinedRewrite last_firing_;
};

}  // namespace

RuleRegistration::RuleRegistration(Stage stage, Priority priority, std::initializer_list<Rule> rules) {
  registered_groups()[stage].push_back({priority, rules});
}

std::vector<const Rule*> in_order_of_priority(const std::vector<RuleGroup>& groups) {
  std::map<int, std::vector<const RuleGroup*>, std::greater<>> by_priority;
  for (const RuleGroup& group : groups) {
    std::vector<const RuleGroup*>& equals = by_priority[group.priority.value];
    for (const RuleGroup* other : equals) require_separate_operators(*other, group);
    equals.push_back(&group);
  }
  std::vector<const Rule*> rules;
  for (const auto& [priority, equals] : by_priority) {
    for (const RuleGroup* group : equals) {
      for (const Rule& rule : group->rules) rules.push_back(&rule);
    }
  }
  return rules;
}

void apply_rules(Graph& graph, Stage stage, const std::vector<Rule>& extra) {
  std::vector<const Rule*> rules;
  const auto add = [&](Stage owner) { std::ranges::copy(rules_of(owner), std::back_inserter(rules)); };
  add(Stage::kLower);
  if (stage != Stage::kLower) add(Stage::kSimplify);
  if (stage != Stage::kLower && stage != Stage::kSimplify) add(stage);
  for (const Rule& rule : extra) rules.push_back(&rule);

  Driver driver(graph, std::move(rules));
  for (const Stage routine : {Stage::kLower, Stage::kSimplify, Stage::kLayout})
    driver.keep_quiet_about(rules_of(routine));
  bool changed = true;
  for (int sweep = 1; changed && sweep <= kMostSweeps; ++sweep) {
    if (sweep == kMostSweeps) driver.watch_firings();
    changed = driver.sweep();
    if (changed) graph.remove_unused();
  }
  driver.log_declines(changed);
}

const Rule& registered_rule(std::string_view name) {
  static const auto by_name = [] {
    std::multimap<std::string_view, const Rule*> rules;
    for (const auto& [stage, groups] : registered_groups()) {
      for (const RuleGroup& group : groups) {
        for (const Rule& rule : group.rules) rules.emplace(rule.name, &rule);
      }
    }
    return rules;
  }();
  require(by_name.count(name) == 1, "{} rules are named '{}'", by_name.count(name), name);
  return *by_name.find(name)->second;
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

}  // namespace sardonyx
