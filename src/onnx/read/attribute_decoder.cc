#include "onnx/read/attribute_decoder.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"
#include "onnx/fields.h"
#include "onnx/read/message.h"
#include "onnx/read/tensor_reader.h"
#include "onnx/read/value_info.h"

namespace sardonyx {
namespace {

namespace field = fields::attribute;

/// The field that holds the content, for each AttributeType from 1 up.
constexpr std::array<uint32_t, 14> kContentFields{
    field::kFloat,        field::kInt,           field::kString,    field::kTensor,    field::kGraph,
    field::kFloats,       field::kInts,          field::kStrings,   field::kTensors,   field::kGraphs,
    field::kSparseTensor, field::kSparseTensors, field::kTypeProto, field::kTypeProtos};

class ContentDecoder {
 public:
  ContentDecoder(std::string_view encoded, uint32_t content_field)
      : encoded_(encoded), field_(content_field) {}

  Attribute::Content decode(Storage& storage, SubgraphReader read_subgraph) const {
    switch (field_) {
      case field::kFloat: return scalar(floats());
      case field::kInt: return scalar(ints());
      case field::kString: return std::string(scalar(pieces()));
      case field::kFloats: return floats();
      case field::kInts: return ints();
      case field::kStrings: {
        const std::vector<std::string_view> views = pieces();
        return std::vector<std::string>(views.begin(), views.end());
      }
      case field::kTensor:
      case field::kSparseTensor: return tensor(only_piece(), storage);
      case field::kTensors:
      case field::kSparseTensors: {
        std::vector<Tensor> tensors;
        for (const std::string_view piece : pieces()) tensors.push_back(tensor(piece, storage));
        return tensors;
      }
      case field::kGraph: return read_subgraph(only_piece());
      case field::kTypeProto: return read_type(only_piece());
      default: return {};
    }
  }

 private:
  /// Writers that follow proto3 leave out a zero or an empty string.
  template <class T>
  static T scalar(const std::vector<T>& values) {
    return values.empty() ? T{} : values.back();
  }

  void for_each_number(Encoding encoding, FunctionRef<void(uint64_t)> visit) const {
    for (Message message(encoded_); message.next();) {
      if (message.field() == field_) message.for_each_number(encoding, visit);
    }
  }

  Ints ints() const {
    Ints values;
    for_each_number(Encoding::kVarint, [&](uint64_t bits) { values.push_back(static_cast<int64_t>(bits)); });
    return values;
  }

  std::vector<float> floats() const {
    std::vector<float> values;
    for_each_number(Encoding::kFixed32, [&](uint64_t bits) {
      values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    });
    return values;
  }

  std::vector<std::string_view> pieces() const {
    std::vector<std::string_view> views;
    for (Message message(encoded_); message.next();) {
      if (message.field() == field_) views.push_back(message.bytes());
    }
    return views;
  }

  std::string_view only_piece() const {
    const std::vector<std::string_view> views = pieces();
    if (views.size() != 1) fail(ErrorCode::kInvalidGraph, "it needs one value, but has {}", views.size());
    return views.front();
  }

  Tensor tensor(std::string_view piece, Storage& storage) const {
    const bool is_sparse = field_ == field::kSparseTensor || field_ == field::kSparseTensors;
    return (is_sparse ? read_sparse_tensor(piece, storage) : read_tensor(piece, storage)).tensor;
  }

  std::string_view encoded_;
  uint32_t field_;
};

}  // namespace

Attribute decode_attribute(std::string_view encoded, Storage& storage, SubgraphReader read_subgraph) {
  Attribute attribute("", {});
  int64_t kind = 0;
  std::string_view encoded_kind;
  // The oldest files state no kind, and then the field that is present tells it.
  uint32_t content_field = 0;
  for (Message message(encoded); message.next();) {
    switch (message.field()) {
      case field::kName: attribute.name = message.bytes(); break;
      case field::kKind:
        kind = message.integer();
        encoded_kind = message.encoded();
        break;
      case field::kReference: attribute.reference = message.bytes(); break;
      case field::kGraphs:
      case field::kTypeProtos: attribute.extra_fields += message.encoded(); break;
      default:
        if (std::ranges::find(kContentFields, message.field()) != kContentFields.end()) {
          content_field = message.field();
        } else {
          attribute.extra_fields += message.encoded();
        }
    }
  }
  // Without content, nothing else would tell a writer the kind.
  if (!attribute.reference.empty()) {
    attribute.extra_fields += encoded_kind;
    return attribute;
  }
  try {
    if (kind < 0 || kind > std::ssize(kContentFields)) {
      fail(ErrorCode::kInvalidGraph, "{} is not a kind of attribute", kind);
    }
    if (kind > 0) content_field = kContentFields[kind - 1];
    attribute.content = ContentDecoder(encoded, content_field).decode(storage, read_subgraph);
  } catch (const Error& error) {
    fail(error.code(), "in the attribute '{}': {}", attribute.name, error.what());
  }
  if (std::holds_alternative<std::monostate>(attribute.content)) attribute.extra_fields += encoded_kind;
  return attribute;
}

}  // namespace sardonyx
