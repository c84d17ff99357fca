#include "onnx/model_writer.h"

#include "onnx/attribute_encoder.h"
#include "onnx/fields.h"
#include "onnx/graph_writer.h"
#include "onnx/message_writer.h"

namespace sardonyx {
namespace {

void write_opsets(const Opsets& opsets, uint32_t field, MessageWriter& message) {
  for (const auto& [domain, version] : opsets) {
    MessageWriter opset;
    opset.bytes(fields::opset::kDomain, domain);
    opset.integer(fields::opset::kVersion, version);
    message.bytes(field, opset.take());
  }
}

std::string encode_function(const Function& function, int64_t ir_version) {
  namespace field = fields::function;
  MessageWriter message;
  message.bytes(field::kName, function.name);
  message.bytes(field::kDomain, function.domain);
  message.bytes_if_any(field::kOverload, function.overload);
  write_opsets(function.opsets, field::kOpsetImport, message);
  for (const std::string& name : function.attribute_names) message.bytes(field::kAttributeName, name);
  const auto write_subgraph = [&](const Graph& graph) { return encode_graph(graph, ir_version); };
  for (const Attribute& attribute : function.attribute_defaults)
    message.bytes(field::kAttributeDefault, encode_attribute(attribute, write_subgraph));
  write_function_body(function.body, ir_version, message);
  message.append(function.extra_fields);
  return message.take();
}

std::string encode_main_graph(const Model& model) {
  MessageWriter doc_string;
  doc_string.bytes_if_any(fields::graph::kDocString, model.graph_doc_string);
  return encode_graph(model.graph, model.ir_version) + doc_string.take();
}

}  // namespace

std::string write_model(const Model& model) try {
  namespace field = fields::model;
  MessageWriter message;
  message.integer(field::kIrVersion, model.ir_version);
  message.bytes_if_any(field::kProducerName, model.producer_name);
  message.bytes_if_any(field::kProducerVersion, model.producer_version);
  message.bytes_if_any(field::kDomain, model.domain);
  if (model.model_version != 0) message.integer(field::kModelVersion, model.model_version);
  message.bytes_if_any(field::kDocString, model.doc_string);
  // Opsets came with IR 3.
  if (model.ir_version >= 3 || model.opsets != Opsets{{"", 1}})
    write_opsets(model.opsets, field::kOpsetImport, message);
  for (const auto& [key, value] : model.metadata) {
    MessageWriter entry;
    entry.bytes(fields::entry::kKey, key);
    entry.bytes(fields::entry::kValue, value);
    message.bytes(field::kMetadata, entry.take());
  }
  for (const Function& function : model.functions)
    message.bytes(field::kFunction, encode_function(function, model.ir_version));
  message.append(model.extra_fields);
  // Last, since a buffer that grew after the weights were in it would copy them.
  message.bytes(field::kGraph, encode_main_graph(model));
  return message.take();
} catch (const Error& error) {
  fail(error.code(), "Cannot write the model: {}", error.what());
}

}  // namespace sardonyx
