#include "onnx/read/graph_reader.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/function_ref.h"
#include "onnx/fields.h"
#include "onnx/graph_lists.h"
#include "onnx/read/attribute_decoder.h"
#include "onnx/read/message.h"
#include "onnx/read/scope.h"
#include "onnx/read/tensor_reader.h"
#include "onnx/read/value_info.h"

namespace sardonyx {
namespace {

using Views = std::vector<std::string_view>;

constexpr int kDeepestSubgraph = 64;
/// For a domain that a model uses but does not import, ONNX Runtime takes the newest version that it has.
constexpr int kAssumedOpset = 26;
constexpr int kAssumedMlOpset = 5;

template <class... Args>
void require_valid(bool condition, std::string_view pattern, const Args&... args) {
  if (!condition) fail(ErrorCode::kInvalidGraph, pattern, args...);
}

/// The fields of a GraphProto, which may come in any order.
struct GraphParts {
  Views nodes;
  std::vector<StoredTensor> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  Views value_infos;
};

/// The fields of a NodeProto.
struct NodeParts {
  NodeInfo info;
  Views inputs;
  Views outputs;
  Views attributes;

  explicit NodeParts(std::string_view encoded) {
    namespace field = fields::node;
    for (Message message(encoded); message.next();) {
      switch (message.field()) {
        case field::kInput: inputs.push_back(message.bytes()); break;
        case field::kOutput: outputs.push_back(message.bytes()); break;
        case field::kName: info.name = message.bytes(); break;
        case field::kOpType: info.op_type = message.bytes(); break;
        case field::kAttribute: attributes.push_back(message.bytes()); break;
        case field::kDomain: info.domain = normalize_domain(message.bytes()); break;
        case field::kOverload: info.overload = message.bytes(); break;
        default: info.extra_fields += message.encoded();
      }
    }
  }

  std::string describe() const {
    const std::string_view label = info.name.empty() && !outputs.empty() ? outputs.front() : info.name;
    return format_text("{} node '{}'", info.op_type, label);
  }
};

/// Whether an encoded node is the standard's Constant, with its one output.
bool is_constant_node(std::string_view encoded) {
  namespace field = fields::node;
  bool is_constant = false;
  int outputs = 0;
  for (Message message(encoded); message.next();) {
    if (message.field() == field::kOpType) is_constant = message.bytes() == "Constant";
    if (message.field() == field::kOutput) ++outputs;
    if (message.field() == field::kDomain && !normalize_domain(message.bytes()).empty()) return false;
  }
  return is_constant && outputs == 1;
}

/// So that a model that is written again imports the standard domains that it uses.
void import_used_domains(const Graph& graph, Opsets& opsets) {
  for (const Node& node : graph.nodes()) {
    if (node.domain.empty() || node.domain == "ai.onnx.ml") opsets.try_emplace(node.domain, node.opset);
    for (const Graph* subgraph : node.subgraphs()) import_used_domains(*subgraph, opsets);
  }
}

void check_main_input(const Wire& wire) {
  require_valid(wire.declared.has_value(),
                "the input '{}' has no type, or a sparse or opaque one, which is not supported", wire.name);
  if (!wire.declared->shape) return;
  Shape known;
  for (const Dim& dim : *wire.declared->shape) known.push_back(dim.is_known() ? dim.value() : 1);
  try {
    element_count(known);
  } catch (const Error&) {
    fail(ErrorCode::kInvalidGraph, "the input '{}' is {}, which no memory could hold", wire.name,
         *wire.declared);
  }
}

/// Resolves the names of one graph.
class GraphReader {
 public:
  GraphReader(const GraphContext& context, Scope& scope, const GraphReader* outer = nullptr)
      : context_(context),
        scope_(scope),
        graph_(scope.graph()),
        outer_(outer),
        depth_(outer ? outer->depth_ + 1 : 0) {
    require_valid(depth_ <= kDeepestSubgraph, "subgraphs are nested over {} deep", kDeepestSubgraph);
  }

  /// `main_model` is null for a subgraph.
  void read(std::string_view encoded, Model* main_model) {
    GraphParts parts = split(encoded, main_model);
    wires_.reserve(parts.nodes.size() + parts.initializers.size() + parts.inputs.size());
    for (StoredTensor& initializer : parts.initializers) {
      if (initializer.name.empty() && !context_.faults) continue;
      Wire* wire = take_over_constant(initializer.name);
      if (!wire) wire = define(initializer.name);
      if (initializer.tensor.dtype() != DType::kUndefined)
        wire->fact = Fact::of(std::move(initializer.tensor));
      wire->extra_tensor_fields = std::move(initializer.extra_fields);
    }
    for (ValueInfo& input : parts.inputs) add_input(std::move(input), main_model != nullptr);
    add_nodes(parts.nodes);
    for (const std::string_view info : parts.value_infos) annotate(read_value_info(info));
    for (ValueInfo& output : parts.outputs) add_output(std::move(output));
  }

