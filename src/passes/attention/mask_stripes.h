#pragma once

#include <map>
#include <span>

#include "base/function_ref.h"
#include "ops/core/builder.h"
#include "passes/attention/mask_elements.h"

// Evaluates a mask as a function of the distance from query to key.
namespace sardonyx::masks {

/// A value that depends on the query only through the diagonal `key - query`, and changes at few of those.
/// Each stripe's value is a scalar or has the axes of the scores, with a length of 1 for the queries.
struct Stripes {
  /// The first diagonal of each stripe but the first. They never fall, whatever the lengths are.
  Dims cuts;
  Wires values;

  /// For a diagonal that is certain to lie in one stripe, such as one of all_cuts().
  Wire* at(const Dim& diagonal) const;
};

/// The diagonals at which any of these changes, in order. Throws Unreadable if that is not certain.
Dims all_cuts(std::span<const Stripes> masks);

/// Reads the masks of one attention, and builds the nodes that give their stripes. Equal constants, and equal
/// operations on equal values, are one wire. It throws Unreadable.
class StripeReader {
 public:
  /// `scores` is [sample, head, query, key]. Without a `past`, it takes the one that the first symbolic cut
  /// has.
  StripeReader(Builder& builder, const Graph& graph, Dims scores, std::optional<Dim> past);

  Stripes read(Wire* mask);
  /// Each cut is a number, or this plus a number.
  Dim past() const { return past_.value_or(0); }
  const Tracer& tracer() const { return tracer_; }

 private:
  using Combination = FunctionRef<Wire*(const Wires&)>;

  Stripes read(Element element, int depth);
  Stripes read_anew(const Element& element, int depth);
  Wire* shared_by_queries(const Element& element);
  Stripes read_matrix(const Element& element);
  Stripes read_triangle(const Element& element, int depth);
  Stripes read_joined(const Element& element, int depth);
  std::optional<Stripes> read_comparison(const Element& element);
  std::optional<Stripes> is_below(Element left, Element right, int64_t margin);
  std::optional<Stripes> is_negative(const Position& position);

  Dim cut_at(const Dim& distance);
  static Stripes combine(std::span<const Stripes> operands, Combination combination);
  Stripes join(const Stripes& a, const Stripes& b, bool needs_both);
  Wire* apply(const Node& node, const Wires& inputs);
  Wire* scalar(const Tensor& tensor, int64_t index = 0);
  Wire* truth(bool value);

  Builder& builder_;
  Dims scores_;
  std::optional<Dim> past_;
  bool has_changed_zero_ = false;
  /// Has zero for each length of the graph's inputs.
  SymbolValues at_zero_;
  Tracer tracer_;
  std::vector<std::pair<Element, Stripes>> read_;
  std::map<std::pair<const Node*, Wires>, Wire*> applied_;
  std::map<std::pair<DType, std::string>, Wire*> scalars_;
};

}  // namespace sardonyx::masks
