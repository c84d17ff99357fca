#include "c_api/custom/node_model.h"

#include <protozero/pbf_writer.hpp>

// The numbers of fields are those of onnx.proto.
namespace sardonyx::c_api {
namespace {

using Message = protozero::pbf_writer;

void write_attribute(Message message, const std::string& name, const AttributeValue& value) {
  constexpr int kName = 1, kFloat = 2, kInt = 3, kString = 4, kFloats = 7, kInts = 8, kStrings = 9,
                kType = 20;
  message.add_string(kName, name);
  // AttributeProto.AttributeType, in the order of the variant.
  message.add_enum(kType, std::array{2, 1, 3, 4, 7, 6, 8}.at(value.index()));
  if (const auto* number = std::get_if<float>(&value)) message.add_float(kFloat, *number);
  if (const auto* number = std::get_if<int64_t>(&value)) message.add_int64(kInt, *number);
  if (const auto* text = std::get_if<std::string>(&value)) message.add_string(kString, *text);
  if (const auto* list = std::get_if<std::vector<float>>(&value))
    message.add_packed_float(kFloats, list->begin(), list->end());
  if (const auto* list = std::get_if<std::vector<int64_t>>(&value))
    message.add_packed_int64(kInts, list->begin(), list->end());
  if (const auto* list = std::get_if<std::vector<std::string>>(&value)) {
    for (const std::string& text : *list) message.add_string(kStrings, text);
  }
}

void write_node(Message message, const CustomNode& node) {
  constexpr int kInput = 1, kOutput = 2, kOpType = 4, kAttribute = 5, kDomain = 7;
  for (const Port& input : node.inputs) message.add_string(kInput, input.name);
  for (const Port& output : node.outputs) message.add_string(kOutput, output.name);
  message.add_string(kOpType, node.op_type);
  message.add_string(kDomain, node.domain);
  for (const auto& [name, value] : node.attributes) write_attribute({message, kAttribute}, name, value);
}

void write_port(Message message, const Port& port) {
  constexpr int kName = 1, kType = 2, kTensorType = 1, kElementType = 1, kShape = 2, kDimension = 1;
  message.add_string(kName, port.name);
  if (!port.type.shape) return;
  Message type(message, kType);
  Message tensor(type, kTensorType);
  tensor.add_int32(kElementType, static_cast<int>(port.type.dtype));
  // A nested writer would leave out a message that is empty.
  std::string shape;
  for (size_t axis = 0; axis < port.type.shape->size(); ++axis)
    Message(shape).add_message(kDimension, std::string());
  tensor.add_message(kShape, shape);
}

void write_graph(Message message, const CustomNode& node) {
  constexpr int kNode = 1, kName = 2, kInput = 11, kOutput = 12;
  message.add_string(kName, node.op_type);
  write_node({message, kNode}, node);
  for (const Port& input : node.inputs) {
    if (!input.name.empty()) write_port({message, kInput}, input);
  }
  for (const Port& output : node.outputs) {
    if (!output.name.empty()) write_port({message, kOutput}, output);
  }
}

}  // namespace

std::string model_of(const CustomNode& node) {
  constexpr int kIrVersion = 1, kGraph = 7, kImport = 8, kDomain = 1, kVersion = 2;
  std::string bytes;
  Message model(bytes);
  model.add_int64(kIrVersion, 10);
  write_graph({model, kGraph}, node);
  Message opset(model, kImport);
  opset.add_string(kDomain, node.domain);
  opset.add_int64(kVersion, node.opset);
  opset.commit();
  return bytes;
}

}  // namespace sardonyx::c_api
