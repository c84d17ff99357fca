#include "graph/dim.h"

#include <algorithm>
#include <atomic>
#include <map>

#include "base/error.h"

namespace sardonyx {
namespace {

enum class Origin : uint64_t { kFresh = 1, kSum, kProduct, kQuotient, kMin, kMax, kBroadcast };

struct Symbol {
  /// A digest of how the symbol was derived. Two symbols are the same if their ids are.
  uint64_t id = 0;
  std::string name;
  int64_t hint = 0;
  bool nonnegative = true;
  /// For the result of broadcasting: the digests of the lengths that went into it, sorted.
  std::vector<uint64_t> broadcast_of;
  /// For the minimum of a length and a positive constant: the digest of that length.
  std::optional<uint64_t> cap_of;
  /// How its value follows from `left` and `right`. kFresh if that is not known.
  Origin origin = Origin::kFresh;
  Dim left;
  Dim right;
  int depth = 0;
};

using SymbolPtr = std::shared_ptr<const Symbol>;

struct Term {
  int64_t coefficient = 0;
  /// Sorted by id; empty for the constant term.
  std::vector<SymbolPtr> factors;
};

using Terms = std::vector<Term>;

// Keeps the cost of one operation bounded however long the model is.
constexpr size_t kMaxTerms = 16;
constexpr size_t kMaxFactors = 8;
// Evaluating and freeing a symbol recurse through those that it was derived from.
constexpr int kMostDepth = 96;

uint64_t mix(uint64_t seed, uint64_t value) {
  uint64_t bits = (seed * 0x9e3779b97f4a7c15U) ^ (value + 0x632be59bd9b4e019U);
  for (int round = 0; round < 2; ++round) bits = (bits ^ (bits >> 31)) * 0xd6e8feb86659fd93U;
  return bits ^ (bits >> 32);
}

bool by_id(const SymbolPtr& a, const SymbolPtr& b) { return a->id < b->id; }

int64_t floor_quotient(int64_t a, int64_t b) {
  if (b == -1) return static_cast<int64_t>(-static_cast<uint64_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t combine(Origin origin, int64_t a, int64_t b) {
  switch (origin) {
    case Origin::kSum: return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
    case Origin::kProduct: return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
    case Origin::kQuotient: return b == 0 ? 0 : floor_quotient(a, b);
    case Origin::kMin: return std::min(a, b);
    case Origin::kMax: return std::max(a, b);
    default: return a == 1 ? b : a;
  }
}

/// Hints only steer cost models, so they may be clamped to stay clear of overflow.
int64_t clamp_hint(double hint) { return static_cast<int64_t>(std::clamp(hint, -1e15, 1e15)); }

}  // namespace

struct Dim::Polynomial {
  Terms terms;
  uint64_t digest = 0;
};

struct Algebra {
  static Terms terms(const Dim& dim) {
    if (!dim.is_known()) return dim.polynomial_->terms;
    return dim.value_ == 0 ? Terms{} : Terms{{dim.value_, {}}};
  }

  static uint64_t digest(const Dim& dim) {
    return dim.is_known() ? mix(0, dim.value_) : dim.polynomial_->digest;
  }

  static const Symbol* lone_symbol(const Dim& dim) {
    if (dim.is_known() || dim.polynomial_->terms.size() != 1) return nullptr;
    const Term& term = dim.polynomial_->terms.front();
    return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
  }

  /// Collects like terms. Gives nothing if the result overflows or grows too long.
  static std::optional<Dim> collect(const Terms& terms) {
    std::map<uint64_t, Term> by_monomial;
    for (const Term& term : terms) {
      if (term.factors.size() > kMaxFactors) return std::nullopt;
      uint64_t monomial = 0;
      for (const SymbolPtr& factor : term.factors) monomial = mix(monomial, factor->id);
      Term& sum = by_monomial.try_emplace(monomial, Term{0, term.factors}).first->second;
      if (__builtin_add_overflow(sum.coefficient, term.coefficient, &sum.coefficient)) return std::nullopt;
    }
    Dim::Polynomial polynomial;
    double hint = 0;
    for (auto& [monomial, term] : by_monomial) {
      if (term.coefficient == 0) continue;
      auto value = static_cast<double>(term.coefficient);
      for (const SymbolPtr& factor : term.factors) value *= static_cast<double>(factor->hint);
      hint += value;
      polynomial.digest = mix(mix(polynomial.digest, monomial), term.coefficient);
      polynomial.terms.push_back(std::move(term));
    }
    if (polynomial.terms.empty()) return Dim(0);
    if (polynomial.terms.size() > kMaxTerms) return std::nullopt;
    if (polynomial.terms.back().factors.empty()) return Dim(polynomial.terms.back().coefficient);
    Dim dim(clamp_hint(hint));
    dim.polynomial_ = std::make_shared<const Dim::Polynomial>(std::move(polynomial));
    return dim;
  }

  static Dim from(Symbol symbol) {
    return *collect({{1, {std::make_shared<const Symbol>(std::move(symbol))}}});
  }

  static int depth(const Dim& dim) {
    if (dim.is_known()) return 0;
    int deepest = 0;
    for (const Term& term : dim.polynomial_->terms) {
      for (const SymbolPtr& factor : term.factors) deepest = std::max(deepest, factor->depth);
    }
    return deepest;
  }

  static Dim from(Symbol symbol, Origin origin, const Dim& a, const Dim& b) {
    if (const int below = std::max(depth(a), depth(b)); below < kMostDepth) {
      symbol.origin = origin;
      symbol.left = a;
      symbol.right = b;
      symbol.depth = below + 1;
    }
    return from(std::move(symbol));
  }

  static std::optional<int64_t> evaluate(const Symbol& symbol, SymbolValues& known) {
    if (const auto found = known.values_.find(symbol.id); found != known.values_.end()) return found->second;
    if (symbol.origin == Origin::kFresh) return std::nullopt;
    const std::optional<int64_t> a = evaluate(symbol.left, known);
    const std::optional<int64_t> b = evaluate(symbol.right, known);
    return known.values_[symbol.id] = a && b ? std::optional(combine(symbol.origin, *a, *b)) : std::nullopt;
  }

  static std::optional<int64_t> evaluate(const Dim& dim, SymbolValues& known) {
    if (dim.is_known()) return dim.value_;
    int64_t sum = 0;
    for (const Term& term : dim.polynomial_->terms) {
      int64_t part = term.coefficient;
      for (const SymbolPtr& factor : term.factors) {
        const std::optional<int64_t> value = evaluate(*factor, known);
        if (!value) return std::nullopt;
        part = combine(Origin::kProduct, part, *value);
      }
      sum = combine(Origin::kSum, sum, part);
    }
    return sum;
  }

  static Dim derived(Origin origin, const Dim& a, const Dim& b, int64_t hint, bool nonnegative) {
    uint64_t first = digest(a);
    uint64_t second = digest(b);
    if (origin != Origin::kQuotient && first > second) std::swap(first, second);
    Symbol symbol{mix(mix(static_cast<uint64_t>(origin), first), second), "", hint, nonnegative, {}};
    if (origin == Origin::kMin && a.is_known() && a.value_ > 0) symbol.cap_of = digest(b);
    if (origin == Origin::kMin && b.is_known() && b.value_ > 0) symbol.cap_of = digest(a);
    return from(std::move(symbol), origin, a, b);
  }

  static bool is_cap_of(const Dim& capped, const Dim& length) {
    const Symbol* symbol = lone_symbol(capped);
    return symbol && symbol->cap_of == digest(length);
  }

  /// a / b, if b is a single term that divides every term of a.
  static std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
    const Terms divisors = terms(b);
    if (divisors.size() != 1 || divisors.front().coefficient < 0) return std::nullopt;
    const Term& divisor = divisors.front();
    Terms quotient;
    for (const Term& term : terms(a)) {
      if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
      if (!std::ranges::includes(term.factors, divisor.factors, by_id)) return std::nullopt;
      Term& rest = quotient.emplace_back(Term{term.coefficient / divisor.coefficient, {}});
      std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(rest.factors), by_id);
    }
    return collect(quotient);
  }

