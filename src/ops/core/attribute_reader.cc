#include "ops/core/attribute_reader.h"

#include <algorithm>

#include "base/dtype.h"

namespace sardonyx {

AttributeReader::AttributeReader(const Node& node) : node_(node), read_(node.attributes.size()) {
  // Such names are left to tools for their own notes.
  for (size_t i = 0; i < read_.size(); ++i) read_[i] = node.attributes[i].name.starts_with("__");
}

const Attribute* AttributeReader::take(std::string_view name) {
  const Attribute* attribute = find_attribute(node_.attributes, name);
  if (attribute) read_[attribute - node_.attributes.data()] = true;
  return attribute;
}

template <class T>
std::optional<T> AttributeReader::find(std::string_view name) {
  if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, DType>) {
    const std::optional<int64_t> number = find<int64_t>(name);
    if (!number) return std::nullopt;
    if constexpr (std::is_same_v<T, bool>) {
      return *number != 0;
    } else {
      return dtype_from_onnx(*number);
    }
  } else {
    const Attribute* attribute = take(name);
    if (!attribute) return std::nullopt;
    if (const T* value = std::get_if<T>(&attribute->content)) return *value;
    fail("the attribute '{}' must be {}, but it is {}", name, describe_kind(T{}),
         describe_kind(attribute->content));
  }
}

template std::optional<int64_t> AttributeReader::find(std::string_view);
template std::optional<bool> AttributeReader::find(std::string_view);
template std::optional<DType> AttributeReader::find(std::string_view);
template std::optional<float> AttributeReader::find(std::string_view);
template std::optional<std::string> AttributeReader::find(std::string_view);
template std::optional<Tensor> AttributeReader::find(std::string_view);
template std::optional<Ints> AttributeReader::find(std::string_view);
template std::optional<std::vector<float>> AttributeReader::find(std::string_view);
template std::optional<std::vector<std::string>> AttributeReader::find(std::string_view);
template std::optional<Fact> AttributeReader::find(std::string_view);

size_t AttributeReader::choice_index(std::string_view name, const std::vector<std::string>& names) {
  const auto value = get<std::string>(name, names.front());
  const auto found = std::ranges::find(names, value);
  require(found != names.end(), "the attribute '{}' is '{}', but must be one of: {}", name, value,
          join(names, ", "));
  return found - names.begin();
}

size_t AttributeReader::subgraph(std::string_view name) {
  const Graph* graph = get<std::shared_ptr<Graph>>(name).get();
  const std::vector<Graph*> graphs = node_.subgraphs();
  return std::ranges::find(graphs, graph) - graphs.begin();
}

void AttributeReader::check_all_read() const {
  for (size_t i = 0; i < read_.size(); ++i) {
    require(read_[i], "the attribute '{}' is not one that {} has at opset {}", node_.attributes[i].name,
            node_.op_type, node_.opset);
  }
}

}  // namespace sardonyx
