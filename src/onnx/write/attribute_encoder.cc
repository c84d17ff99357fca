#include "onnx/write/attribute_encoder.h"

#include "onnx/fields.h"
#include "onnx/write/type_writer.h"

namespace sardonyx {
namespace {

namespace field = fields::attribute;

/// AttributeProto.AttributeType.
enum class Kind {
  kUnstated,
  kFloat,
  kInt,
  kString,
  kTensor,
  kGraph,
  kFloats,
  kInts,
  kStrings,
  kTensors,
  kType = 13
};

struct ContentEncoder {
  /// A reference, or a list of graphs or types. Its kind is among the fields that were kept.
  Kind operator()(std::monostate /*nothing*/) const { return Kind::kUnstated; }

  Kind operator()(float value) const {
    message.real(field::kFloat, value);
    return Kind::kFloat;
  }
  Kind operator()(int64_t value) const {
    message.integer(field::kInt, value);
    return Kind::kInt;
  }
  Kind operator()(const std::string& text) const {
    message.bytes(field::kString, text);
    return Kind::kString;
  }
  Kind operator()(const Tensor& tensor) const {
    message.message(field::kTensor, encode_tensor(tensor, "", external));
    return Kind::kTensor;
  }
  Kind operator()(const std::shared_ptr<Graph>& graph) const {
    message.message(field::kGraph, write_subgraph(*graph));
    return Kind::kGraph;
  }
  Kind operator()(const Fact& type) const {
    message.message(field::kTypeProto, encode_type(type));
    return Kind::kType;
  }
  Kind operator()(const std::vector<float>& values) const {
    for (const float value : values) message.real(field::kFloats, value);
    return Kind::kFloats;
  }
  Kind operator()(const Ints& values) const {
    for (const int64_t value : values) message.integer(field::kInts, value);
    return Kind::kInts;
  }
  Kind operator()(const std::vector<std::string>& texts) const {
    for (const std::string& text : texts) message.bytes(field::kStrings, text);
    return Kind::kStrings;
  }
  Kind operator()(const std::vector<Tensor>& tensors) const {
    for (const Tensor& tensor : tensors)
      message.message(field::kTensors, encode_tensor(tensor, "", external));
    return Kind::kTensors;
  }

  MessageWriter& message;
  SubgraphWriter write_subgraph;
  ExternalData& external;
};

}  // namespace

MessageWriter encode_attribute(const Attribute& attribute, SubgraphWriter write_subgraph,
                               ExternalData& external) {
  MessageWriter message;
  message.bytes(field::kName, attribute.name);
  message.bytes_if_any(field::kReference, attribute.reference);
  message.append(attribute.extra_fields);
  const Kind kind = std::visit(ContentEncoder{message, write_subgraph, external}, attribute.content);
  if (kind != Kind::kUnstated) message.integer(field::kKind, static_cast<int64_t>(kind));
  return message;
}

}  // namespace sardonyx
