#include "onnx/type_writer.h"

#include "onnx/fields.h"
#include "onnx/message_writer.h"

namespace sardonyx {
namespace {

std::string encode_shape(const Dims& dims) {
  MessageWriter shape;
  for (const Dim& dim : dims) {
    MessageWriter dimension;
    if (dim.is_known()) {
      dimension.integer(fields::dimension::kValue, dim.value());
    } else {
      dimension.bytes_if_any(fields::dimension::kName, dim.name());
    }
    shape.bytes(fields::shape::kDimension, dimension.take());
  }
  return shape.take();
}

}  // namespace

std::string encode_type(const Fact& type) {
  MessageWriter outer;
  MessageWriter inner;
  switch (type.kind) {
    case Fact::Kind::kTensor:
      if (type.dtype == DType::kUndefined) break;
      inner.integer(fields::tensor_type::kElementType, static_cast<int64_t>(type.dtype));
      if (type.shape) inner.bytes(fields::tensor_type::kShape, encode_shape(*type.shape));
      outer.bytes(fields::type::kTensor, inner.take());
      break;
    case Fact::Kind::kMap:
      inner.integer(fields::map_type::kKeyType, static_cast<int64_t>(type.dtype));
      inner.bytes_if_any(fields::map_type::kValueType, encode_type(*type.content));
      outer.bytes(fields::type::kMap, inner.take());
      break;
    case Fact::Kind::kSequence:
    case Fact::Kind::kOptional:
      inner.bytes_if_any(fields::container_type::kContent, encode_type(*type.content));
      outer.bytes(type.kind == Fact::Kind::kSequence ? fields::type::kSequence : fields::type::kOptional,
                  inner.take());
  }
  return outer.take();
}

std::string encode_value_info(std::string_view name, const Fact& type, std::string_view extra_fields) {
  MessageWriter info;
  info.bytes(fields::value_info::kName, name);
  info.bytes_if_any(fields::value_info::kType, encode_type(type));
  info.append(extra_fields);
  return info.take();
}

}  // namespace sardonyx
