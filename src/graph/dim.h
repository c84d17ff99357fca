#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "sardonyx/tensor.h"

namespace sardonyx {

/// An integer that may not be known until a run: a constant, or a polynomial over symbols. What a polynomial
/// cannot express (a quotient, a minimum) becomes a symbol that is equal wherever it is derived the same way.
class Dim {
 public:
  Dim(int64_t value = 0) : value_(value) {}

  /// A length that equals no other, even one of the same name: files often reuse a name for lengths that
  /// differ. `hint` is a typical value.
  static Dim symbol(std::string name, int64_t hint);
  static Dim unknown() { return symbol("", 64); }

  bool is_known() const { return polynomial_ == nullptr; }
  /// Throws NotKnownYet for a symbolic value.
  int64_t value() const;
  /// The value, or a typical one. For cost models only.
  int64_t hint() const { return value_; }
  /// The name, if this is exactly one named symbol; otherwise empty.
  std::string name() const;
  /// True only if it is so for every value of the symbols.
  bool is_nonnegative() const;

  /// True only if the two are equal for every value of the symbols; so != means "not known to be equal".
  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  /// Rounds towards minus infinity. Throws when `b` is the constant zero.
  friend Dim floor_div(const Dim& a, const Dim& b);
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);
  /// The length that broadcasting gives, or nothing if the two certainly clash.
  friend std::optional<Dim> broadcast(const Dim& a, const Dim& b);
  friend std::string to_string(const Dim& dim);

  struct Polynomial;

 private:
  friend struct Algebra;
  int64_t value_;
  std::shared_ptr<const Polynomial> polynomial_;
};

/// Values for some symbols, and all that follows from them.
class SymbolValues {
 public:
  /// Does nothing unless `symbol` is exactly one symbol.
  void set(const Dim& symbol, int64_t value);
  /// Nothing if it depends on another symbol. Arithmetic wraps, and a quotient by zero is zero.
  std::optional<int64_t> evaluate(const Dim& dim);

 private:
  friend struct Algebra;
  std::unordered_map<uint64_t, std::optional<int64_t>> values_;
};

/// Thrown on asking for what only a later stage will know. It ends a shape rule early and is not an error.
struct NotKnownYet {};

using Dims = std::vector<Dim>;

inline Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }
/// False only if the two are certainly different. Shape rules check with this.
inline bool may_equal(const Dim& a, const Dim& b) { return !a.is_known() || !b.is_known() || a == b; }
bool may_equal(std::span<const Dim> a, std::span<const Dim> b);

Dims to_dims(std::span<const int64_t> values);
Dims unknown_dims(size_t rank);
bool all_known(std::span<const Dim> dims);
/// Throws NotKnownYet unless all are known.
Shape to_shape(std::span<const Dim> dims);
Dim product(std::span<const Dim> dims);
/// NumPy's broadcasting. Throws, naming both shapes, if they clash.
Dims broadcast_shapes(std::span<const Dim> a, std::span<const Dim> b);
std::string to_string(const Dims& dims);

}  // namespace sardonyx
