#include "onnx/write/type_writer.h"

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "onnx/fields.h"
#include "onnx/read/message.h"

namespace sardonyx {
namespace {

MessageWriter without(std::string_view stated, std::initializer_list<uint32_t> rewritten) {
  MessageWriter kept;
  for (Message message(stated); message.next();) {
    if (std::ranges::count(rewritten, message.field()) == 0) kept.append(message.encoded());
  }
  return kept;
}

std::vector<std::string_view> parts_of(std::string_view stated, uint32_t field) {
  std::vector<std::string_view> parts;
  for (Message message(stated); message.next();) {
    if (message.field() == field) parts.push_back(message.bytes());
  }
  return parts;
}

std::string_view part_of(std::string_view stated, uint32_t field) {
  const std::vector<std::string_view> parts = parts_of(stated, field);
  return parts.empty() ? std::string_view() : parts.back();
}

/// Some exporters leave a length open in this way.
bool states_negative_length(std::string_view dimension) {
  for (Message message(dimension); message.next();) {
    if (message.field() == fields::dimension::kValue) return message.integer() < 0;
  }
  return false;
}

MessageWriter encode_shape(const Dims& dims, std::string_view stated) {
  namespace field = fields::dimension;
  std::vector<std::string_view> stated_dims = parts_of(stated, fields::shape::kDimension);
  if (stated_dims.size() != dims.size()) stated_dims.assign(dims.size(), {});
  MessageWriter shape = without(stated, {fields::shape::kDimension});
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const bool is_open = !dims[axis].is_known() && dims[axis].name().empty();
    MessageWriter dimension = is_open && states_negative_length(stated_dims[axis])
                                  ? without(stated_dims[axis], {})
                                  : without(stated_dims[axis], {field::kValue, field::kName});
    if (dims[axis].is_known()) {
      dimension.integer(field::kValue, dims[axis].value());
    } else {
      dimension.bytes_if_any(field::kName, dims[axis].name());
    }
    shape.message(fields::shape::kDimension, dimension);
  }
  return shape;
}

MessageWriter encode_tensor_type(const Fact& type, std::string_view stated) {
  namespace field = fields::tensor_type;
  MessageWriter message = without(stated, {field::kElementType, field::kShape});
  message.integer(field::kElementType, static_cast<int64_t>(type.dtype));
  if (type.shape) message.message(field::kShape, encode_shape(*type.shape, part_of(stated, field::kShape)));
  return message;
}

MessageWriter encode_container_type(const Fact& type, std::string_view stated) {
  const bool is_map = type.kind == Fact::Kind::kMap;
  const uint32_t content_field =
      is_map ? uint32_t{fields::map_type::kValueType} : uint32_t{fields::container_type::kContent};
  MessageWriter message = without(stated, {fields::map_type::kKeyType, content_field});
  if (is_map) message.integer(fields::map_type::kKeyType, static_cast<int64_t>(type.dtype));
  const MessageWriter content = encode_type(*type.content, part_of(stated, content_field));
  if (content.size() > 0) message.message(content_field, content);
  return message;
}

uint32_t field_of(Fact::Kind kind) {
  switch (kind) {
    case Fact::Kind::kSequence: return fields::type::kSequence;
    case Fact::Kind::kMap: return fields::type::kMap;
    case Fact::Kind::kOptional: return fields::type::kOptional;
    case Fact::Kind::kTensor: break;
  }
  return fields::type::kTensor;
}

}  // namespace

MessageWriter encode_type(const Fact& type, std::string_view stated) {
  namespace field = fields::type;
  if (type.is_blank()) return without(stated, {});
  MessageWriter message = without(stated, {field::kTensor, field::kSequence, field::kMap, field::kOptional});
  const std::string_view inner = part_of(stated, field_of(type.kind));
  message.message(field_of(type.kind),
                  type.is_tensor() ? encode_tensor_type(type, inner) : encode_container_type(type, inner));
  return message;
}

MessageWriter encode_value_info(std::string_view name, const Fact& type, std::string_view kept_fields) {
  namespace field = fields::value_info;
  MessageWriter info = without(kept_fields, {field::kType});
  info.bytes(field::kName, name);
  const MessageWriter encoded = encode_type(type, part_of(kept_fields, field::kType));
  if (encoded.size() > 0) info.message(field::kType, encoded);
  return info;
}

}  // namespace sardonyx
