#include "cpu/product/turned_products.h"

#include "ops/shape/transpose.h"
#include "passes/core/pattern.h"
#include "passes/core/rule.h"

namespace sardonyx::cpu {
namespace {

Wires turn_thin_product(const Node& node, Builder& builder) {
  constexpr int64_t kMostRows = 16;
  constexpr int64_t kLeastColumnsOfRow = 16;
  const Node* turn = produced_by(node.input(1), "Transpose");
  if (!turn || !node.input(1)->has_one_use() || rank_of(node.input(0)) != 2 || rank_of(node.input(1)) != 2 ||
      turn->as<Transpose>()->perm(2) != Ints{1, 0})
    return {};
  // Only a fixed number of rows may choose the order of a sum, since they might be a batch.
  const Dim& rows = shape_of(node.input(0)).front();
  const Dim& columns = shape_of(node.input(1)).back();
  if (!rows.is_known() || rows.value() > kMostRows || rows == 0 ||
      (columns.is_known() ? columns.value() < kLeastColumnsOfRow * rows.value() : rows != 1))
    return {};
  Wire* product = builder.add("MatMul", {turn->input(0), builder.transpose(node.input(0), {1, 0})});
  return {builder.transpose(product, {1, 0})};
}

}  // namespace

void turn_thin_products(Graph& graph) {
  apply_rules(graph, Stage::kLower, {{"turn_thin_product", {"MatMul"}, turn_thin_product}});
}

}  // namespace sardonyx::cpu
