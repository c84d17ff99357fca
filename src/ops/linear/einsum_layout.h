#pragma once

#include "graph/graph.h"

// The axes of an Einsum's operands, and how two operands become those of a MatMul.
namespace sardonyx::einsum {

/// One for each axis: a letter's ASCII value, or for an axis under the ellipsis its negative distance from
/// the ellipsis's end.
using Labels = Ints;

bool has(const Labels& labels, int64_t label);
int64_t position(const Labels& labels, int64_t label);
Labels operator+(Labels a, const Labels& b);
Labels among(Labels labels, const Labels& others);
Labels without(Labels labels, const Labels& others);
/// Those of `order` that are among `labels`, each once.
Labels in_order_of(const Labels& order, const Labels& labels);

struct Operand {
  Wire* wire;
  Labels labels;
};

/// A product of [batch, rows, depth] by [batch, depth, columns]. An operand that lacks the batch is
/// broadcast.
struct ProductLayout {
  /// Whether the second operand goes on the left.
  bool swaps;
  Labels batch;
  Labels rows;
  Labels depth;
  Labels columns;
};

/// Weighs the cost of transposing against that of small products. The result should have the labels that are
/// `kept`, in their order. The operands share all their other labels.
ProductLayout choose_layout(const Operand& first, const Operand& second, const Labels& kept);

}  // namespace sardonyx::einsum