  /// Takes whole multiples of the divisor out first, so that (n - 1) / 2 + 1 and (n + 1) / 2 come out equal.
  static Dim quotient_by_constant(const Dim& a, int64_t divisor) {
    Terms whole = terms(a);
    Terms remainder = whole;
    for (Term& term : whole) term.coefficient = floor_quotient(term.coefficient, divisor);
    for (Term& term : remainder) {
      term.coefficient %= divisor;
      if (term.coefficient < 0) term.coefficient += divisor;
    }
    const Dim rest = *collect(remainder);
    if (rest.is_known()) return *collect(whole);
    const int64_t hint = floor_quotient(rest.hint(), divisor);
    return *collect(whole) + derived(Origin::kQuotient, rest, divisor, hint, rest.is_nonnegative());
  }

  static std::vector<uint64_t> broadcast_sources(const Dim& dim) {
    const Symbol* symbol = lone_symbol(dim);
    return symbol && !symbol->broadcast_of.empty() ? symbol->broadcast_of : std::vector{digest(dim)};
  }
};

Dim Dim::symbol(std::string name, int64_t hint) {
  static std::atomic<uint64_t> counter = 0;
  return Algebra::from(
      {mix(static_cast<uint64_t>(Origin::kFresh), ++counter), std::move(name), hint, true, {}});
}

int64_t Dim::value() const {
  if (!is_known()) throw NotKnownYet{};
  return value_;
}

std::string Dim::name() const {
  const Symbol* symbol = Algebra::lone_symbol(*this);
  return symbol ? symbol->name : "";
}

bool Dim::is_nonnegative() const {
  if (is_known()) return value_ >= 0;
  return std::ranges::all_of(polynomial_->terms, [](const Term& term) {
    return term.coefficient > 0 && std::ranges::all_of(term.factors, &Symbol::nonnegative);
  });
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.is_known() || b.is_known()) return a.is_known() && b.is_known() && a.value_ == b.value_;
  return a.polynomial_->digest == b.polynomial_->digest;
}

