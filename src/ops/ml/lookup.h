#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>

#include "ops/core/attribute_reader.h"

// Tables that attributes spell out as lists: reading them, searching them and picking from them.
namespace sardonyx {

/// The one attribute among `names` that the node has, as a one-dimensional tensor. It may be a list of any
/// kind, or a tensor. An empty list counts as absent. Throws if there are several.
std::optional<Tensor> find_list(AttributeReader& attributes, std::initializer_list<std::string_view> names);
/// Also throws if there is none.
Tensor get_list(AttributeReader& attributes, std::initializer_list<std::string_view> names);
/// As find_list, for numbers. Empty if there is none.
std::vector<double> find_numbers(AttributeReader& attributes, std::initializer_list<std::string_view> names);

/// Finds elements among a list of keys. All NaNs are one key.
class KeyIndex {
 public:
  /// Which of several equal keys counts.
  enum class Repeats { kLast, kFirst };

  explicit KeyIndex(Tensor keys, Repeats repeats = Repeats::kLast);

  const Tensor& keys() const { return keys_; }
  /// Throws unless elements of this type can be looked up: strings, integers or floats, as the keys are.
  void check_type(DType dtype) const;
  /// The position of each element among the keys, or the number of keys if it is not there.
  Ints find(const Tensor& elements) const;

 private:
  Tensor keys_;
  std::unordered_map<std::string_view, int64_t> strings_;
  std::unordered_map<int64_t, int64_t> numbers_;
};

/// Fills `picked` with the elements at `positions` of each row of `table`, whose rows are `width` long.
void pick(const Tensor& table, int64_t width, std::span<const int64_t> positions, Tensor& picked);

}  // namespace sardonyx
