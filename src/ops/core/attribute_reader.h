#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "graph/graph.h"

namespace sardonyx {

/// A note of the outer values that a node's subgraphs read, which an optimizer may leave.
inline constexpr std::string_view kCapturesAttribute = "__control_inputs";

/// What an operator's constructor reads its node through. An attribute that the constructor leaves unread
/// fails the load, so nothing is ever ignored by accident.
///
/// T is int64_t, bool, DType, float, std::string, Tensor, Ints, std::vector<float>, std::vector<std::string>
/// or Fact.
class AttributeReader {
 public:
  explicit AttributeReader(const Node& node);

  const Node& node() const { return node_; }
  int opset() const { return node_.opset; }

  template <class T>
  std::optional<T> find(std::string_view name);

  /// Throws if the attribute is absent.
  template <class T>
  T get(std::string_view name) {
    std::optional<T> value = find<T>(name);
    if (!value) fail("the attribute '{}' is required", name);
    return std::move(*value);
  }

  template <class T>
  T get(std::string_view name, std::type_identity_t<T> fallback) {
    return find<T>(name).value_or(std::move(fallback));
  }

  /// A string attribute with a fixed set of values. The first is the default.
  template <class Enum>
  Enum choice(std::string_view name, std::initializer_list<std::pair<std::string_view, Enum>> choices) {
    std::vector<std::string> names;
    for (const auto& entry : choices) names.emplace_back(entry.first);
    return choices.begin()[choice_index(name, names)].second;
  }

  /// The position of a graph attribute among the node's subgraphs. Throws if it is absent.
  size_t subgraph(std::string_view name);

  /// Accepts an attribute that cannot change the result.
  void ignore(std::string_view name) { take(name); }
  void check_all_read() const;

 private:
  const Attribute* take(std::string_view name);
  size_t choice_index(std::string_view name, const std::vector<std::string>& names);

  const Node& node_;
  std::vector<bool> read_;
};

}  // namespace sardonyx
