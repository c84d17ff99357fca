#include "onnx/functions.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "onnx/read/scope.h"

namespace sardonyx {
namespace {

// A few functions that each call the next twice describe more nodes than memory holds.
constexpr size_t kMostInlinedNodes = size_t{1} << 20;
constexpr size_t kMostInlinedBytes = size_t{1} << 30;
constexpr int kDeepestNesting = 200;

using Values = std::vector<ScopedWire>;

struct Call;

/// One copy being made of a graph.
struct Frame {
  /// The call whose function has the graph; null outside functions.
  Call* call = nullptr;
  /// What each wire of the original has become.
  std::unordered_map<const Wire*, ScopedWire> values;

  Values values_of(std::span<Wire* const> wires) const {
    Values found;
    for (const Wire* wire : wires) found.push_back(wire ? values.at(wire) : ScopedWire{});
    return found;
  }
};

/// An attribute with what a graph in it needs: the call that it was written in, and the values it captures.
struct Closure {
  const Attribute* attribute;
  Call* call;
  Values captures;
};

struct Call {
  const Function& function;
  const Call* caller;
  /// Starts the names of the body's nodes and wires.
  std::string prefix;
  std::map<std::string_view, Closure> arguments;
  std::set<std::string_view> referenced;
};

std::span<Wire* const> listed_inputs(const Node& node) {
  return std::span(node.inputs()).first(node.inputs().size() - node.capture_count);
}

std::string scoped_name(const Frame& frame, const std::string& name) {
  return frame.call && !name.empty() ? frame.call->prefix + name : name;
}

void copy_description(const Wire& original, const Frame& frame, Wire& wire) {
  wire.name = scoped_name(frame, original.name);
  wire.declared = original.declared;
  wire.extra_info_fields = original.extra_info_fields;
}

Wire* copy_wire(const Wire& original, Frame& frame, const Scope& scope) {
  Wire* wire = scope.graph().add_wire();
  copy_description(original, frame, *wire);
  wire->fact = original.fact;
  wire->default_value = original.default_value;
  wire->extra_tensor_fields = original.extra_tensor_fields;
  frame.values[&original] = {wire, &scope};
  return wire;
}

/// Roughly what a copy takes. The elements of tensors are shared, and graphs are counted on their own.
template <class T>
size_t copy_bytes(const T& item) {
  size_t bytes = sizeof(T);
  if constexpr (std::ranges::range<T>) {
    for (const auto& part : item) bytes += copy_bytes(part);
  }
  return bytes;
}

size_t copy_bytes(const Attribute& attribute) {
  return sizeof(Attribute) + attribute.name.size() + attribute.extra_fields.size() +
         std::visit([](const auto& content) { return copy_bytes(content); }, attribute.content);
}

size_t copy_bytes(const Graph& graph, size_t prefix) {
  size_t bytes = graph.name.size() + graph.extra_fields.size();
  for (const Wire& wire : graph.wires()) {
    bytes += sizeof(Wire) + prefix + wire.name.size() + wire.extra_info_fields.size() +
             wire.extra_tensor_fields.size();
  }
  for (const Node& node : graph.nodes()) {
    bytes += sizeof(Node) + prefix + node.name.size() + node.op_type.size() + node.domain.size() +
             node.overload.size() + node.extra_fields.size() +
             sizeof(Use) * (node.inputs().size() + node.outputs().size() + node.attributes.size());
  }
  for (const GraphOutput& output : graph.outputs())
    bytes += sizeof(GraphOutput) + output.name.size() + output.extra_fields.size();
  return bytes;
}

/// Follows a reference to the caller's attribute. Nothing if it has no such attribute and no default.
std::optional<Closure> resolve(const Attribute& attribute, const Node& node, const Frame& frame) {
  if (attribute.reference.empty()) {
    return Closure{&attribute, frame.call,
                   frame.values_of(std::span(node.inputs()).last(node.capture_count))};
  }
  if (!frame.call) {
    fail(ErrorCode::kInvalidGraph, "{} refers to the attribute '{}', but is not in a function", node,
         attribute.reference);
  }
  frame.call->referenced.insert(attribute.reference);
  const auto found = frame.call->arguments.find(attribute.reference);
  return found == frame.call->arguments.end() ? std::nullopt : std::optional(found->second);
}

void check_call(const Node& node, const Function& function, const Call* caller) {
  for (; caller; caller = caller->caller) {
    if (&caller->function == &function)
      fail(ErrorCode::kInvalidGraph, "The function '{}' calls itself", function.name);
  }
  const Graph& body = function.body;
  if (listed_inputs(node).size() > body.inputs().size() || node.outputs().size() > body.outputs().size()) {
    fail(ErrorCode::kInvalidGraph, "{} has {} inputs and {} outputs, but its function has only {} and {}",
         node, listed_inputs(node).size(), node.outputs().size(), body.inputs().size(),
         body.outputs().size());
  }
}

void check_attributes_known(const Node& node, const Call& call) {
  for (const Attribute& attribute : node.attributes) {
    if (call.referenced.contains(attribute.name) ||
        find_attribute(call.function.attribute_defaults, attribute.name) ||
        std::ranges::count(call.function.attribute_names, attribute.name) > 0) {
      continue;
    }
    fail(ErrorCode::kInvalidGraph, "{} has the attribute '{}', which its function does not have", node,
         attribute.name);
  }
}

/// Copies graphs, with the bodies of functions in place of their calls.
class Inliner {
 public:
  explicit Inliner(const std::vector<Function>& functions) {
    for (const Function& function : functions) {
      if (!functions_.try_emplace({function.domain, function.name, function.overload}, &function).second) {
        fail(ErrorCode::kInvalidGraph, "The model defines the function '{}' twice", function.name);
      }
    }
  }