  void add_input(ValueInfo info, bool is_main) {
    const auto found = wires_.find(info.name);
    const bool has_initializer = found != wires_.end() && found->second->constant();
    Wire* wire = has_initializer ? found->second : define(info.name);
    wire->declared = std::move(info.type);
    wire->extra_info_fields = std::move(info.extra_fields);
    if (has_initializer) {
      // Before IR 4 every initializer had to be listed as an input, so the listing meant nothing.
      if (!is_main || context_.ir_version < 4) return;
      wire->default_value = wire->fact.constant;
      if (!wire->declared) wire->declared = wire->fact.without_values();
    }
    graph_.add_input(wire);
    if (!is_main) return;
    attempt([&] {
      check_main_input(*wire);
      wire->fact = *wire->declared;
    });
  }

  void add_nodes(const Views& nodes) {
    // All names come first, since a node may read what a later one writes.
    for (const std::string_view node : define_outputs(nodes)) add_node(NodeParts(node));
    if (!is_sorted_) attempt([&] { graph_.sort(); });
  }

  void add_output(ValueInfo info) {
    Wire* wire = find(info.name);
    attempt([&] { require_valid(wire != nullptr, "nothing produces the output '{}'", info.name); });
    if (!wire) wire = graph_.add_wire();
    if (!wire->declared) wire->declared = info.type;
    graph_.add_output({std::string(info.name), wire, std::move(info.type), std::move(info.extra_fields)});
  }

 private:
  /// Lists the error of a step as a fault, if there is a list.
  void attempt(FunctionRef<void()> step, const NodeParts* node = nullptr) const {
    try {
      step();
    } catch (const Error& error) {
      std::string fault = node ? format_text("in {}: {}", node->describe(), error.what()) : error.what();
      if (!context_.faults) throw Error(error.code(), fault);
      context_.faults->push_back(std::move(fault));
    }
  }

  /// One that cannot be read keeps its name, so that its readers are not blamed.
  StoredTensor read_initializer(const Message& field) const {
    const bool is_sparse = field.field() == fields::graph::kSparseInitializer;
    StoredTensor stored;
    attempt(
        [&] { stored = (is_sparse ? read_sparse_tensor : read_tensor)(field.bytes(), context_.storage); });
    for (Message message(field.bytes()); stored.name.empty() && !is_sparse && message.next();) {
      if (message.field() == fields::tensor::kName) stored.name = message.bytes();
    }
    return stored;
  }

  GraphParts split(std::string_view encoded, Model* main_model) {
    namespace field = fields::graph;
    GraphParts parts;
    for (Message message(encoded); message.next();) {
      switch (message.field()) {
        case field::kName: graph_.name = message.bytes(); break;
        case field::kNode: parts.nodes.push_back(message.bytes()); break;
        case field::kInput: parts.inputs.push_back(read_value_info(message.bytes())); break;
        case field::kOutput: parts.outputs.push_back(read_value_info(message.bytes())); break;
        case field::kValueInfo: parts.value_infos.push_back(message.bytes()); break;
        case field::kInitializer:
        case field::kSparseInitializer: parts.initializers.push_back(read_initializer(message)); break;
        default:
          if (main_model && message.field() == field::kDocString) {
            main_model->graph_doc_string = message.bytes();
          } else {
            graph_.extra_fields += message.encoded();
          }
      }
    }
    return parts;
  }

  Wire* define(std::string_view name) {
    Wire*& wire = wires_[name];
    attempt([&] {
      require_valid(!name.empty(), "an input or initializer has no name");
      require_valid(wire == nullptr, "the name '{}' is defined more than once", name);
    });
    return wire = graph_.add_wire(std::string(name));
  }

  /// Of stored tensors and Constant nodes with one name, the last counts, as in ONNX Runtime. Returns the
  /// wire of the stored tensor of this name, emptied, or null if there is none.
  Wire* take_over_constant(std::string_view name) {
    const auto found = wires_.find(name);
    if (context_.faults || found == wires_.end() || !found->second->constant()) return nullptr;
    found->second->fact = {};
    found->second->extra_tensor_fields.clear();
    return found->second;
  }

  /// Returns the nodes that count: a Constant gives way to a later one of the same name.
  Views define_outputs(const Views& nodes) {
    std::unordered_map<std::string_view, size_t> last_constants;
    std::vector<bool> is_replaced(nodes.size());
    for (size_t i = 0; i < nodes.size(); ++i) {
      const bool may_repeat = !context_.faults && is_constant_node(nodes[i]);
      for (Message message(nodes[i]); message.next();) {
        if (message.field() != fields::node::kOutput || message.bytes().empty()) continue;
        const std::string_view name = message.bytes();
        if (may_repeat) {
          const auto [last, is_first] = last_constants.try_emplace(name, i);
          if (!is_first) is_replaced[std::exchange(last->second, i)] = true;
          if (!is_first || take_over_constant(name)) break;
        }
        // A list of faults gets this one later, with the node's name.
        if (!context_.faults || !wires_.contains(name)) define(name);
      }
    }
    Views counted;
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (!is_replaced[i]) counted.push_back(nodes[i]);
    }
    return counted;
  }

