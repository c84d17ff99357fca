#include "ops/core/tolerated.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"

namespace sardonyx {
namespace {

template <class T>
const T* attribute(const Node& node, std::string_view name) {
  const Attribute* found = find_attribute(node.attributes, name);
  return found ? std::get_if<T>(&found->content) : nullptr;
}

/// Null if the input is omitted, or its rank is unknown.
const Dims* input_shape(const Node& node, size_t index) {
  const Wire* wire = node.input(index);
  return wire && wire->fact.shape ? &*wire->fact.shape : nullptr;
}

void require_vector(const Node& node, size_t index) {
  if (const Dims* shape = input_shape(node, index))
    require(shape->size() <= 1, "input {} must be a vector, but its shape is {}", index, *shape);
}

void check_padding(const Node& node) {
  const auto* auto_pad = attribute<std::string>(node, "auto_pad");
  const auto* pads = attribute<Ints>(node, "pads");
  if (!auto_pad || !pads || auto_pad->empty() || *auto_pad == "NOTSET") return;
  require(std::ranges::count(*pads, 0) == std::ssize(*pads),
          "the attribute 'pads' is {}, but it cannot be combined with 'auto_pad'", *pads);
}

void check_concat(const Node& node) {
  const auto* axis = attribute<int64_t>(node, "axis");
  std::optional<Dims> agreed;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const Dims* part = input_shape(node, i);
    if (!part) continue;
    if (!agreed) agreed = *part;
    const size_t joined = normalize_axis(axis ? *axis : 1, part->size());
    for (size_t other = 0; other < part->size(); ++other) {
      Dim& length = agreed->at(other);
      require(other == joined || may_equal(length, (*part)[other]),
              "cannot join shapes {} and {} along axis {}", *agreed, *part, joined);
      if (!length.is_known()) length = (*part)[other];
    }
  }
}

void check_reduction(const Node& node) {
  const Dims* shape = input_shape(node, 0);
  const auto* listed = attribute<Ints>(node, "axes");
  const Dims* given = input_shape(node, 1);
  const bool has_axes = listed ? !listed->empty() : given && !may_equal(product(*given), 0);
  require(!shape || !shape->empty() || !has_axes, "a scalar has no axis to reduce");
}

void check_layer_norm(const Node& node) {
  for (const Attribute& entry : node.attributes) {
    const std::string& name = entry.name;
    require(name == "axis" || name == "epsilon" || name == "stash_type" || name.starts_with("__"),
            "the attribute '{}' is not one that {} has at opset {}", name, node.op_type, node.opset);
  }
}

}  // namespace

void refuse_tolerated_forms(const Node& node) {
  if (!node.domain.empty()) return;
  check_padding(node);
  if (node.is("Concat")) check_concat(node);
  if (node.op_type.starts_with("Reduce")) check_reduction(node);
  if (node.is("LayerNormalization") || node.is("SimplifiedLayerNormalization")) check_layer_norm(node);
  if (node.is("ConstantOfShape")) require_vector(node, 0);
  if (node.is("Expand") || node.is("Compress")) require_vector(node, 1);
  if (node.is("GroupNormalization")) {
    require_vector(node, 1);
    require_vector(node, 2);
  }
  if (const Dims* sizes = node.is("Split") ? input_shape(node, 1) : nullptr)
    require(*sizes != Dims{0}, "there are 0 sizes for {} outputs", node.outputs().size());
  if (const Dims* a = node.is("Gemm") && node.opset < 29 ? input_shape(node, 0) : nullptr)
    require(a->size() == 2, "A must be a matrix, but its shape is {}", *a);
  require(!node.is("MeanVarianceNormalization") || node.opset >= 9, "the operator begins at opset 9, not {}",
          node.opset);
}

}  // namespace sardonyx
