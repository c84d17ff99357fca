#include "graph/fact.h"

#include "base/convert.h"
#include "base/dtype.h"

namespace sardonyx {

Fact Fact::tensor(DType dtype, std::optional<Dims> shape) {
  Fact fact;
  fact.dtype = dtype;
  fact.shape = std::move(shape);
  return fact;
}

Fact Fact::container(Kind kind, Fact content, DType key_type) {
  Fact fact;
  fact.kind = kind;
  fact.dtype = key_type;
  fact.content = std::make_shared<const Fact>(std::move(content));
  return fact;
}

Fact Fact::of(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::kNone: return container(Kind::kOptional, {});
    case Value::Kind::kMap:
      return container(Kind::kMap, tensor(value.map_values().dtype()), value.map_keys().dtype());
    case Value::Kind::kSequence: {
      Fact item = value.items().empty() ? Fact{} : of(value.items().front()).without_values();
      item.shape.reset();
      return container(Kind::kSequence, std::move(item));
    }
    case Value::Kind::kTensor: break;
  }
  Fact fact = tensor(value.tensor().dtype(), to_dims(value.tensor().shape()));
  fact.constant = value.tensor();
  return fact;
}

int64_t Fact::size() const {
  if (!shape) throw NotKnownYet{};
  return product(*shape).value();
}

std::optional<Dims> Fact::known_elements() const {
  const bool is_followed = dtype == DType::kInt64 || dtype == DType::kInt32 || dtype == DType::kBool;
  if (constant && is_followed && constant->size() <= kMaxElements) return to_dims(to_ints(*constant));
  return elements;
}

Fact Fact::without_values() const {
  Fact fact = tensor(dtype, shape);
  fact.kind = kind;
  fact.content = content;
  return fact;
}

Fact either(const Fact& a, const Fact& b) {
  if (a.is_blank() || b.is_blank()) {
    // Both have one type in a valid model, so the known side tells the type, though not the shape.
    Fact fact = (a.is_blank() ? b : a).without_values();
    fact.shape.reset();
    if (fact.content) fact.content = std::make_shared<const Fact>(either(*fact.content, {}));
    return fact;
  }
  if (a.kind == Fact::Kind::kOptional || b.kind == Fact::Kind::kOptional) {
    const auto inner = [](const Fact& fact) {
      return fact.kind == Fact::Kind::kOptional ? *fact.content : fact;
    };
    return Fact::container(Fact::Kind::kOptional, either(inner(a), inner(b)));
  }
  require(a.kind == b.kind && a.dtype == b.dtype, "a value is {} on one path and {} on another", a, b);
  if (a.content) return Fact::container(a.kind, either(*a.content, *b.content), a.dtype);
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return Fact::tensor(a.dtype);
  Dims shape = *a.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != (*b.shape)[axis]) shape[axis] = Dim::unknown();
  }
  return Fact::tensor(a.dtype, std::move(shape));
}

std::string onnx_type_name(const Fact& fact) {
  switch (fact.kind) {
    case Fact::Kind::kSequence: return format_text("seq({})", onnx_type_name(*fact.content));
    case Fact::Kind::kOptional: return format_text("optional({})", onnx_type_name(*fact.content));
    case Fact::Kind::kMap:
      return format_text("map({},{})", onnx_name(fact.dtype), onnx_type_name(*fact.content));
    case Fact::Kind::kTensor: break;
  }
  return format_text("tensor({})", onnx_name(fact.dtype));
}

std::string to_string(const Fact& fact) {
  if (!fact.is_tensor()) return onnx_type_name(fact);
  return to_string(fact.dtype) + (fact.shape ? to_string(*fact.shape) : "[...]");
}

}  // namespace sardonyx
