// Rewrites of MatMul, Gemm and Einsum.
#include "optimizer/products.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "passes/core/arguments.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"

namespace sardonyx {
namespace {

/// The types for which runtimes have a Gemm.
bool suits_gemm(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kFloat32 || dtype == DType::kFloat64;
}

Wires fuse_gemm(const Node& node, Builder& builder) {
  static const Pattern a;
  static const Pattern b;
  static const Pattern bias;
  static const Pattern product = op("MatMul", {a, b});
  static const Pattern pattern = product + bias;
  const std::optional<Match> found = match(pattern, node);
  if (!found || builder.opset() < 7 || !suits_gemm(node.output()->fact.dtype) || rank_of((*found)[a]) != 2 ||
      rank_of((*found)[b]) != 2 || (*found)[bias] == (*found)[product] ||
      shape_of((*found)[product]) != shape_of(node.output()))
    return {};
  return {builder.add("Gemm", {(*found)[a], (*found)[b], (*found)[bias]})};
}

Wires fold_transpose_into_gemm(const Node& node, Builder& builder) {
  Wires inputs = node.inputs();
  Attributes attributes = node.attributes;
  for (const size_t side : {0, 1}) {
    const Node* transpose = produced_by(inputs[side], "Transpose");
    if (!transpose || attribute_or(*transpose, "perm", Ints{1, 0}) != Ints{1, 0} ||
        ((node.opset < 7 || transpose->attributes.empty()) && rank_of(inputs[side]) != 2))
      continue;
    const std::string_view flag = side == 0 ? "transA" : "transB";
    set_attribute(attributes, flag, int64_t{attribute_or<int64_t>(node, flag, 0) == 0});
    inputs[side] = transpose->input(0);
  }
  return inputs == node.inputs() ? Wires{} : Wires{builder.add("Gemm", inputs, std::move(attributes))};
}

/// "bhij,bhjk->bhik", with either operand's last two letters swapped, and any number of leading ones.
Wires einsum_as_product(const Node& node, Builder& builder) {
  auto equation = attribute_or<std::string>(node, "equation", "");
  std::erase(equation, ' ');
  const size_t rank = equation.find(',');
  if (node.inputs().size() != 2 || rank == std::string::npos || rank < 2 || equation.size() != 3 * rank + 3 ||
      equation.find("->") != 2 * rank + 1 || equation.find('.') != std::string::npos ||
      !suits_gemm(node.output()->fact.dtype))
    return {};
  const std::string result = equation.substr(2 * rank + 3);
  const size_t summed = equation.find_first_not_of(result);
  if (summed >= rank || std::unordered_set(result.begin(), result.end()).size() != rank) return {};
  // Einsum would broadcast a summed axis of length 1, which MatMul refuses.
  const size_t second = equation.find(equation[summed], rank) - (rank + 1);
  if (second >= rank || rank_of(node.input(0)) != rank || rank_of(node.input(1)) != rank) return {};
  const Dim& left = shape_of(node.input(0)).at(summed);
  const Dim& right = shape_of(node.input(1)).at(second);
  if (left != right && (left.name().empty() || left.name() != right.name())) return {};
  Ints swap = iota(rank);
  std::swap(swap[rank - 2], swap[rank - 1]);
  Wires operands = node.inputs();
  for (const size_t side : {0, 1}) {
    std::string wanted = result;
    wanted[rank - 1 - side] = equation[summed];
    const std::string given = equation.substr(side * (rank + 1), rank);
    if (given == wanted) continue;
    std::swap(wanted[rank - 2], wanted[rank - 1]);
    if (given != wanted) return {};
    operands[side] = builder.transpose(operands[side], swap);
  }
  return {builder.add("MatMul", operands)};
}

Wires put_constant_second(const Node& node, Builder& builder) {
  if (!node.input(0)->constant() || node.input(1)->constant()) return {};
  return builder.add_copy(node, {node.input(1), node.input(0)});
}

const RuleRegistration kRegistration{Stage::kOnRequest,
                                     {
                                         {"einsum_as_product", {"Einsum"}, einsum_as_product},
                                         {"fold_transpose_into_gemm", {"Gemm"}, fold_transpose_into_gemm},
                                         {"fuse_gemm", {"Add"}, fuse_gemm},
                                         {"put_constant_second", {"Add"}, put_constant_second},
                                     }};

constexpr size_t kProjections = 3;

/// MatMul nodes, in the graph's order.
using Projections = std::vector<Node*>;

/// The constant vector that the only reader of a product adds to each of its rows, or null.
Wire* bias_after(const Node& product) {
  if (!product.output()->has_one_use()) return nullptr;
  const Use& use = product.output()->uses().front();
  Wire* bias = use.node->is("Add") ? use.node->input(1 - use.input) : nullptr;
  const Shape row{product.input(1)->constant()->dim(1)};
  return bias && bias->constant() && bias->constant()->shape() == row ? bias : nullptr;
}

void merge(Graph& graph, int opset, const Projections& products) {
  Builder builder(graph, products.front(), opset);
  Wires weights;
  Wires biases;
  for (const Node* product : products) {
    weights.push_back(product->input(1));
    biases.push_back(bias_after(*product));
  }
  const bool has_biases = opset >= 7 && std::ranges::count(biases, nullptr) == 0;
  Wire* joined =
      builder
          .add_copy(*products.front(),
                    {products.front()->input(0), builder.compute("Concat", weights, {{"axis", int64_t{1}}})})
          .front();
  if (has_biases)
    joined = builder.add("Add", {joined, builder.compute("Concat", biases, {{"axis", int64_t{0}}})});

  const Ints sizes(kProjections, weights.front()->constant()->dim(1));
  const Attribute axis("axis", std::ssize(shape_of(joined)) - 1);
  const Wires parts = opset < 13
                          ? builder.add_many("Split", {joined}, {axis, {"split", sizes}}, kProjections)
                          : builder.add_many("Split", {joined, builder.ints(sizes)}, {axis}, kProjections);
  for (size_t i = 0; i < kProjections; ++i) {
    Node* last = has_biases ? products[i]->output()->uses().front().node : products[i];
    parts[i]->name = last->output()->name;
    graph.replace_uses(last->output(), parts[i]);
    if (has_biases) graph.discard(*last);
    graph.discard(*products[i]);
    for (Wire* replaced : {weights[i], biases[i]}) {
      if (replaced && replaced->is_unused() && !replaced->producer()) replaced->fact.constant.reset();
    }
  }
}

}  // namespace

bool merge_projections(Graph& graph, int opset) {
  const Builder builder(graph, nullptr, opset);
  std::vector<Projections> groups;
  std::unordered_map<const Wire*, std::vector<size_t>> groups_by_source;
  for (Node& node : graph.nodes()) {
    const Tensor* weights = node.is("MatMul") ? node.input(1)->constant() : nullptr;
    if (!weights || weights->rank() != 2 || weights->size() == 0 || !builder.may_rewrite(node.input(1)) ||
        !node.output()->fact.shape || node.input(0)->constant())
      continue;
    std::vector<size_t>& known = groups_by_source[node.input(0)];
    const auto same = std::ranges::find_if(known, [&](size_t group) {
      return groups[group].front()->input(1)->constant()->shape() == weights->shape();
    });
    if (same != known.end()) {
      groups[*same].push_back(&node);
    } else {
      known.push_back(groups.size());
      groups.push_back({&node});
    }
  }
  std::erase_if(groups, [](const Projections& group) { return group.size() != kProjections; });
  for (const Projections& group : groups) merge(graph, opset, group);
  return !groups.empty();
}

}  // namespace sardonyx
