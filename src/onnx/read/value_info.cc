#include "onnx/read/value_info.h"

#include "base/dtype.h"
#include "base/rank_limit.h"
#include "onnx/fields.h"
#include "onnx/read/message.h"

namespace sardonyx {
namespace {

constexpr int kDeepestType = 32;

Dim read_dimension(std::string_view encoded, bool is_first) {
  int64_t value = -1;
  std::string_view name;
  for (Message message(encoded); message.next();) {
    if (message.field() == fields::dimension::kValue) value = message.integer();
    if (message.field() == fields::dimension::kName) name = message.bytes();
  }
  // The first axis is usually a batch.
  return value >= 0 ? Dim(value) : Dim::symbol(std::string(name), is_first ? 1 : 64);
}

Dims read_shape(std::string_view encoded) {
  Dims dims;
  for (Message message(encoded); message.next();) {
    if (message.field() == fields::shape::kDimension)
      dims.push_back(read_dimension(message.bytes(), dims.empty()));
    check_rank_limit(dims.size());
  }
  return dims;
}

Fact read_tensor_type(std::string_view encoded) {
  Fact fact;
  for (Message message(encoded); message.next();) {
    if (message.field() == fields::tensor_type::kShape) fact.shape = read_shape(message.bytes());
    if (message.field() == fields::tensor_type::kElementType && message.integer() != 0) {
      fact.dtype = dtype_from_onnx(message.integer());
    }
  }
  return fact.dtype == DType::kUndefined ? Fact{} : fact;
}

Fact read_nested_type(std::string_view encoded, int depth);

Fact read_container_type(Fact::Kind kind, std::string_view encoded, int depth) {
  const bool is_map = kind == Fact::Kind::kMap;
  const uint32_t content_field =
      is_map ? uint32_t{fields::map_type::kValueType} : uint32_t{fields::container_type::kContent};
  Fact content;
  int64_t key_type = 0;
  for (Message message(encoded); message.next();) {
    if (message.field() == content_field) content = read_nested_type(message.bytes(), depth + 1);
    if (is_map && message.field() == fields::map_type::kKeyType) key_type = message.integer();
  }
  return Fact::container(kind, std::move(content), is_map ? dtype_from_onnx(key_type) : DType::kUndefined);
}

Fact read_nested_type(std::string_view encoded, int depth) {
  if (depth > kDeepestType) fail(ErrorCode::kInvalidGraph, "types are nested over {} deep", kDeepestType);
  for (Message message(encoded); message.next();) {
    switch (message.field()) {
      case fields::type::kTensor: return read_tensor_type(message.bytes());
      case fields::type::kSequence: return read_container_type(Fact::Kind::kSequence, message.bytes(), depth);
      case fields::type::kMap: return read_container_type(Fact::Kind::kMap, message.bytes(), depth);
      case fields::type::kOptional: return read_container_type(Fact::Kind::kOptional, message.bytes(), depth);
      default: break;
    }
  }
  return {};
}

std::string_view last_field(std::string_view encoded, uint32_t field) {
  std::string_view found;
  for (Message message(encoded); message.next();) {
    if (message.field() == field) found = message.bytes();
  }
  return found;
}

}  // namespace

std::vector<std::string_view> read_denotations(std::string_view extra_fields) {
  const std::string_view tensor =
      last_field(last_field(extra_fields, fields::value_info::kType), fields::type::kTensor);
  std::vector<std::string_view> denotations;
  for (Message message(last_field(tensor, fields::tensor_type::kShape)); message.next();) {
    if (message.field() == fields::shape::kDimension)
      denotations.push_back(last_field(message.bytes(), fields::dimension::kDenotation));
  }
  return denotations;
}

Fact read_type(std::string_view encoded) { return read_nested_type(encoded, 0); }

ValueInfo read_value_info(std::string_view encoded) {
  ValueInfo info;
  std::string_view type;
  for (Message message(encoded); message.next();) {
    if (message.field() == fields::value_info::kType) type = message.bytes();
    if (message.field() == fields::value_info::kName) {
      info.name = message.bytes();
    } else {
      info.extra_fields += message.encoded();
    }
  }
  try {
    if (Fact fact = read_type(type); !fact.is_blank()) info.type = std::move(fact);
  } catch (const Error& error) {
    fail(error.code() == ErrorCode::kRuntime ? ErrorCode::kInvalidGraph : error.code(),
         "in the type of '{}': {}", info.name, error.what());
  }
  return info;
}

}  // namespace sardonyx
