#include "sardonyx/value.h"

#include <array>

#include "base/error.h"

namespace sardonyx {

Value::Value() = default;

Value::Value(Tensor tensor)
    : kind_(tensor.dtype() == DType::kUndefined ? Kind::kNone : Kind::kTensor), tensor_(std::move(tensor)) {}

Value Value::sequence(std::vector<Value> items) {
  Value value;
  value.kind_ = Kind::kSequence;
  value.items_ = std::make_shared<const std::vector<Value>>(std::move(items));
  return value;
}

Value Value::map(Tensor keys, Tensor values) {
  if (keys.rank() != 1 || keys.shape() != values.shape()) {
    fail(ErrorCode::kInvalidArgument,
         "a map needs two vectors of equal length, but got keys {} and values {}", keys.shape(),
         values.shape());
  }
  Value value = sequence({std::move(keys), std::move(values)});
  value.kind_ = Kind::kMap;
  return value;
}

const std::vector<Value>& Value::items() const {
  expect(Kind::kSequence);
  return *items_;
}

const Tensor& Value::map_keys() const {
  expect(Kind::kMap);
  return items_->front().tensor();
}

const Tensor& Value::map_values() const {
  expect(Kind::kMap);
  return items_->back().tensor();
}

void Value::throw_wrong_kind(Kind expected) const {
  constexpr std::array kNames{"nothing", "a tensor", "a sequence", "a map"};
  fail(ErrorCode::kInvalidArgument, "expected {}, but got {}", kNames.at(static_cast<size_t>(expected)),
       kNames.at(static_cast<size_t>(kind_)));
}

}  // namespace sardonyx
