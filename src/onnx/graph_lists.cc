#include "onnx/graph_lists.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "onnx/fields.h"
#include "onnx/read/message.h"

namespace sardonyx {

void append_attribute(Attributes& attributes, Attribute attribute, SubgraphReader read_subgraph) {
  const std::string kept = std::exchange(attribute.extra_fields, {});
  Attributes items;
  for (Message message(kept); message.next();) {
    if (message.field() == fields::attribute::kGraphs) {
      items.emplace_back(attribute.name, read_subgraph(message.bytes()));
    } else {
      attribute.extra_fields += message.encoded();
    }
  }
  attributes.push_back(std::move(attribute));
  std::ranges::move(items, std::back_inserter(attributes));
}

std::span<const Attribute> listed_graphs(std::span<const Attribute> attributes) {
  const auto is_item = [&](const Attribute& attribute) {
    return attribute.name == attributes.front().name &&
           std::holds_alternative<std::shared_ptr<Graph>>(attribute.content);
  };
  const std::span rest = attributes.subspan(1);
  return {rest.begin(), std::ranges::find_if_not(rest, is_item)};
}

bool refers_to_graph_list(const Attribute& attribute) {
  constexpr int64_t kKindOfGraphList = 10;
  for (Message message(attribute.extra_fields); !attribute.reference.empty() && message.next();) {
    if (message.field() == fields::attribute::kKind) return message.integer() == kKindOfGraphList;
  }
  return false;
}

}  // namespace sardonyx