  /// The scope captures afresh what the copy still reads of `captures`.
  void copy_graph(const Graph& original, Call* call, const Values& captures, Scope& scope) {
    Graph& graph = scope.graph();
    graph.name = original.name;
    graph.extra_fields = original.extra_fields;
    Frame frame{call};
    const size_t listed = original.inputs().size() - captures.size();
    for (size_t i = 0; i < listed; ++i) graph.add_input(copy_wire(*original.inputs()[i], frame, scope));
    for (size_t i = 0; i < captures.size(); ++i) frame.values[original.inputs()[listed + i]] = captures[i];
    copy_content(original, frame, scope);
    for (GraphOutput output : original.outputs()) {
      output.wire = scope.reach(frame.values.at(output.wire));
      if (!output.wire) {
        fail(ErrorCode::kInvalidGraph, "The output '{}' is an input that the call of a function omits",
             output.name);
      }
      graph.add_output(std::move(output));
    }
  }

 private:
  void count_bytes(size_t bytes) {
    if ((inlined_bytes_ += bytes) > kMostInlinedBytes)
      fail(ErrorCode::kInvalidGraph, "The model's functions expand to over {} MiB", kMostInlinedBytes >> 20);
  }

  void copy_content(const Graph& original, Frame& frame, Scope& scope) {
    if (++depth_ > kDeepestNesting) {
      fail(ErrorCode::kInvalidGraph, "Functions and subgraphs are nested over {} deep", kDeepestNesting);
    }
    if (frame.call && (inlined_nodes_ += original.nodes().size()) > kMostInlinedNodes) {
      fail(ErrorCode::kInvalidGraph, "The model's functions expand to over {} nodes", kMostInlinedNodes);
    }
    // A graph from outside all functions is copied once for each reference to it.
    count_bytes(copy_bytes(original, frame.call ? frame.call->prefix.size() : 0));
    for (const Wire& wire : original.wires()) {
      if (!wire.producer() && !wire.is_graph_input()) copy_wire(wire, frame, scope);
    }
    for (const Node& node : original.nodes()) {
      const auto found = functions_.find({node.domain, node.op_type, node.overload});
      if (found == functions_.end()) {
        copy_node(node, frame, scope);
      } else {
        expand_call(node, *found->second, frame, scope);
      }
    }
    --depth_;
  }

