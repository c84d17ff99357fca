// Sequences and maps. What goes into one or comes out of one is copied.
#include <cstring>
#include <map>

#include "c_api/packing.h"
#include "c_api/table.h"
#include "c_api/types.h"
#include "c_api/values.h"

namespace sardonyx::c_api {
namespace {

template <class Key>
std::vector<int64_t> sorted_positions(const Tensor& keys) {
  std::map<Key, int64_t> firsts;
  for (int64_t i = 0; i < keys.size(); ++i) firsts.emplace(keys.data<Key>()[i], i);
  std::vector<int64_t> positions;
  positions.reserve(firsts.size());
  for (const auto& [key, position] : firsts) positions.push_back(position);
  return positions;
}

/// The keys or the values of a map as ONNX Runtime keeps them: sorted by key, and each key once.
Tensor in_order_of(const Tensor& keys, const Tensor& part) {
  const std::vector<int64_t> positions =
      keys.dtype() == DType::kString ? sorted_positions<std::string>(keys) : sorted_positions<int64_t>(keys);
  Tensor sorted(part.dtype(), {std::ssize(positions)});
  const size_t size = element_size(part.dtype());
  for (size_t i = 0; i < positions.size(); ++i) {
    if (part.dtype() == DType::kString) {
      sorted.data<std::string>()[i] = part.data<std::string>()[positions[i]];
    } else {
      std::memcpy(sorted.bytes() + i * size, part.bytes() + positions[i] * size, size);
    }
  }
  return sorted;
}

[[noreturn]] void fail_with(const std::string& message) { throw Error(ErrorCode::kFail, message); }

OrtValue make_map(std::span<const OrtValue* const> parts) {
  if (parts.size() != 2) fail_with("A map is made of two tensors: its keys and its values.");
  const Tensor keys = copy_of(parts[0]->tensor(), default_allocator()).tensor();
  const Tensor values = copy_of(parts[1]->tensor(), default_allocator()).tensor();
  if (keys.dtype() != DType::kString && keys.dtype() != DType::kInt64)
    fail_with("The keys of a map must be strings or int64.");
  if (!suits_engine(values)) fail_with("The values of a map cannot be " + to_string(values.dtype()) + ".");
  if (keys.rank() > 1 || values.rank() > 1 || keys.size() != values.size())
    fail_with("The keys and the values of a map must be vectors of equal length.");
  return {Value::map(in_order_of(keys, keys), in_order_of(keys, values))};
}

OrtValue make_sequence(std::span<const OrtValue* const> parts) {
  std::vector<Value> items;
  items.reserve(parts.size());
  for (const OrtValue* part : parts) {
    const bool is_map = part->value.kind() == Value::Kind::kMap;
    if (!is_map && !part->value.is_tensor()) fail_with("A sequence holds tensors or maps.");
    items.push_back(is_map ? part->value : copy_of(part->tensor(), default_allocator()).value);
    if (to_string(type_of(items.back())) != to_string(type_of(items.front())))
      fail_with("The items of a sequence must have one type.");
  }
  const auto item_type = std::make_shared<ValueType>(type_of(items.front()));
  return {.value = Value::sequence(std::move(items)), .item_type = item_type};
}

size_t count_parts(const Value& value) {
  if (value.kind() == Value::Kind::kMap) return 2;
  if (value.kind() != Value::Kind::kSequence) fail_with("The value is neither a sequence nor a map.");
  return value.items().size();
}

OrtValue part_of(const Value& value, int index, OrtAllocator& allocator) {
  const size_t count = count_parts(value);
  if (index < 0 || static_cast<size_t>(index) >= count)
    fail_with("The value has " + std::to_string(count) + " parts, so " + std::to_string(index) +
              " is none of them.");
  if (value.kind() == Value::Kind::kMap)
    return copy_of(in_order_of(value.map_keys(), index == 0 ? value.map_keys() : value.map_values()),
                   allocator);
  const Value& item = value.items()[index];
  return item.is_tensor() ? copy_of(item.tensor(), allocator) : OrtValue{item};
}

}  // namespace

void add_sequence_functions(Table& table) {
  table.add("CreateValue", [](const OrtValue* const* given, size_t count, int kind, OrtValue*& out) {
    const auto parts = pointers_of(given, count, "values");
    if (parts.empty()) fail_with("CreateValue needs at least one value.");
    if (kind != kMapKind && kind != kSequenceKind) fail_with("CreateValue makes only sequences and maps.");
    out = new OrtValue(kind == kMapKind ? make_map(parts) : make_sequence(parts));
  });
  table.add("GetValueCount", [](const OrtValue& value, size_t& out) { out = count_parts(value.value); });
  table.add("GetValue", [](const OrtValue& value, int index, OrtAllocator& allocator, OrtValue*& out) {
    out = new OrtValue(part_of(value.value, index, allocator));
  });
}

}  // namespace sardonyx::c_api
