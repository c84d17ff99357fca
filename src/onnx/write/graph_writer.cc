#include "onnx/write/graph_writer.h"

#include "base/error.h"
#include "onnx/fields.h"
#include "onnx/graph_lists.h"
#include "onnx/write/attribute_encoder.h"
#include "onnx/write/type_writer.h"
#include "onnx/write/wire_names.h"

namespace sardonyx {
namespace {

/// Null for a wire that is not written as an initializer.
const Tensor* initializer_of(const Wire& wire) {
  if (wire.is_graph_input()) return wire.default_value ? &*wire.default_value : nullptr;
  return wire.producer() ? nullptr : wire.constant();
}

class GraphWriter {
 public:
  GraphWriter(const Graph& graph, WriteContext& context, const WireNames* outer = nullptr,
              const Node* owner = nullptr)
      : graph_(graph),
        context_(context),
        is_subgraph_(outer != nullptr),
        names_(graph, outer, owner),
        inputs_(std::span(graph.inputs()).first(graph.inputs().size() - (owner ? owner->capture_count : 0))) {
  }

  MessageWriter encode() const {
    namespace field = fields::graph;
    MessageWriter message;
    write_nodes(message, field::kNode);
    message.bytes(field::kName, graph_.name);
    for (const Wire* wire : inputs_) message.message(field::kInput, encode_info(*wire));
    for (const Wire& wire : graph_.wires()) {
      const Tensor* initializer = initializer_of(wire);
      if (initializer) {
        MessageWriter tensor = encode_tensor(*initializer, names_.of(&wire), context_.external);
        tensor.append(wire.extra_tensor_fields);
        message.message(field::kInitializer, tensor);
      }
      if (wire.is_graph_input()) continue;
      if (initializer && context_.ir_version < 4) {
        // Before IR 4 every initializer has to be listed as an input.
        message.message(field::kInput, encode_info(wire));
      } else if (wire.declared && !wire.is_graph_output() && (initializer || wire.producer())) {
        message.message(field::kValueInfo, encode_info(wire));
      }
    }
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      const GraphOutput& output = graph_.outputs()[i];
      message.message(field::kOutput,
                      encode_value_info(names_.of_output(i), type_to_state(output.declared, *output.wire),
                                        output.extra_fields));
    }
    message.append(graph_.extra_fields);
    return message;
  }

  void write_function_body(MessageWriter& function) const {
    namespace field = fields::function;
    for (const Wire* wire : inputs_) function.bytes(field::kInput, names_.of(wire));
    for (size_t i = 0; i < graph_.outputs().size(); ++i) function.bytes(field::kOutput, names_.of_output(i));
    // A function has no initializers.
    for (const Wire& wire : graph_.wires()) {
      if (const Tensor* value = initializer_of(wire))
        function.message(field::kNode,
                         encode_helper("Constant", nullptr, names_.of(&wire), {{"value", *value}}));
    }
    write_nodes(function, field::kNode);
  }

 private:
  /// What is inferred inside a subgraph may hold for one iteration only, or for a branch that is never taken.
  Fact type_to_state(const std::optional<Fact>& declared, const Wire& wire) const {
    return declared.value_or(is_subgraph_ && !initializer_of(wire) ? Fact{} : wire.fact);
  }

  MessageWriter encode_info(const Wire& wire) const {
    return encode_value_info(names_.of(&wire), type_to_state(wire.declared, wire), wire.extra_info_fields);
  }

  void write_nodes(MessageWriter& message, uint32_t field) const {
    for (const Node& node : graph_.nodes()) message.message(field, encode_node(node));
    for (size_t i = 0; i < graph_.outputs().size(); ++i) {
      const Wire* wire = graph_.outputs()[i].wire;
      if (names_.of(wire) == names_.of_output(i)) continue;
      message.message(field, encode_helper("Identity", wire, names_.of_output(i), {}));
      ++context_.added_identities;
    }
  }

  MessageWriter encode_node(const Node& node) const {
    namespace field = fields::node;
    if (node.domain == kInternalDomain)
      fail(ErrorCode::kNotImplemented, "{} is an internal operator, which no file can hold", node);
    const std::span inputs(node.inputs());
    MessageWriter message;
    for (const Wire* wire : inputs.first(inputs.size() - node.capture_count))
      message.bytes(field::kInput, names_.of(wire));
    for (const Wire* wire : node.outputs()) message.bytes(field::kOutput, names_.of(wire));
    message.bytes_if_any(field::kName, node.name);
    message.bytes(field::kOpType, node.op_type);
    for (std::span rest(node.attributes); !rest.empty();) {
      Attribute attribute = rest.front();
      const std::span graphs = listed_graphs(rest);
      rest = rest.subspan(1 + graphs.size());
      // Reading has made it dense.
      if (node.is("Constant") && attribute.name == "sparse_value" && attribute.reference.empty())
        attribute.name = "value";
      write_attribute(message, attribute, &node, graphs);
    }
    message.bytes_if_any(field::kDomain, node.domain);
    message.bytes_if_any(field::kOverload, node.overload);
    message.append(node.extra_fields);
    return message;
  }

  /// A node that the file needs and the graph does not.
  MessageWriter encode_helper(std::string_view op_type, const Wire* input, std::string_view output,
                              const Attributes& attributes) const {
    MessageWriter message;
    message.bytes_if_any(fields::node::kInput, names_.of(input));
    message.bytes(fields::node::kOutput, output);
    message.bytes(fields::node::kOpType, op_type);
    for (const Attribute& attribute : attributes) write_attribute(message, attribute, nullptr);
    return message;
  }

  void write_attribute(MessageWriter& node, const Attribute& attribute, const Node* owner,
                       std::span<const Attribute> graphs = {}) const {
    const auto write_subgraph = [&](const Graph& subgraph) {
      return GraphWriter(subgraph, context_, &names_, owner).encode();
    };
    MessageWriter encoded = encode_attribute(attribute, write_subgraph, context_.external);
    for (const Attribute& item : graphs)
      encoded.message(fields::attribute::kGraphs,
                      write_subgraph(*std::get<std::shared_ptr<Graph>>(item.content)));
    node.message(fields::node::kAttribute, encoded);
  }

  const Graph& graph_;
  WriteContext& context_;
  bool is_subgraph_;
  WireNames names_;
  /// Without those that stand for captures.
  std::span<Wire* const> inputs_;
};

}  // namespace

MessageWriter encode_graph(const Graph& graph, WriteContext& context) {
  return GraphWriter(graph, context).encode();
}

void write_function_body(const Graph& body, WriteContext& context, MessageWriter& function) {
  GraphWriter(body, context).write_function_body(function);
}

}  // namespace sardonyx
