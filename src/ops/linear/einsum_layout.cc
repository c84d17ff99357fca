#include "ops/linear/einsum_layout.h"

#include <algorithm>
#include <cmath>

#include "ops/core/formula.h"

namespace sardonyx::einsum {
namespace {

/// Whether a wire is a constant, or a few steps from constants, as dequantised weights are.
bool is_weight(const Wire* wire, int steps = 3) {
  if (!wire || wire->constant()) return true;
  const Node* node = wire->producer();
  return node && steps > 0 && !node->inputs().empty() &&
         std::ranges::all_of(node->inputs(), [&](const Wire* input) { return is_weight(input, steps - 1); });
}

/// Estimates the time of a product, in that of transposing one element.
class CostModel {
 public:
  CostModel(const Operand& left, const Operand& right, const Labels& result)
      : left_(left), right_(right), result_(result) {}

  double operator()(const ProductLayout& layout) const {
    constexpr double kCostOfProduct = 64;
    constexpr double kCostOfPacking = 0.25;
    constexpr double kTileRows = 4;
    constexpr double kTileColumns = 16;
    const auto padded = [](double length, double tile) { return std::ceil(length / tile) * tile; };
    const auto& [swaps, batch, row_labels, depth_labels, column_labels] = layout;

    // With a single right matrix, all rows make one product.
    const bool is_single = among(batch, right_.labels).empty();
    const double count = is_single ? 1 : size(batch);
    const double rows = size(row_labels) * (is_single ? size(batch) : 1);
    const double depth = size(depth_labels);
    const double columns = size(column_labels);
    const double vectors = columns == 1 ? padded(depth, kTileColumns) : depth * padded(columns, kTileColumns);
    const bool is_packed = is_single && is_weight(right_.wire);
    const double packing = is_packed ? 0 : kCostOfPacking * depth * columns;
    double cost = count * (kCostOfProduct + packing + padded(rows, kTileRows) * vectors / kTileColumns);

    if (!is_weight(left_.wire)) cost += moving(left_.labels, batch + row_labels + depth_labels);
    if (!is_weight(right_.wire)) cost += moving(right_.labels, batch + depth_labels + column_labels);
    return cost + moving(result_, batch + row_labels + column_labels);
  }

 private:
  double length(int64_t label) const {
    constexpr double kUsualLength = 32;
    double greatest = 1;
    for (const Operand* operand : {&left_, &right_}) {
      if (!has(operand->labels, label)) continue;
      const Dim& dim = formula::shape_of(operand->wire)[position(operand->labels, label)];
      greatest = std::max(greatest, dim.is_known() ? static_cast<double>(dim.value()) : kUsualLength);
    }
    return greatest;
  }

  double size(const Labels& labels) const {
    double product = 1;
    for (const int64_t label : labels) product *= length(label);
    return product;
  }

  double moving(Labels labels, const Labels& order) const {
    std::erase_if(labels, [&](int64_t label) { return length(label) == 1; });
    return labels == among(order, labels) ? 0 : size(labels);
  }

  const Operand& left_;
  const Operand& right_;
  const Labels& result_;
};

/// Whether an operand has all the labels of a batch or none. A GPU's library takes no other broadcast.
bool has_one_stride(const Operand& operand, const Labels& batch) {
  const size_t own = among(batch, operand.labels).size();
  return own == 0 || own == batch.size();
}

/// Moves the last labels of `labels` to the result, as long as they are among `group`.
Labels take_ending(Labels& labels, const Labels& group) {
  auto first = labels.end();
  while (first != labels.begin() && has(group, *(first - 1))) --first;
  Labels ending(first, labels.end());
  labels.erase(first, labels.end());
  return ending;
}

}  // namespace

bool has(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

int64_t position(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

Labels operator+(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Labels among(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int64_t label) { return !has(others, label); });
  return labels;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int64_t label) { return has(others, label); });
  return labels;
}

Labels in_order_of(const Labels& order, const Labels& labels) {
  Labels ordered;
  for (const int64_t label : order) {
    if (has(labels, label) && !has(ordered, label)) ordered.push_back(label);
  }
  return ordered;
}

ProductLayout choose_layout(const Operand& first, const Operand& second, const Labels& kept) {
  const Labels result = in_order_of(kept, first.labels + second.labels);
  ProductLayout best{};
  double least = 0;
  for (const bool swaps : {false, true}) {
    const Operand& left = swaps ? second : first;
    const Operand& right = swaps ? first : second;
    const Labels shared = among(left.labels, right.labels);
    // The largest matrices that the operands allow.
    const ProductLayout largest{.swaps = swaps,
                                .batch = among(shared, kept),
                                .rows = without(left.labels, shared),
                                .depth = without(shared, kept),
                                .columns = without(right.labels, shared)};
    // The largest that give the result in its own order.
    ProductLayout ordered = largest;
    ordered.batch = result;
    ordered.columns = take_ending(ordered.batch, largest.columns);
    ordered.rows = take_ending(ordered.batch, largest.rows);

    const CostModel cost_of(left, right, result);
    for (const ProductLayout& layout : {largest, ordered}) {
      if (!has_one_stride(left, layout.batch) || !has_one_stride(right, layout.batch)) continue;
      const double cost = cost_of(layout);
      if (!best.depth.empty() && cost >= least) continue;
      best = layout;
      least = cost;
    }
  }
  return best;
}

}  // namespace sardonyx::einsum
