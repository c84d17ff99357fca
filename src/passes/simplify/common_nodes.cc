#include "passes/simplify/common_nodes.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <unordered_map>

#include "ops/core/inference.h"

namespace sardonyx {
namespace {

constexpr size_t kMostComparedBytes = 256;

/// Bytes that are equal only for things that are. Each part is led by its length, so parts cannot run
/// together.
class Key {
 public:
  template <class T>
  void add_all(std::span<const T> items) {
    add_bytes(items.size());
    bytes_.append(reinterpret_cast<const char*>(items.data()), items.size_bytes());
  }
  template <class T>
  void add_bytes(const T& item) {
    bytes_.append(reinterpret_cast<const char*>(&item), sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  }

  /// These return false for what is too large or too intricate to be worth comparing.
  bool add(const Tensor& tensor) {
    if (tensor.dtype() == DType::kString || tensor.byte_size() > kMostComparedBytes) return false;
    add_bytes(tensor.dtype());
    add_all<int64_t>(tensor.shape());
    add_all<std::byte>({tensor.bytes(), tensor.byte_size()});
    return true;
  }

  bool add(const Attribute& attribute) {
    add_all<char>(attribute.name);
    add_bytes(attribute.content.index());
    return std::visit([this](const auto& content) { return this->add_content(content); }, attribute.content);
  }

  bool add(const Node& node) {
    // The settings of an internal operator are not in its attributes.
    if (!is_pure(node) || node.domain == kInternalDomain) return false;
    add_all<char>(node.domain);
    add_all<char>(node.op_type);
    add_bytes(node.opset);
    add_all<Wire*>(node.inputs());
    add_bytes(node.outputs().size());
    for (const Wire* output : node.outputs()) add_bytes(output != nullptr);
    for (const Attribute& attribute : node.attributes) {
      if (!add(attribute)) return false;
    }
    return true;
  }

  std::string take() { return std::move(bytes_); }

 private:
  template <class T>
  bool add_content(const T& content) {
    if constexpr (std::is_arithmetic_v<T>) {
      add_bytes(content);
      return true;
    } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, Ints> ||
                         std::is_same_v<T, std::vector<float>>) {
      add_all<typename T::value_type>(content);
      return true;
    } else if constexpr (std::is_same_v<T, Tensor>) {
      return add(content);
    } else {
      return false;
    }
  }

  std::string bytes_;
};

/// Both the hash and the equality of tensors. Large weights nearly always differ in their first bytes.
struct ByContent {
  size_t operator()(const Tensor* tensor) const {
    if (tensor->dtype() == DType::kString) return tensor->size();
    const auto* bytes = reinterpret_cast<const char*>(tensor->bytes());
    return std::hash<std::string_view>()({bytes, std::min(tensor->byte_size(), kMostComparedBytes)}) +
           tensor->size();
  }

  bool operator()(const Tensor* a, const Tensor* b) const {
    if (a->dtype() != b->dtype() || a->shape() != b->shape()) return false;
    if (a->dtype() == DType::kString)
      return std::ranges::equal(a->values<std::string>(), b->values<std::string>());
    return a->size() == 0 || std::memcmp(a->bytes(), b->bytes(), a->byte_size()) == 0;
  }
};

}  // namespace

bool merge_equal_constants(Graph& graph, size_t largest_bytes) {
  std::unordered_map<const Tensor*, Wire*, ByContent, ByContent> constants(graph.wires().size());
  bool changed = false;
  for (Wire& wire : graph.wires()) {
    const Tensor* tensor = wire.constant();
    if (!tensor || wire.producer() || wire.is_graph_input() || wire.is_graph_output() || wire.is_unused() ||
        tensor->byte_size() > largest_bytes)
      continue;
    const auto [first, is_new] = constants.try_emplace(tensor, &wire);
    if (is_new) continue;
    graph.replace_uses(&wire, first->second);
    wire.fact.constant.reset();
    changed = true;
  }
  return changed;
}

bool merge_equal_nodes(Graph& graph) {
  bool changed = merge_equal_constants(graph, kMostComparedBytes);
  std::unordered_map<std::string, const Node*> nodes;
  NodeSet may_have_twins;
  for (auto position = graph.nodes().begin(); position != graph.nodes().end();) {
    Node& node = *position++;
    // A twin would read the same wires, or those of their producers' twins, which may be yet to come.
    const auto is_unshared = [&](const Wire* wire) {
      return wire && wire->uses().size() == 1 && !may_have_twins.contains(wire->producer());
    };
    Key key;
    if (std::ranges::any_of(node.inputs(), is_unshared) || !key.add(node)) continue;
    const auto [first, is_new] = nodes.try_emplace(key.take(), &node);
    if (is_new) may_have_twins.insert(&node);
    // One value under two outputs' names needs a node too, and in a file the opset may have none for it.
    const auto gives_output = [](const Node& twin) {
      return std::ranges::any_of(twin.outputs(),
                                 [](const Wire* wire) { return wire && wire->is_graph_output(); });
    };
    if (is_new || (gives_output(node) && gives_output(*first->second))) continue;
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      if (!node.output(i)) continue;
      move_names(*node.output(i), *first->second->output(i));
      graph.replace_uses(node.output(i), first->second->output(i));
    }
    graph.discard(node);
    changed = true;
  }
  return changed;
}

void merge_common_nodes(Graph& graph) {
  merge_equal_nodes(graph);
  graph.remove_unused();
}

}  // namespace sardonyx