  void copy_node(const Node& node, Frame& frame, Scope& scope) {
    NodeInfo info = node;
    info.name = scoped_name(frame, node.name);
    info.attributes.clear();
    SubgraphScopes subgraphs(scope);
    for (const Attribute& attribute : node.attributes) {
      const std::optional<Closure> closure = resolve(attribute, node, frame);
      if (!closure) continue;
      count_bytes(copy_bytes(*closure->attribute));
      Attribute& copy = info.attributes.emplace_back(*closure->attribute);
      copy.name = attribute.name;
      if (auto* subgraph = std::get_if<std::shared_ptr<Graph>>(&copy.content)) {
        const std::shared_ptr<Graph> original = std::exchange(*subgraph, std::make_shared<Graph>());
        copy_graph(*original, closure->call, closure->captures, subgraphs.open(**subgraph));
      }
    }
    Wires inputs;
    for (const ScopedWire value : frame.values_of(listed_inputs(node))) inputs.push_back(scope.reach(value));
    Wires outputs;
    for (const Wire* wire : node.outputs())
      outputs.push_back(wire ? copy_wire(*wire, frame, scope) : nullptr);
    subgraphs.add_node(std::move(info), std::move(inputs), outputs);
  }

  void expand_call(const Node& node, const Function& function, Frame& frame, Scope& scope) {
    check_call(node, function, frame.call);
    Call call{function, frame.call, scoped_name(frame, node.label()) + "/"};
    for (const Attribute& attribute : node.attributes) {
      if (auto closure = resolve(attribute, node, frame))
        call.arguments.emplace(attribute.name, std::move(*closure));
    }
    for (const Attribute& attribute : function.attribute_defaults) {
      call.arguments.emplace(attribute.name, Closure{&attribute, &call});
    }

    const Graph& body = function.body;
    Frame inner{&call};
    Values inputs = frame.values_of(listed_inputs(node));
    inputs.resize(body.inputs().size());
    for (size_t i = 0; i < inputs.size(); ++i) inner.values[body.inputs()[i]] = inputs[i];
    copy_content(body, inner, scope);
    check_attributes_known(node, call);

    for (size_t i = 0; i < node.outputs().size(); ++i) {
      if (!node.output(i)) continue;
      const ScopedWire result = frame.values[node.output(i)] = inner.values.at(body.outputs()[i].wire);
      // An input that is passed straight through keeps the name it has.
      if (result.wire && std::ranges::count(inputs, result.wire, &ScopedWire::wire) == 0) {
        copy_description(*node.output(i), frame, *result.wire);
      }
    }
  }

  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const Function*> functions_;
  size_t inlined_nodes_ = 0;
  size_t inlined_bytes_ = 0;
  int depth_ = 0;
};

void share_opsets(Graph& graph, Opsets& opsets) {
  for (Node& node : graph.nodes()) {
    node.opset = opsets.try_emplace(node.domain, node.opset).first->second;
    for (Graph* subgraph : node.subgraphs()) share_opsets(*subgraph, opsets);
  }
}

}  // namespace

void inline_functions(Model& model) {
  if (model.functions.empty()) return;
  Graph inlined;
  Scope scope(inlined);
  Inliner(model.functions).copy_graph(model.graph, nullptr, {}, scope);
  model.graph = std::move(inlined);
  for (const Function& function : model.functions)
    model.opsets.insert(function.opsets.begin(), function.opsets.end());
  model.functions.clear();
}

void inline_functions_for_file(Model& model) {
  inline_functions(model);
  share_opsets(model.graph, model.opsets);
}

}  // namespace sardonyx
