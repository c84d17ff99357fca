#include "onnx/read/model_reader.h"

#include <limits>

#include "base/error.h"
#include "base/load_budget.h"
#include "onnx/fields.h"
#include "onnx/read/attribute_decoder.h"
#include "onnx/read/graph_reader.h"
#include "onnx/read/message.h"

namespace sardonyx {
namespace {

using Views = std::vector<std::string_view>;

void read_opset(std::string_view encoded, Opsets& opsets) {
  std::string_view domain;
  int64_t version = 0;
  for (Message message(encoded); message.next();) {
    if (message.field() == fields::opset::kDomain) domain = message.bytes();
    if (message.field() == fields::opset::kVersion) version = message.integer();
  }
  if (version < 0 || version > std::numeric_limits<int>::max()) {
    fail(ErrorCode::kInvalidGraph, "{} is not a possible version of the opset '{}'", version, domain);
  }
  opsets[normalize_domain(domain)] = static_cast<int>(version);
}

Function read_function(std::string_view encoded, const GraphContext& model_context) {
  namespace field = fields::function;
  Function function;
  Views inputs;
  Views outputs;
  Views nodes;
  Views defaults;
  for (Message message(encoded); message.next();) {
    switch (message.field()) {
      case field::kName: function.name = message.bytes(); break;
      case field::kDomain: function.domain = normalize_domain(message.bytes()); break;
      case field::kOverload: function.overload = message.bytes(); break;
      case field::kOpsetImport: read_opset(message.bytes(), function.opsets); break;
      case field::kAttributeName: function.attribute_names.emplace_back(message.bytes()); break;
      case field::kAttributeDefault: defaults.push_back(message.bytes()); break;
      case field::kInput: inputs.push_back(message.bytes()); break;
      case field::kOutput: outputs.push_back(message.bytes()); break;
      case field::kNode: nodes.push_back(message.bytes()); break;
      default: function.extra_fields += message.encoded();
    }
  }
  Opsets opsets = function.opsets;
  opsets.insert(model_context.opsets.begin(), model_context.opsets.end());
  const GraphContext context{model_context.storage, model_context.ir_version, opsets, model_context.faults};
  const auto read_subgraph = [&](std::string_view graph) {
    return std::make_shared<Graph>(read_closed_subgraph(graph, context));
  };
  try {
    for (const std::string_view attribute : defaults) {
      function.attribute_defaults.push_back(decode_attribute(attribute, context.storage, read_subgraph));
    }
    function.body = read_function_body(inputs, nodes, outputs, context);
  } catch (const Error& error) {
    fail(error.code(), "in the function '{}': {}", function.name, error.what());
  }
  return function;
}

struct ModelParts {
  Views graphs;
  Views functions;
};

/// Reads the plain fields, and returns those that need them.
ModelParts read_header(std::string_view encoded, Model& model) {
  namespace field = fields::model;
  ModelParts parts;
  for (Message message(encoded); message.next();) {
    switch (message.field()) {
      case field::kIrVersion: model.ir_version = message.integer(); break;
      case field::kProducerName: model.producer_name = message.bytes(); break;
      case field::kProducerVersion: model.producer_version = message.bytes(); break;
      case field::kDomain: model.domain = message.bytes(); break;
      case field::kModelVersion: model.model_version = message.integer(); break;
      case field::kDocString: model.doc_string = message.bytes(); break;
      case field::kOpsetImport: read_opset(message.bytes(), model.opsets); break;
      case field::kMetadata: model.metadata.emplace_back(read_entry(message.bytes())); break;
      case field::kGraph: parts.graphs.push_back(message.bytes()); break;
      case field::kFunction: parts.functions.push_back(message.bytes()); break;
      default: model.extra_fields += message.encoded();
    }
  }
  // Opsets came with IR 3.
  if (model.ir_version == 1 || model.ir_version == 2) model.opsets.try_emplace("", 1);
  if (parts.graphs.size() != 1) fail(ErrorCode::kInvalidProtobuf, "it has {} graphs", parts.graphs.size());
  if (model.ir_version <= 0) fail(ErrorCode::kInvalidProtobuf, "it states no IR version");
  if (model.opsets.empty()) fail(ErrorCode::kInvalidProtobuf, "it imports no opset");
  return parts;
}

Model read_model(Storage& storage, const ExternalDataSource& external, Loans* loans,
                 std::vector<std::string>* faults = nullptr) {
  if (storage.content().empty()) fail(ErrorCode::kInvalidProtobuf, "it is empty");
  const LoadBudget budget(storage.content().size());
  storage.offer(external);
  storage.use_loans(loans);
  Model model;
  ModelParts parts;
  try {
    parts = read_header(storage.content(), model);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kInvalidProtobuf) throw;
    // Writers put the IR version first, so a file that has one began as a model.
    fail(error.code(), "it is {} ({} bytes; {})",
         model.ir_version > 0 ? "cut short or damaged, or is not an ONNX model" : "not an ONNX model",
         storage.content().size(), error.what());
  }
  const GraphContext context{storage, model.ir_version, model.opsets, faults};
  read_main_graph(parts.graphs.front(), context, model);
  for (const std::string_view function : parts.functions)
    model.functions.push_back(read_function(function, context));
  storage.check_offered_tensors_are_used();
  storage.note_content();
  model.external_files = storage.external_files();
  model.folder = storage.folder();
  return model;
}

}  // namespace

Model read_model_file(const std::string& path, std::vector<std::string>* faults,
                      const ExternalDataSource& external, Loans* loans) {
  std::string subject = "the model";
  try {
    // The errors of opening name the path themselves.
    Storage storage = Storage::in_file(path);
    subject = format_text("'{}'", path);
    return read_model(storage, external, loans, faults);
  } catch (const Error& error) {
    fail(error.code(), "Cannot load {}: {}", subject, error.what());
  }
}

Model read_model_bytes(std::span<const std::byte> bytes, const ExternalDataSource& external, Loans* loans) {
  try {
    Storage storage = Storage::in_memory(as_chars(bytes), external.folder);
    refuse_lfs_pointer(storage.content(), "it");
    return read_model(storage, external, loans);
  } catch (const Error& error) {
    fail(error.code(), "Cannot load the model: {}", error.what());
  }
}

}  // namespace sardonyx
