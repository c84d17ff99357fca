#include "graph/printer.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/convert.h"
#include "base/dtype.h"
#include "base/text.h"

namespace sardonyx {
namespace {

constexpr size_t kMostValues = 8;
constexpr size_t kMostOrigins = 6;

template <class Items, class Show>
std::string list_of(const Items& items, Show show, size_t most = SIZE_MAX) {
  std::vector<std::string> shown;
  for (const auto& item : items) {
    if (shown.size() == most) return format_text("{}, and {} more", join(shown, ", "), items.size() - most);
    shown.push_back(show(item));
  }
  return join(shown, ", ");
}

template <class T>
std::string text_of(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return format_text("\"{}\"", value);
  } else if constexpr (std::is_same_v<T, std::monostate> || std::is_same_v<T, std::shared_ptr<Graph>>) {
    return "...";
  } else if constexpr (requires { value.begin(); }) {
    return format_text("[{}]", list_of(value, text_of<typename T::value_type>, kMostValues));
  } else {
    return format_text("{}", value);
  }
}

/// The elements, if they are few.
template <>
std::string text_of(const Tensor& value) {
  std::string type = format_text("{}{}", value.dtype(), value.shape());
  if (static_cast<size_t>(value.size()) > kMostValues || is_complex(value.dtype())) return type;
  std::string elements;
  if (value.dtype() == DType::kString) {
    elements = list_of(value.values<std::string>(), text_of<std::string>);
  } else if (!is_float(value.dtype())) {
    elements = list_of(to_ints(value), text_of<int64_t>);
  } else {
    elements = list_of(to_doubles(value), [](double element) { return format_text("{:.7g}", element); });
  }
  return format_text("{} {{{}}}", type, elements);
}

std::string type_of(const Fact& fact) {
  if (fact.constant) return text_of(*fact.constant);
  if (fact.is_blank()) return "?";
  if (!fact.elements || fact.elements->size() > kMostValues) return to_string(fact);
  return format_text("{} {{{}}}", fact,
                     list_of(*fact.elements, [](const Dim& dim) { return to_string(dim); }));
}

class Printer {
 public:
  explicit Printer(const MovedGraphs& moved) : moved_(moved) {}

  void print(const Graph& graph, const std::string& title, std::span<Wire* const> captures, size_t indent) {
    const std::span inputs(graph.inputs());
    for (size_t i = 0; i < captures.size(); ++i)
      names_[inputs.last(captures.size())[i]] = name_of(captures[i]);
    add_line(indent, format_text("{} {{", title));
    for (const Wire* wire : inputs.first(inputs.size() - captures.size()))
      add_line(indent + 1,
               format_text("input {}{}", typed(wire), wire->default_value ? ", with a default" : ""));
    for (const Wire& wire : graph.wires()) {
      if (!wire.producer() && !wire.is_graph_input() && (wire.constant() || !wire.is_unused()))
        add_line(indent + 1, "constant " + typed(&wire));
    }
    for (const Node& node : graph.nodes()) print(node, indent + 1);
    for (const GraphOutput& output : graph.outputs()) {
      const std::string& source = name_of(output.wire);
      add_line(indent + 1,
               format_text("output %{}{}: {}", output.name, source == "%" + output.name ? "" : " = " + source,
                           type_of(output.wire->fact)));
    }
    add_line(indent, "}");
  }

  std::vector<std::string> take() { return std::move(lines_); }

 private:
  void print(const Node& node, size_t indent) {
    const std::span inputs(node.inputs());
    std::vector<std::string> arguments;
    for (const Wire* wire : inputs.first(inputs.size() - node.capture_count))
      arguments.push_back(name_of(wire));
    for (const Attribute& attribute : node.attributes) {
      if (std::holds_alternative<std::shared_ptr<Graph>>(attribute.content)) continue;
      const auto show = [](const auto& content) { return text_of(content); };
      arguments.push_back(format_text("{}={}", attribute.name, std::visit(show, attribute.content)));
    }
    const bool is_plain = node.domain.empty() || node.domain == kInternalDomain;
    const std::string comment =
        node.origins.empty() ? node.name : list_of(node.origins, std::identity(), kMostOrigins);
    add_line(indent,
             format_text("{} = {}{}({}){}", list_of(node.outputs(), [&](Wire* wire) { return typed(wire); }),
                         is_plain ? "" : node.domain + ".", node.op_type, join(arguments, ", "),
                         comment.empty() ? "" : "  # " + comment));
    for (const Attribute& attribute : node.attributes) {
      const auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute.content);
      if (!graph) continue;
      const auto moved = moved_.find(graph->get());
      print(moved == moved_.end() ? **graph : *moved->second, attribute.name, inputs.last(node.capture_count),
            indent + 1);
    }
  }

  const std::string& name_of(const Wire* wire) {
    const auto [entry, is_new] = names_.try_emplace(wire);
    if (!is_new) return entry->second;
    entry->second = "%" + wire->name;
    while (entry->second == "%" || !taken_.insert(entry->second).second)
      entry->second = format_text("%{}{}{}", wire->name, wire->name.empty() ? "" : ".", ++serial_);
    return entry->second;
  }

  std::string typed(const Wire* wire) {
    return wire ? format_text("{}: {}", name_of(wire), type_of(wire->fact)) : name_of(wire);
  }

  void add_line(size_t indent, const std::string& text) {
    lines_.push_back(std::string(2 * indent, ' ') + text);
  }

  const MovedGraphs& moved_;
  std::vector<std::string> lines_;
  std::unordered_map<const Wire*, std::string> names_{{nullptr, "none"}};
  std::unordered_set<std::string> taken_;
  size_t serial_ = 0;
};

}  // namespace

std::vector<std::string> print_graph(const Graph& graph, const MovedGraphs& moved) {
  Printer printer(moved);
  printer.print(graph, graph.name.empty() ? "graph" : "graph " + graph.name, {}, 0);
  return printer.take();
}

}  // namespace sardonyx
