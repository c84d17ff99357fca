#include "passes/common_nodes.h"

#include <algorithm>
#include <string>
#include <unordered_map>

#include "ops/core/analysis.h"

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

}  // namespace

void merge_common_nodes(Graph& graph) {
  std::unordered_map<std::string, Wire*> constants(graph.wires().size());
  for (Wire& wire : graph.wires()) {
    Key key;
    if (!wire.constant() || wire.producer() || !key.add(*wire.constant())) continue;
    graph.replace_uses(&wire, constants.try_emplace(key.take(), &wire).first->second);
  }
  std::unordered_map<std::string, const Node*> nodes;
  for (const Node& node : graph.nodes()) {
    // A twin would read the same wires.
    const auto is_unshared = [](const Wire* wire) { return wire && wire->uses().size() == 1; };
    Key key;
    if (std::ranges::any_of(node.inputs(), is_unshared) || !key.add(node)) continue;
    const Node& first = *nodes.try_emplace(key.take(), &node).first->second;
    for (size_t i = 0; i < node.outputs().size(); ++i) {
      if (node.output(i)) graph.replace_uses(node.output(i), first.output(i));
    }
  }
  graph.remove_unused();
}

}  // namespace sardonyx
