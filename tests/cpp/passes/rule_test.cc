#include "passes/core/rule.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.h"

namespace sardonyx {
namespace {

std::vector<std::string_view> names_in_order(const std::vector<RuleGroup>& groups) {
  std::vector<std::string_view> names;
  for (const Rule* rule : in_order_of_priority(groups)) names.push_back(rule->name);
  return names;
}

TEST(RuleOrder, FollowsPrioritiesAndListsButNotNamesOrRegistration) {
  std::vector<RuleGroup> groups = {{Priority{1}, {{"b", {"Mul"}}, {"a", {"Mul"}}}},
                                   {Priority{2}, {{"y", {"Mul"}}, {"z", {}}}}};
  const std::vector<std::string_view> expected = {"y", "z", "b", "a"};
  EXPECT_EQ(names_in_order(groups), expected);
  std::ranges::reverse(groups);
  EXPECT_EQ(names_in_order(groups), expected);
}

TEST(RuleOrder, EqualPrioritiesMayNotShareAnOperator) {
  const RuleGroup products{Priority{1}, {{"a", {"Mul", "Div"}}}};
  EXPECT_EQ(names_in_order({products, {Priority{1}, {{"b", {"Add"}}}}}).size(), 2U);
  EXPECT_THROW(names_in_order({products, {Priority{1}, {{"b", {"Div"}}}}}), Error);
  EXPECT_THROW(names_in_order({products, {Priority{1}, {{"everywhere", {}}}}}), Error);
}

TEST(Driver, TellsWhenItStopsBeforeTheRulesDo) {
  Graph graph;
  Wire* input = graph.add_wire("x");
  input->fact.dtype = DType::kFloat32;
  graph.add_input(input);
  graph.add_output({"y", Builder(graph).add("Neg", {input})});
  // It fires once in each sweep, since it passes over the node that it has just made.
  const auto restless = [fires = false](const Node& node, Builder& builder) mutable {
    fires = !fires;
    return fires ? builder.add_copy(node, node.inputs()) : Wires{};
  };
  std::vector<DeclinedRewrite> declined;
  const DeclineLog log(declined);
  apply_rules(graph, Stage::kLower);
  EXPECT_TRUE(declined.empty());
  apply_rules(graph, Stage::kLower, {{"restless", {"Neg"}, restless}});
  ASSERT_EQ(declined.size(), 1U);
  EXPECT_EQ(declined.front().rule, "restless");
  EXPECT_NE(declined.front().reason.find("stopped after 4 sweeps"), std::string::npos);
}

}  // namespace
}  // namespace sardonyx
