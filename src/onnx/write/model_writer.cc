#include "onnx/write/model_writer.h"

#include "base/error.h"
#include "onnx/fields.h"
#include "onnx/write/attribute_encoder.h"

namespace sardonyx {
namespace {

void write_opsets(const Opsets& opsets, uint32_t field, MessageWriter& message) {
  for (const auto& [domain, version] : opsets) {
    MessageWriter opset;
    opset.bytes(fields::opset::kDomain, domain);
    opset.integer(fields::opset::kVersion, version);
    message.message(field, opset);
  }
}

MessageWriter encode_function(const Function& function, WriteContext& context) {
  namespace field = fields::function;
  MessageWriter message;
  message.bytes(field::kName, function.name);
  message.bytes(field::kDomain, function.domain);
  message.bytes_if_any(field::kOverload, function.overload);
  write_opsets(function.opsets, field::kOpsetImport, message);
  for (const std::string& name : function.attribute_names) message.bytes(field::kAttributeName, name);
  const auto write_subgraph = [&](const Graph& graph) { return encode_graph(graph, context); };
  for (const Attribute& attribute : function.attribute_defaults)
    message.message(field::kAttributeDefault, encode_attribute(attribute, write_subgraph, context.external));
  write_function_body(function.body, context, message);
  message.append(function.extra_fields);
  return message;
}

}  // namespace

MessageWriter encode_model(const Model& model, WriteContext& context) try {
  namespace field = fields::model;
  context.ir_version = model.ir_version;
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
  for (const auto& [key, value] : model.metadata) message.message(field::kMetadata, encode_entry(key, value));
  for (const Function& function : model.functions)
    message.message(field::kFunction, encode_function(function, context));
  message.append(model.extra_fields);
  MessageWriter graph = encode_graph(model.graph, context);
  graph.bytes_if_any(fields::graph::kDocString, model.graph_doc_string);
  message.message(field::kGraph, graph);
  return message;
} catch (const Error& error) {
  fail(ErrorCode::kNotImplemented, "Cannot write the model: {}", error.what());
}

std::string write_model(const Model& model) {
  WriteContext context;
  const MessageWriter message = encode_model(model, context);
  if (!message.fits_one_file())
    fail(ErrorCode::kNotImplemented,
         "Cannot write the model: it takes over 2 GiB, which one ONNX file cannot hold");
  return message.joined();
}

}  // namespace sardonyx
