#include "ops/ml/lookup.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/convert.h"
#include "base/dtype.h"

namespace sardonyx {
namespace {

template <class T>
Tensor list_tensor(const std::vector<T>& values) {
  return Tensor::of({std::ssize(values)}, values);
}

Tensor read_list(AttributeReader& attributes, const Attribute& attribute) {
  attributes.ignore(attribute.name);
  const Attribute::Content& content = attribute.content;
  if (const auto* ints = std::get_if<Ints>(&content)) return list_tensor(*ints);
  if (const auto* floats = std::get_if<std::vector<float>>(&content)) return list_tensor(*floats);
  if (const auto* strings = std::get_if<std::vector<std::string>>(&content)) return list_tensor(*strings);
  if (const auto* tensor = std::get_if<Tensor>(&content)) return tensor->reshaped({tensor->size()});
  fail("the attribute '{}' must be a list, but it is {}", attribute.name, describe_kind(content));
}

std::string listed(std::initializer_list<std::string_view> names) {
  return join({names.begin(), names.end()}, "', '");
}

/// Integers that are equal exactly where the numbers are the same key.
Ints key_bits(const Tensor& numbers) {
  if (!is_float(numbers.dtype())) return to_ints(numbers);
  Ints bits;
  bits.reserve(numbers.size());
  for (const double number : to_doubles(numbers)) {
    bits.push_back(std::isnan(number) ? -1 : number == 0 ? 0 : std::bit_cast<int64_t>(number));
  }
  return bits;
}

}  // namespace

std::optional<Tensor> find_list(AttributeReader& attributes, std::initializer_list<std::string_view> names) {
  std::optional<Tensor> found;
  for (const std::string_view name : names) {
    const Attribute* attribute = find_attribute(attributes.node().attributes, name);
    if (!attribute) continue;
    Tensor list = read_list(attributes, *attribute);
    if (list.size() == 0) continue;
    require(!found, "only one of the attributes '{}' may be given", listed(names));
    found = std::move(list);
  }
  return found;
}

Tensor get_list(AttributeReader& attributes, std::initializer_list<std::string_view> names) {
  std::optional<Tensor> list = find_list(attributes, names);
  if (!list)
    fail("{} '{}' is required", names.size() > 1 ? "one of the attributes" : "the attribute", listed(names));
  return std::move(*list);
}

std::vector<double> find_numbers(AttributeReader& attributes, std::initializer_list<std::string_view> names) {
  const std::optional<Tensor> list = find_list(attributes, names);
  return list ? to_doubles(*list) : std::vector<double>{};
}

KeyIndex::KeyIndex(Tensor keys, Repeats repeats) : keys_(std::move(keys)) {
  int64_t position = 0;
  const auto add = [&](auto& table, const auto& key) {
    if (!table.try_emplace(key, position).second && repeats == Repeats::kLast) table[key] = position;
    ++position;
  };
  if (keys_.dtype() == DType::kString) {
    for (const std::string& key : keys_.values<std::string>()) add(strings_, key);
  } else {
    for (const int64_t key : key_bits(keys_)) add(numbers_, key);
  }
}

void KeyIndex::check_type(DType dtype) const {
  const bool is_alike =
      is_float(dtype) == is_float(keys_.dtype()) && is_integer(dtype) == is_integer(keys_.dtype());
  require(is_alike || dtype == DType::kUndefined, "{} elements cannot be looked up among {} keys", dtype,
          keys_.dtype());
}

Ints KeyIndex::find(const Tensor& elements) const {
  check_type(elements.dtype());
  Ints positions(elements.size());
  const auto look_up = [&](const auto& table, const auto& keys) {
    for (size_t i = 0; i < positions.size(); ++i) {
      const auto found = table.find(keys[i]);
      positions[i] = found == table.end() ? keys_.size() : found->second;
    }
  };
  if (elements.dtype() == DType::kString) {
    look_up(strings_, elements.values<std::string>());
  } else {
    look_up(numbers_, key_bits(elements));
  }
  return positions;
}

void pick(const Tensor& table, int64_t width, std::span<const int64_t> positions, Tensor& picked) {
  for (const int64_t position : positions) {
    require(position >= 0 && position < width, "the index {} is outside [0, {})", position, width);
  }
  if (positions.empty()) return;
  dispatch<float, double, int16_t, int32_t, int64_t, std::string>(table.dtype(), [&]<class T>() {
    T* out = picked.data<T>();
    for (int64_t start = 0; start < table.size(); start += width) {
      const T* row = table.data<T>() + start;
      for (const int64_t position : positions) *out++ = row[position];
    }
  });
}

}  // namespace sardonyx
