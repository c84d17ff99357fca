#pragma once

#include <optional>
#include <string_view>

#include "graph/graph.h"

// A node's settings, whichever opset it is written in.
namespace sardonyx {

template <class T>
T attribute_or(const Node& node, std::string_view name, const T& fallback) {
  const Attribute* attribute = find_attribute(node.attributes, name);
  const T* value = attribute ? std::get_if<T>(&attribute->content) : nullptr;
  return value ? *value : fallback;
}

/// A list that is an attribute in older opsets and an input in newer ones, or nothing if the node has
/// neither. Throws NotKnownYet if it is computed in a run.
std::optional<Ints> listed(const Node& node, std::string_view attribute, size_t input);

struct Padding {
  /// Before each axis, then after each.
  Ints widths;
  /// Absent unless the mode is constant, and the value is too.
  std::optional<double> value;
};

/// Of a Pad node. Throws NotKnownYet unless the widths are constant.
Padding padding_of(const Node& pad);

/// The `pads` of a convolution or pooling that also does this padding. Throws NotKnownYet if it cannot.
Ints merged_pads(const Node& window, const Padding& padding, size_t spatial_rank);

}  // namespace sardonyx