Dim operator+(const Dim& a, const Dim& b) {
  int64_t sum = 0;
  if (a.is_known() && b.is_known() && !__builtin_add_overflow(a.value_, b.value_, &sum)) return sum;
  Terms terms = Algebra::terms(a);
  for (Term& term : Algebra::terms(b)) terms.push_back(std::move(term));
  if (std::optional<Dim> collected = Algebra::collect(terms)) return *collected;
  const int64_t hint = clamp_hint(static_cast<double>(a.value_) + static_cast<double>(b.value_));
  return Algebra::derived(Origin::kSum, a, b, hint, false);
}

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim operator*(const Dim& a, const Dim& b) {
  int64_t product = 0;
  if (a.is_known() && b.is_known() && !__builtin_mul_overflow(a.value_, b.value_, &product)) return product;
  Terms terms;
  bool overflows = false;
  for (const Term& left : Algebra::terms(a)) {
    for (const Term& right : Algebra::terms(b)) {
      Term& term = terms.emplace_back();
      overflows |= __builtin_mul_overflow(left.coefficient, right.coefficient, &term.coefficient);
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors), by_id);
    }
  }
  if (std::optional<Dim> collected = Algebra::collect(terms); collected && !overflows) return *collected;
  const int64_t hint = clamp_hint(static_cast<double>(a.value_) * static_cast<double>(b.value_));
  return Algebra::derived(Origin::kProduct, a, b, hint, false);
}

Dim floor_div(const Dim& a, const Dim& b) {
  require(b != 0, "a length is divided by zero");
  if (a.is_known() && b.is_known()) return floor_quotient(a.value_, b.value_);
  if (a == b) return 1;
  if (std::optional<Dim> exact = Algebra::exact_quotient(a, b)) return *exact;
  if (b.is_known() && b.value_ > 0) return Algebra::quotient_by_constant(a, b.value_);
  const int64_t hint = b.value_ == 0 ? 0 : floor_quotient(a.value_, b.value_);
  return Algebra::derived(Origin::kQuotient, a, b, hint, a.is_nonnegative() && b.is_nonnegative());
}

