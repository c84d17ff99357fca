#include "passes/core/pattern.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/convert.h"
#include "base/dtype.h"
#include "base/function_ref.h"

namespace sardonyx {

struct Pattern::Term {
  enum class Kind { kAny, kConstant, kScalar, kNumber, kOperator, kChain, kOneOf };
  Kind kind = Kind::kAny;
  std::string op_type;
  std::vector<Pattern> parts;
  double number = 0;
};

namespace {

using Term = Pattern::Term;
using Kind = Term::Kind;

Pattern make(Term term) { return Pattern(std::make_shared<const Term>(std::move(term))); }

Pattern chain(const std::string& op_type, const Pattern& a, const Pattern& b) {
  Term joined{Kind::kChain, op_type};
  for (const Pattern& side : {a, b}) {
    const Term& term = *side.term();
    if (term.kind == Kind::kChain && term.op_type == op_type) {
      joined.parts.insert(joined.parts.end(), term.parts.begin(), term.parts.end());
    } else {
      joined.parts.push_back(side);
    }
  }
  return make(std::move(joined));
}

bool is_number(const Wire* wire, double number) {
  const std::optional<double> value = scalar_value(wire);
  if (!value) return false;
  if (*value == number) return true;
  if (!is_float(wire->fact.dtype) || number == std::round(number)) return false;
  // Exporters print some constants with a digit less than float32 holds.
  constexpr double kTolerance = 3e-7;
  // A constant that has been widened keeps the type of the file as its declared one.
  const DType stored =
      wire->declared && is_float(wire->declared->dtype) ? wire->declared->dtype : wire->fact.dtype;
  return std::abs(*value - number) <= kTolerance * std::abs(number) ||
         *value == to_double(scalar_tensor(stored, number));
}

}  // namespace

/// Backtracks: each function tries every way to match its part, and calls `rest` to see if the others follow.
class Matcher {
 public:
  using Rest = FunctionRef<bool()>;

  MatchResult run(const Pattern& pattern, const Node& root) {
    MatchResult result;
    const Wire* shared = nullptr;
    const auto is_self_contained = [&] {
      shared = value_read_outside(root);
      return shared == nullptr;
    };
    if (match_wire(pattern, root.output(), is_self_contained)) {
      result.emplace(std::move(match_));
    } else if (shared) {
      result.decline = has_another_reader(*shared);
    }
    return result;
  }

 private:
  /// An intermediate value that something outside the match reads, or null.
  const Wire* value_read_outside(const Node& root) const {
    const auto is_inside = [&](const Use& use) { return std::ranges::count(match_.nodes_, use.node) != 0; };
    for (const Node* node : match_.nodes_) {
      if (node == &root) continue;
      for (const Wire* wire : node->outputs()) {
        if (wire && (wire->is_graph_output() || !std::ranges::all_of(wire->uses(), is_inside))) return wire;
      }
    }
    return nullptr;
  }

  bool match_wire(const Pattern& pattern, Wire* wire, Rest rest) {
    if (!wire) return false;
    if (const Wire* bound = match_[pattern]; bound && pattern.term()->kind != Kind::kNumber)
      return bound == wire && rest();
    match_.bindings_.emplace_back(pattern.term(), wire);
    if (match_term(*pattern.term(), wire, rest)) return true;
    match_.bindings_.pop_back();
    return false;
  }

  bool match_term(const Term& term, Wire* wire, Rest rest) {
    switch (term.kind) {
      case Kind::kAny: return rest();
      case Kind::kConstant: return wire->constant() && rest();
      case Kind::kScalar: return scalar_value(wire) && rest();
      case Kind::kNumber: return is_number(wire, term.number) && rest();
      case Kind::kOneOf:
        return std::ranges::any_of(term.parts,
                                   [&](const Pattern& part) { return match_wire(part, wire, rest); });
      case Kind::kOperator:
        return enter(term, wire, [&] { return match_inputs(term, *wire->producer(), 0, rest); });
      case Kind::kChain: return match_chain(term, (1U << term.parts.size()) - 1, wire, rest);
    }
    return false;
  }

  /// Counts the wire's producer into the match, if it is the term's operator.
  bool enter(const Term& term, const Wire* wire, Rest rest) {
    const Node* node = produced_by(wire, term.op_type);
    if (!node || node->output() != wire) return false;
    match_.nodes_.push_back(node);
    if (rest()) return true;
    match_.nodes_.pop_back();
    return false;
  }

  bool match_inputs(const Term& term, const Node& node, size_t index, Rest rest) {
    if (index == term.parts.size()) return rest();
    return match_wire(term.parts[index], node.input(index),
                      [&] { return match_inputs(term, node, index + 1, rest); });
  }

  /// Matches the sum or product of the parts in the bit set `parts`.
  bool match_chain(const Term& term, unsigned parts, Wire* wire, Rest rest) {
    if (std::has_single_bit(parts)) return match_wire(term.parts[std::countr_zero(parts)], wire, rest);
    return enter(term, wire, [&] {
      const Node& node = *wire->producer();
      for (unsigned left = (parts - 1) & parts; left != 0; left = (left - 1) & parts) {
        const auto match_right = [&] { return match_chain(term, parts & ~left, node.input(1), rest); };
        if (match_chain(term, left, node.input(0), match_right)) return true;
      }
      return false;
    });
  }

  Match match_;
};

Pattern::Pattern() : Pattern(make({})) {}
Pattern::Pattern(double value) : Pattern(make({.kind = Kind::kNumber, .number = value})) {}
Pattern any_constant() { return make({Kind::kConstant}); }
Pattern any_scalar() { return make({Kind::kScalar}); }
Pattern op(std::string op_type, std::vector<Pattern> inputs) {
  return make({Kind::kOperator, std::move(op_type), std::move(inputs)});
}
Pattern one_of(std::vector<Pattern> alternatives) {
  return make({Kind::kOneOf, "", std::move(alternatives)});
}
Pattern operator+(const Pattern& a, const Pattern& b) { return chain("Add", a, b); }
Pattern operator*(const Pattern& a, const Pattern& b) { return chain("Mul", a, b); }
Pattern operator-(const Pattern& a, const Pattern& b) { return op("Sub", {a, b}); }
Pattern operator/(const Pattern& a, const Pattern& b) { return op("Div", {a, b}); }

Wire* Match::operator[](const Pattern& pattern) const {
  for (const auto& [term, wire] : bindings_) {
    if (term == pattern.term()) return wire;
  }
  return nullptr;
}

double Match::scalar(const Pattern& pattern) const { return scalar_value((*this)[pattern]).value(); }

MatchResult match(const Pattern& pattern, const Node& root) { return Matcher().run(pattern, root); }

std::optional<double> scalar_value(const Wire* wire) {
  const Tensor* tensor = wire ? wire->constant() : nullptr;
  if (!tensor || tensor->size() != 1 || tensor->dtype() == DType::kString || is_complex(tensor->dtype()))
    return std::nullopt;
  return to_double(*tensor);
}

const Node* produced_by(const Wire* wire, std::string_view op_type) {
  return wire && wire->producer() && wire->producer()->is(op_type) ? wire->producer() : nullptr;
}

}  // namespace sardonyx
