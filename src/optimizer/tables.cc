#include "optimizer/tables.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/convert.h"
#include "base/dtype.h"
#include "passes/core/arguments.h"
#include "passes/core/pattern.h"
#include "passes/precision/roles.h"

namespace sardonyx {
namespace {

constexpr size_t kMostListedRows = 1024;

struct Table {
  const Wire* wire;
  size_t axis;
};

/// The tables that an input indexes, perhaps after being moved or cast.
std::vector<Table> tables_of(const Wire* input) {
  std::vector<Table> tables;
  std::unordered_set<const Wire*> seen;
  for (std::vector<const Wire*> pending{input}; !pending.empty();) {
    const Wire* wire = pending.back();
    pending.pop_back();
    if (!wire || !seen.insert(wire).second) continue;
    for (const auto& [node, position] : wire->uses()) {
      const Wire* data = node->input(0);
      if (node->is("Gather") && position == 1) {
        if (!data->fact.shape) continue;
        const size_t axis = normalize_axis(attribute_or<int64_t>(*node, "axis", 0), rank_of(data));
        if (shape_of(data)[axis].is_known()) tables.push_back({data, axis});
      } else if ((position == 0 || node->is("Concat") || node->is("Where")) &&
                 (node->is("Cast") || operator_role(*node) == PrecisionRole::kMovement)) {
        pending.insert(pending.end(), node->outputs().begin(), node->outputs().end());
      }
    }
  }
  return tables;
}

/// Adds the sum of each row's squares.
void add_sizes(const Table& table, std::vector<double>& sizes) {
  const std::optional<Tensor>& stored =
      table.wire->default_value ? table.wire->default_value : table.wire->fact.constant;
  if (!stored || stored->dtype() != DType::kFloat32 || stored->size() == 0) return;
  const std::span<const float> values = stored->values<float>();
  const size_t rows = stored->dim(table.axis);
  const size_t width = element_count(Shape(stored->shape().begin() + table.axis + 1, stored->shape().end()));
  for (size_t start = 0; start < values.size(); start += width) {
    const size_t row = start / width % rows;
    if (row >= sizes.size()) continue;
    for (const double value : values.subspan(start, width))
      sizes[row] += std::isfinite(value) ? value * value : 0;
  }
}

}  // namespace

std::map<std::string, TableUse> find_tables(const Graph& graph) {
  std::map<std::string, TableUse> found;
  for (const Wire* input : graph.inputs()) {
    const std::vector<Table> tables = input->default_value ? std::vector<Table>{} : tables_of(input);
    if (tables.empty()) continue;
    TableUse& use = found[input->name];
    use.length = INT64_MAX;
    for (const Table& table : tables)
      use.length = std::min(use.length, shape_of(table.wire)[table.axis].value());
    // Only a stored table bounds the memory that its rows' sizes take.
    const auto is_stored = [](const Table& table) {
      return (table.wire->default_value || table.wire->constant()) && product(shape_of(table.wire)) != 0;
    };
    if (std::ranges::none_of(tables, is_stored)) continue;
    std::vector<double> sizes(use.length);
    for (const Table& table : tables) add_sizes(table, sizes);
    use.largest_rows = iota(sizes.size());
    std::ranges::stable_sort(use.largest_rows, std::greater(), [&](int64_t row) { return sizes[row]; });
    use.largest_rows.resize(std::min(sizes.size(), kMostListedRows));
  }
  return found;
}

}  // namespace sardonyx
