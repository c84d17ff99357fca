#pragma once

#include <memory>
#include <span>
#include <vector>

#include "sardonyx/export.h"
#include "sardonyx/tensor.h"

namespace sardonyx {

/// What a model takes and gives: a tensor, a sequence, a map or nothing. An optional is its content, or
/// nothing. Copies share their elements.
class SARDONYX_API Value {
 public:
  enum class Kind : uint8_t { kNone, kTensor, kSequence, kMap };

  Value();
  Value(Tensor tensor);
  static Value sequence(std::vector<Value> items);
  /// A map from two one-dimensional tensors of equal length.
  static Value map(Tensor keys, Tensor values);

  Kind kind() const { return kind_; }
  bool is_none() const { return kind_ == Kind::kNone; }
  bool is_tensor() const { return kind_ == Kind::kTensor; }

  /// Each accessor throws if the value is of another kind.
  Tensor& tensor() {
    expect(Kind::kTensor);
    return tensor_;
  }
  const Tensor& tensor() const {
    expect(Kind::kTensor);
    return tensor_;
  }
  std::span<const Value> items() const;
  const Tensor& map_keys() const;
  const Tensor& map_values() const;

  /// Whether every tensor in the value has an owner, so that a copy of the value keeps its elements alive.
  bool owns_elements() const;
  /// This sequence with one more item at its end. Building a sequence in this way takes linear time.
  Value appended(Value item) const;

 private:
  struct Items;

  void expect(Kind kind) const {
    if (kind_ != kind) throw_wrong_kind(kind);
  }
  [[noreturn]] void throw_wrong_kind(Kind expected) const;

  Kind kind_ = Kind::kNone;
  Tensor tensor_;
  std::shared_ptr<Items> items_;
  size_t item_count_ = 0;
};

}  // namespace sardonyx