Dim min(const Dim& a, const Dim& b) {
  const int64_t least = std::min(a.value_, b.value_);
  if (a.is_known() && b.is_known()) return least;
  if ((b - a).is_nonnegative()) return a;
  if ((a - b).is_nonnegative()) return b;
  return Algebra::derived(Origin::kMin, a, b, least, a.is_nonnegative() && b.is_nonnegative());
}

Dim max(const Dim& a, const Dim& b) {
  const int64_t greatest = std::max(a.value_, b.value_);
  if (a.is_known() && b.is_known()) return greatest;
  if ((b - a).is_nonnegative()) return b;
  if ((a - b).is_nonnegative()) return a;
  return Algebra::derived(Origin::kMax, a, b, greatest, a.is_nonnegative() || b.is_nonnegative());
}

std::optional<Dim> broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_known() && b.is_known()) return std::nullopt;
  if (a.is_known() || b.is_known()) return a.is_known() ? a : b;
  // table[:n] broadcasts with n only if it has n entries or one, as when position embeddings are added.
  if (Algebra::is_cap_of(b, a)) return a;
  if (Algebra::is_cap_of(a, b)) return b;
  const std::vector<uint64_t> left = Algebra::broadcast_sources(a);
  const std::vector<uint64_t> right = Algebra::broadcast_sources(b);
  if (std::ranges::includes(left, right)) return a;
  if (std::ranges::includes(right, left)) return b;
  Symbol symbol{static_cast<uint64_t>(Origin::kBroadcast),
                a.name() == b.name() ? a.name() : "",
                std::max(a.value_, b.value_),
                true,
                {}};
  std::ranges::set_union(left, right, std::back_inserter(symbol.broadcast_of));
  for (const uint64_t source : symbol.broadcast_of) symbol.id = mix(symbol.id, source);
  if (symbol.broadcast_of.size() > kMaxTerms) symbol.broadcast_of.clear();
  return Algebra::from(std::move(symbol), Origin::kBroadcast, a, b);
}

std::string to_string(const Dim& dim) {
  if (dim.is_known()) return std::to_string(dim.value_);
  std::vector<std::string> terms;
  for (const Term& term : dim.polynomial_->terms) {
    std::vector<std::string> factors;
    for (const SymbolPtr& factor : term.factors) {
      if (factor->name.empty()) return "?";
      factors.push_back(factor->name);
    }
    if (term.coefficient != 1 || factors.empty()) factors.push_back(std::to_string(term.coefficient));
    std::ranges::sort(factors);
    terms.push_back(join(factors, "*"));
  }
  std::ranges::sort(terms, std::greater<>());
  return join(terms, " + ");
}

void SymbolValues::set(const Dim& symbol, int64_t value) {
  if (const Symbol* lone = Algebra::lone_symbol(symbol)) values_[lone->id] = value;
}

std::optional<int64_t> SymbolValues::evaluate(const Dim& dim) { return Algebra::evaluate(dim, *this); }

bool may_equal(std::span<const Dim> a, std::span<const Dim> b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return may_equal(x, y); });
}

Dims to_dims(std::span<const int64_t> values) { return {values.begin(), values.end()}; }

Dims unknown_dims(size_t rank) {
  Dims dims(rank);
  std::ranges::generate(dims, Dim::unknown);
  return dims;
}

bool all_known(std::span<const Dim> dims) { return std::ranges::all_of(dims, &Dim::is_known); }

Shape to_shape(std::span<const Dim> dims) {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), &Dim::value);
  return shape;
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

Dims broadcast_shapes(std::span<const Dim> a, std::span<const Dim> b) {
  Dims result(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= result.size(); ++back) {
    std::optional<Dim> length =
        broadcast(back <= a.size() ? a[a.size() - back] : 1, back <= b.size() ? b[b.size() - back] : 1);
    if (!length)
      fail("the shapes {} and {} cannot be broadcast together", Dims(a.begin(), a.end()),
           Dims(b.begin(), b.end()));
    result[result.size() - back] = std::move(*length);
  }
  return result;
}

std::string to_string(const Dims& dims) {
  std::vector<std::string> parts;
  for (const Dim& dim : dims) parts.push_back(to_string(dim));
  return "[" + join(parts, ", ") + "]";
}

}  // namespace sardonyx
