#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "ops/core/formula.h"
#include "passes/core/decline.h"

namespace sardonyx {

/// Nodes to look for, written as an expression:
///   const Pattern x;
///   const Pattern gelu = x * (op("Erf", {x / std::numbers::sqrt2}) + 1.0) * 0.5;
/// A pattern that appears twice must match the same wire. Sums and products match in any order and grouping.
class Pattern {
 public:
  /// Any wire.
  Pattern();
  /// A constant with one element, equal to `value` as nearly as its type, or float32, can be. It may have any
  /// rank, so a rule that drops it checks that the result's rank stays the same.
  Pattern(double value);  // NOLINT(google-explicit-constructor): numbers stand in patterns.

  struct Term;
  explicit Pattern(std::shared_ptr<const Term> term) : term_(std::move(term)) {}
  const Term* term() const { return term_.get(); }

 private:
  std::shared_ptr<const Term> term_;
};

/// Any constant.
Pattern any_constant();
/// Any constant with one element.
Pattern any_scalar();
/// Output 0 of a standard or internal operator whose first inputs match. It may have more.
Pattern op(std::string op_type, std::vector<Pattern> inputs);
/// The first that matches.
Pattern one_of(std::vector<Pattern> alternatives);
Pattern operator+(const Pattern& a, const Pattern& b);
Pattern operator*(const Pattern& a, const Pattern& b);
Pattern operator-(const Pattern& a, const Pattern& b);
Pattern operator/(const Pattern& a, const Pattern& b);

class Match {
 public:
  /// Null for a pattern in an alternative that was not taken, and for a part of a longer sum or product.
  Wire* operator[](const Pattern& pattern) const;
  /// The node that a matched operator pattern stands for.
  const Node& node(const Pattern& pattern) const { return *(*this)[pattern]->producer(); }
  /// The value of a matched one-element constant.
  double scalar(const Pattern& pattern) const;

 private:
  friend class Matcher;
  std::vector<std::pair<const Pattern::Term*, Wire*>> bindings_;
  std::vector<const Node*> nodes_;
};

/// A match, or else the Decline for a rule to return.
struct MatchResult : std::optional<Match> {
  Decline decline;
};

/// Matches a pattern whose result is output 0 of `root`. Fails if something outside the pattern reads one of
/// its intermediate values, since that value would have to be computed anyway.
MatchResult match(const Pattern& pattern, const Node& root);

/// The value of a numeric constant with one element.
std::optional<double> scalar_value(const Wire* wire);
/// The producer of a wire, if it is the standard or internal operator of that name.
const Node* produced_by(const Wire* wire, std::string_view op_type);
/// Throw NotKnownYet, which makes a rule decline, if the rank is unknown.
using formula::shape_of;
inline size_t rank_of(const Wire* wire) { return shape_of(wire).size(); }

}  // namespace sardonyx
