#include "sardonyx/value.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "base/error.h"

namespace sardonyx {

/// Sequences that were made by appending share one array, and each sees the start of it. A map has only its
/// keys here.
struct Value::Items {
  std::vector<Value> slots;
  /// The first sequence to claim the next slot gets it. Any other that appends there must copy.
  std::atomic<size_t> filled = 0;
  bool owns_elements = false;
};

Value::Value() = default;

Value::Value(Tensor tensor)
    : kind_(tensor.dtype() == DType::kUndefined ? Kind::kNone : Kind::kTensor), tensor_(std::move(tensor)) {}

Value Value::sequence(std::vector<Value> items) {
  Value value;
  value.kind_ = Kind::kSequence;
  value.item_count_ = items.size();
  value.items_ = std::make_shared<Items>();
  value.items_->filled = items.size();
  value.items_->owns_elements = std::ranges::all_of(items, &Value::owns_elements);
  value.items_->slots = std::move(items);
  return value;
}

Value Value::map(Tensor keys, Tensor values) {
  if (keys.rank() != 1 || keys.shape() != values.shape()) {
    fail(ErrorCode::kInvalidArgument,
         "a map needs two vectors of equal length, but got keys {} and values {}", keys.shape(),
         values.shape());
  }
  // A classifier makes a map for each sample, so maps in a row that have the same keys share them.
  thread_local std::weak_ptr<Items> last_keys;
  Value value;
  value.items_ = last_keys.lock();
  const auto is_same = [&](const Tensor& other) {
    return other.bytes() == keys.bytes() && other.size() == keys.size() && other.dtype() == keys.dtype() &&
           other.owner() == keys.owner();
  };
  if (!value.items_ || !is_same(value.items_->slots.front().tensor())) {
    value = sequence({std::move(keys)});
    last_keys = value.items_;
  }
  value.tensor_ = std::move(values);
  value.kind_ = Kind::kMap;
  return value;
}

std::span<const Value> Value::items() const {
  expect(Kind::kSequence);
  return {items_->slots.data(), item_count_};
}

const Tensor& Value::map_keys() const {
  expect(Kind::kMap);
  return items_->slots.front().tensor();
}

const Tensor& Value::map_values() const {
  expect(Kind::kMap);
  return tensor_;
}

bool Value::owns_elements() const {
  if ((is_tensor() || kind_ == Kind::kMap) && !tensor_.owner()) return false;
  return !items_ || items_->owns_elements;
}

Value Value::appended(Value item) const {
  const std::span<const Value> earlier = items();
  const bool fits = item_count_ < items_->slots.size() && (item.owns_elements() || !owns_elements());
  size_t expected = item_count_;
  if (fits && items_->filled.compare_exchange_strong(expected, item_count_ + 1)) {
    items_->slots[item_count_] = std::move(item);
    Value longer = *this;
    ++longer.item_count_;
    return longer;
  }
  std::vector<Value> slots(2 * (item_count_ + 1));
  std::ranges::copy(earlier, slots.begin());
  slots[item_count_] = std::move(item);
  Value longer = sequence(std::move(slots));
  longer.item_count_ = item_count_ + 1;
  longer.items_->filled = item_count_ + 1;
  return longer;
}

void Value::throw_wrong_kind(Kind expected) const {
  constexpr std::array kNames{"nothing", "a tensor", "a sequence", "a map"};
  fail(ErrorCode::kInvalidArgument, "expected {}, but got {}", kNames.at(static_cast<size_t>(expected)),
       kNames.at(static_cast<size_t>(kind_)));
}

}  // namespace sardonyx