  /// Null if no enclosing graph defines the name either.
  Wire* find(std::string_view name) {
    for (const GraphReader* reader = this; reader; reader = reader->outer_) {
      const auto found = reader->wires_.find(name);
      if (found != reader->wires_.end()) return scope_.reach({found->second, &reader->scope_});
    }
    return nullptr;
  }

  void annotate(ValueInfo info) {
    const auto found = wires_.find(info.name);
    if (found == wires_.end() || found->second->declared) return;
    found->second->declared = std::move(info.type);
    found->second->extra_info_fields = std::move(info.extra_fields);
  }

  int opset_of(const std::string& domain) const {
    if (const auto found = context_.opsets.find(domain); found != context_.opsets.end()) return found->second;
    require_valid(!context_.faults, "the model imports no opset of {}", domain.empty() ? "ai.onnx" : domain);
    if (domain.empty()) return kAssumedOpset;
    return domain == "ai.onnx.ml" ? kAssumedMlOpset : 1;
  }

  void add_node(NodeParts parts) {
    SubgraphScopes subgraphs(scope_);
    // The scopes point at these, also where the attribute is then found faulty.
    std::vector<std::shared_ptr<Graph>> graphs;
    const auto read_subgraph = [&](std::string_view encoded) {
      auto subgraph = graphs.emplace_back(std::make_shared<Graph>());
      GraphReader(context_, subgraphs.open(*subgraph), this).read(encoded, nullptr);
      return subgraph;
    };
    attempt(
        [&] {
          require_valid(!parts.info.op_type.empty(), "it names no operator");
          parts.info.opset = opset_of(parts.info.domain);
        },
        &parts);
    Wires inputs;
    for (const std::string_view name : parts.inputs) inputs.push_back(find_input(name, parts));
    parts.info.attributes.reserve(parts.attributes.size());
    for (const std::string_view encoded : parts.attributes) {
      bool is_read = false;
      const auto read_attribute = [&] {
        Attribute attribute = decode_attribute(encoded, context_.storage, read_subgraph);
        require_valid(!find_attribute(parts.info.attributes, attribute.name),
                      "it has two attributes named '{}'", attribute.name);
        append_attribute(parts.info.attributes, std::move(attribute), read_subgraph);
        is_read = true;
      };
      attempt(read_attribute, &parts);
      parts.info.is_sealed |= !is_read;
    }
    Wires outputs;
    for (const std::string_view name : parts.outputs) outputs.push_back(find_output(name, outputs, parts));
    const Node& node = *subgraphs.add_node(std::move(parts.info), std::move(inputs), outputs);
    for (const Wire* wire : outputs) {
      if (!wire || wire->uses().empty()) continue;
      is_sorted_ = false;
      if (context_.faults) {
        context_.faults->push_back(format_text("in {}: it reads '{}', but comes before {}, which writes that",
                                               *wire->uses().front().node, wire->name, node));
      }
    }
  }

  Wire* find_input(std::string_view name, const NodeParts& node) {
    if (name.empty()) return nullptr;
    if (Wire* wire = find(name)) return wire;
    attempt(
        [&] {
          fail(ErrorCode::kInvalidGraph,
               "it reads '{}', which is not an input, an initializer or the output of a node", name);
        },
        &node);
    return graph_.add_wire();
  }

  Wire* find_output(std::string_view name, const Wires& earlier, const NodeParts& node) {
    if (name.empty()) return nullptr;
    Wire* wire = wires_.at(name);
    if (!context_.faults || !(wire->producer() || wire->is_graph_input() || wire->constant() ||
                              std::ranges::count(earlier, wire) > 0))
      return wire;
    context_.faults->push_back(
        format_text("in {}: it writes '{}', which already has a source", node.describe(), name));
    return graph_.add_wire(std::string(name));
  }

  const GraphContext& context_;
  Scope& scope_;
  Graph& graph_;
  const GraphReader* outer_;
  int depth_;
  /// Keeps the table's entries together, which a large graph's cache misses depend on.
  std::pmr::monotonic_buffer_resource table_memory_;
  std::pmr::unordered_map<std::string_view, Wire*> wires_{&table_memory_};
  bool is_sorted_ = true;
};

}  // namespace

void read_main_graph(std::string_view encoded, const GraphContext& context, Model& model) {
  Scope scope(model.graph);
  GraphReader(context, scope).read(encoded, &model);
  if (!context.faults) import_used_domains(model.graph, model.opsets);
}

Graph read_closed_subgraph(std::string_view encoded, const GraphContext& context) {
  Graph graph;
  Scope scope(graph);
  GraphReader(context, scope).read(encoded, nullptr);
  return graph;
}

Graph read_function_body(const Views& inputs, const Views& nodes, const Views& outputs,
                         const GraphContext& context) {
  Graph body;
  Scope scope(body);
  GraphReader reader(context, scope);
  for (const std::string_view name : inputs) reader.add_input({name}, false);
  reader.add_nodes(nodes);
  for (const std::string_view name : outputs) reader.add_output({name});
  return body;
}

}  // namespace sardonyx
