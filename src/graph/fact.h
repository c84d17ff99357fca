#pragma once

#include <memory>
#include <optional>
#include <string>

#include "graph/dim.h"
#include "sardonyx/value.h"

namespace sardonyx {

/// What is known about a value before it is computed. Loading knows least, planning knows the shapes, and a
/// run knows everything.
struct Fact {
  enum class Kind : uint8_t { kTensor, kSequence, kMap, kOptional };
  /// Integer tensors up to this size are followed element by element.
  static constexpr int64_t kMaxElements = 64;

  Kind kind = Kind::kTensor;
  /// The element type of a tensor, or the key type of a map. kUndefined on a tensor means that nothing is
  /// known, not even the kind.
  DType dtype = DType::kUndefined;
  /// Absent while the rank is unknown.
  std::optional<Dims> shape;
  /// The items of a sequence, the values of a map, or the content of an optional.
  std::shared_ptr<const Fact> content;
  std::optional<Tensor> constant;
  /// The elements of a small integer or bool tensor that depends only on shapes.
  std::optional<Dims> elements;

  static Fact tensor(DType dtype, std::optional<Dims> shape = std::nullopt);
  static Fact container(Kind kind, Fact content, DType key_type = DType::kUndefined);
  /// Everything about a tensor; the type of any other value, as far as it shows.
  static Fact of(const Value& value);

  bool is_tensor() const { return kind == Kind::kTensor; }
  bool is_blank() const { return is_tensor() && dtype == DType::kUndefined; }
  /// Whether this is a tensor that could be allocated now.
  bool is_sized() const { return is_tensor() && dtype != DType::kUndefined && shape && all_known(*shape); }
  /// The number of elements. Throws NotKnownYet unless the shape is known.
  int64_t size() const;
  /// The elements, from `elements` or from a small integer or bool constant.
  std::optional<Dims> known_elements() const;
  /// The same type and shape, with nothing about the elements.
  Fact without_values() const;
};

/// What holds for a value that is one or the other.
Fact either(const Fact& a, const Fact& b);

/// The type as ONNX writes it: "tensor(float)", "seq(map(int64,tensor(float)))".
std::string onnx_type_name(const Fact& fact);
/// For messages: "float32[batch, 3]".
std::string to_string(const Fact& fact);

}  // namespace sardonyx
