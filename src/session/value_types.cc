#include "session/value_types.h"

#include <algorithm>

#include "base/dtype.h"

namespace sardonyx {
namespace {

using Kind = ValueType::Kind;

static_assert(static_cast<Kind>(Fact::Kind::kTensor) == Kind::kTensor &&
              static_cast<Kind>(Fact::Kind::kSequence) == Kind::kSequence &&
              static_cast<Kind>(Fact::Kind::kMap) == Kind::kMap &&
              static_cast<Kind>(Fact::Kind::kOptional) == Kind::kOptional);

bool is_blank(const ValueType& type) { return type.kind == Kind::kTensor && type.dtype == DType::kUndefined; }

Dimension dimension_of(const Dim& dim) {
  if (dim.is_known() && dim.value() >= 0) return {.length = dim.value()};
  return {.name = dim.name()};
}

Dimension merge_dimensions(const Dimension& inferred, const Dimension& declared) {
  return inferred.length || (!declared.length && declared.name.empty()) ? inferred : declared;
}

/// A length for cost models to assume: a batch of one, and an image or a text of the usual size.
int64_t typical_length(const ValueType& type, size_t axis) {
  if (axis == 0) return 1;
  return is_float(type.dtype) && type.shape->size() == 4 ? 224 : 128;
}

bool accepts_dtype(const ValueType& type, const Tensor& tensor) {
  return type.dtype == DType::kUndefined || type.dtype == tensor.dtype();
}

bool accepts_length(const Dimension& dimension, int64_t length) {
  return dimension.length.value_or(length) == length;
}

bool accepts_apart_from_shape(const ValueType& type, const Value& value) {
  switch (type.kind) {
    case Kind::kOptional: return value.is_none() || accepts_apart_from_shape(*type.content, value);
    case Kind::kMap:
      return value.kind() == Value::Kind::kMap && accepts_dtype(type, value.map_keys()) &&
             accepts_apart_from_shape(*type.content, value.map_values());
    case Kind::kSequence:
      return value.kind() == Value::Kind::kSequence &&
             std::ranges::all_of(value.items(), [&](const Value& item) {
               return accepts_apart_from_shape(*type.content, item);
             });
    case Kind::kTensor: break;
  }
  return value.is_tensor() ? accepts_dtype(type, value.tensor()) : is_blank(type) && !value.is_none();
}

/// "float32[batch, 3]", "a sequence of int64".
std::string describe(const ValueType& type) {
  switch (type.kind) {
    case Kind::kOptional: return describe(*type.content);
    case Kind::kMap: return format_text("a map from {} to {}", type.dtype, type.content->dtype);
    case Kind::kSequence: {
      ValueType item = *type.content;
      item.shape.reset();
      return "a sequence of " + describe(item);
    }
    case Kind::kTensor: break;
  }
  std::string text = is_blank(type) ? "a tensor" : to_string(type.dtype);
  if (!type.shape) return text;
  std::vector<std::string> lengths;
  for (const auto& [length, name] : *type.shape)
    lengths.push_back(length ? std::to_string(*length) : name.empty() ? "?" : name);
  return format_text("{}[{}]", text, join(lengths, ", "));
}

std::string describe(const Value& value) {
  return value.is_none() ? "nothing" : describe(type_of(Fact::of(value)));
}

/// Points at the first difference.
std::string explain(const ValueType& type, const Value& value) {
  if (type.kind == Kind::kOptional) return explain(*type.content, value);
  if (type.kind == Kind::kSequence && value.kind() == Value::Kind::kSequence) {
    const std::span<const Value> items = value.items();
    const auto item = std::ranges::find_if_not(
        items, [&](const Value& each) { return accepts_apart_from_shape(*type.content, each); });
    return format_text(" Item {} is {}.", item - items.begin(), describe(*item));
  }
  if (type.kind != Kind::kTensor || !value.is_tensor()) return "";
  const Tensor& tensor = value.tensor();
  if (!accepts_dtype(type, tensor)) return format_text(" Convert it to {} first.", type.dtype);
  const std::vector<Dimension>& shape = type.shape.value();
  if (shape.size() != tensor.rank()) {
    return format_text(" Its rank must be {}, not {}.{}", shape.size(), tensor.rank(),
                       shape.size() == tensor.rank() + 1 ? " Is the batch axis missing?" : "");
  }
  const auto [dimension, length] = std::ranges::mismatch(shape, tensor.shape(), accepts_length);
  return format_text(" Axis {} must have length {}, not {}.", dimension - shape.begin(),
                     dimension->length.value(), *length);
}

}  // namespace

std::string to_string(const ValueType& type) { return onnx_type_name(fact_of(type)); }

ValueType type_of(const std::optional<Fact>& fact) {
  if (!fact) return {};
  ValueType type{.kind = static_cast<Kind>(fact->kind), .dtype = fact->dtype};
  if (!fact->is_tensor()) {
    type.content = std::make_shared<const ValueType>(fact->content ? type_of(*fact->content) : ValueType{});
  } else if (fact->shape) {
    type.shape.emplace();
    for (const Dim& dim : *fact->shape) type.shape->push_back(dimension_of(dim));
  }
  return type;
}

ValueType merge_types(const ValueType& inferred, const ValueType& declared) {
  if (is_blank(inferred)) return declared;
  ValueType type = inferred;
  if (inferred.kind != declared.kind) return type;
  if (inferred.content) {
    type.content = std::make_shared<const ValueType>(merge_types(*inferred.content, *declared.content));
  } else if (!inferred.shape) {
    type.shape = declared.shape;
  } else if (declared.shape && declared.shape->size() == inferred.shape->size()) {
    std::ranges::transform(*inferred.shape, *declared.shape, type.shape->begin(), merge_dimensions);
  }
  return type;
}

Fact fact_of(const ValueType& type) {
  if (type.kind != Kind::kTensor) {
    Fact content = fact_of(*type.content);
    if (type.kind != Kind::kOptional) content = either(content, {});
    return Fact::container(static_cast<Fact::Kind>(type.kind), std::move(content), type.dtype);
  }
  if (!type.shape || is_blank(type)) return Fact::tensor(type.dtype);
  Dims dims;
  for (const auto& [length, name] : *type.shape)
    dims.push_back(length ? Dim(*length) : Dim::symbol(name, typical_length(type, dims.size())));
  return Fact::tensor(type.dtype, std::move(dims));
}

bool accepts(const ValueType& type, const Value& value) {
  if (type.kind == Kind::kOptional) return value.is_none() || accepts(*type.content, value);
  if (!accepts_apart_from_shape(type, value)) return false;
  return !type.shape ||
         (value.is_tensor() && std::ranges::equal(*type.shape, value.tensor().shape(), accepts_length));
}

void reject_feed(const Port& input, const Value& value) {
  fail(ErrorCode::kInvalidArgument, "The input '{}' must be {}, but was given {}.{}", input.name,
       describe(input.type), describe(value), explain(input.type, value));
}

}  // namespace sardonyx
