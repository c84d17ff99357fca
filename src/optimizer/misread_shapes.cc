#include "optimizer/misread_shapes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <utility>

#include "base/convert.h"
#include "ops/core/builder.h"
#include "passes/core/arguments.h"
#include "passes/core/pattern.h"

namespace sardonyx {
namespace {

/// One spatial axis of a convolution or pooling, as its attributes have it.
struct WindowAxis {
  WindowAxis(const Node& node, const Ints& kernel, size_t axis) {
    const auto at = [&](std::string_view name, size_t index, int64_t fallback) {
      const Ints list = attribute_or(node, name, Ints{});
      return index < list.size() ? list[index] : fallback;
    };
    length = shape_of(node.input(0)).at(axis + 2).value();
    stride = at("strides", axis, 1);
    extent = (kernel[axis] - 1) * at("dilations", axis, 1) + 1;
    pad_begin = at("pads", axis, 0);
    padding = pad_begin + at("pads", kernel.size() + axis, 0);
    output_padding = at("output_padding", axis, 0);
    // Where there are both, the package goes by the pads and runtimes by auto_pad.
    pads_same = attribute_or<std::string>(node, "auto_pad", "").starts_with("SAME") &&
                !find_attribute(node.attributes, "pads");
  }

  int64_t length, stride, extent, pad_begin, padding, output_padding;
  bool pads_same;
};

int64_t inferred_window_count(const Node& node, WindowAxis axis) {
  if (axis.pads_same) {
    const int64_t rest = axis.length % axis.stride;
    axis.padding = std::max<int64_t>(axis.extent - (rest == 0 ? axis.stride : rest), 0);
    axis.pad_begin = axis.padding / 2;
  }
  const int64_t slack = axis.length + axis.padding - axis.extent;
  if (attribute_or<int64_t>(node, "ceil_mode", 0) == 0) return slack / axis.stride + 1;
  const int64_t last = ceil_div(Dim(slack), axis.stride).value();
  const bool starts_in_padding = last * axis.stride >= axis.length + axis.pad_begin;
  return node.opset >= 22 && starts_in_padding ? last : last + 1;
}

int64_t inferred_spread_length(const WindowAxis& axis) {
  const int64_t cropped = axis.pads_same ? std::max<int64_t>(axis.extent - axis.stride, 0) : axis.padding;
  return (axis.length - 1) * axis.stride + axis.extent + axis.output_padding - cropped;
}

bool is_misread_window(const Node& node) {
  if (find_attribute(node.attributes, "output_shape")) return false;
  Ints kernel = attribute_or(node, "kernel_shape", Ints{});
  if (const Wire* weights = node.input(node.is("QLinearConv") ? 3 : 1); weights && rank_of(weights) > 2)
    kernel = to_shape(std::span(shape_of(weights)).subspan(2));
  const Dims& result = shape_of(node.output());
  for (size_t i = 0; i < kernel.size() && i + 2 < result.size(); ++i) {
    if (!result[i + 2].is_known() || !shape_of(node.input(0)).at(i + 2).is_known()) continue;
    const WindowAxis axis(node, kernel, i);
    if (result[i + 2] !=
        (node.is("ConvTranspose") ? inferred_spread_length(axis) : inferred_window_count(node, axis)))
      return true;
  }
  return false;
}

/// The package multiplies in float64, where 10 times the float32 0.7 is less than 7.
bool is_misread_resize(const Node& node) {
  const auto stated = attribute_or(node, "scales", std::vector<float>{});
  std::vector<double> scales(stated.begin(), stated.end());
  if (const Wire* given = node.input(node.opset < 11 ? 1 : 2); given && given->constant())
    scales = to_doubles(*given->constant());
  const Dims& source = shape_of(node.input(0));
  const Ints axes = normalize_axes(attribute_or(node, "axes", iota(source.size())), source.size());
  for (size_t i = 0; i < std::min(scales.size(), axes.size()); ++i) {
    const Dim& from = source[axes[i]];
    const Dim& to = shape_of(node.output()).at(axes[i]);
    if (from.is_known() && to.is_known() &&
        std::floor(static_cast<double>(from.value()) * scales[i]) != static_cast<double>(to.value()))
      return true;
  }
  return false;
}

/// The package takes a letter's length from the first operand that has it, even if that one broadcasts.
bool is_misread_einsum(const Node& node) {
  auto equation = attribute_or<std::string>(node, "equation", "");
  std::erase(equation, ' ');
  equation = equation.substr(0, equation.find("->"));
  std::map<char, Dim> first_lengths;
  size_t input = 0;
  for (const auto& term : std::views::split(equation, ',')) {
    const std::string_view letters(term.begin(), term.end());
    const Dims& shape = shape_of(node.input(input++));
    for (size_t i = 0; i < letters.size(); ++i) {
      if (letters[i] == '.') continue;
      const Dim& length = shape.at(i < letters.find('.') ? i : shape.size() - (letters.size() - i));
      const Dim& first = first_lengths.try_emplace(letters[i], length).first->second;
      if (first == 1 && length.is_known() && length != 1) return true;
    }
  }
  return false;
}

void restate(Graph& graph, Wire* wire, Node* next, int opset) {
  Ints target;
  for (const Dim& length : shape_of(wire)) target.push_back(length.is_known() ? length.value() : 0);
  const std::vector<Use> uses = wire->uses();
  if (wire->has_one_use() && uses.front().node->is("Reshape")) {
    const Wire* given = uses.front().node->input(1);
    if (given && given->constant() && to_ints(*given->constant()) == target) return;
  }
  Builder builder(graph, next, opset);
  const bool is_empty = std::ranges::count(shape_of(wire), Dim(0)) > 0;
  Wire* restated = is_empty && opset >= 14 && all_known(shape_of(wire))
                       ? builder.add("Reshape", {wire, builder.ints(target)}, {{"allowzero", int64_t{1}}})
                       : builder.reshape(wire, target);
  graph.replace_uses(wire, restated);
  graph.set_input(*restated->producer(), 0, wire);
  restated->name = std::exchange(wire->name, wire->name + "_unstated");
  restated->declared = std::exchange(wire->declared, std::nullopt);
  restated->extra_info_fields = std::exchange(wire->extra_info_fields, {});
}

/// Runtimes take a vector as a row, but the package refuses one that it can see.
void restate_vector_as_row(Graph& graph, Node& gemm, int opset) {
  Wire* left = gemm.input(0);
  const auto has_rank = [](const Wire* wire, size_t rank) {
    return wire && wire->fact.shape && rank_of(wire) == rank;
  };
  // The newest opsets allow a vector, and give one back.
  if (!has_rank(left, 1) || !has_rank(gemm.output(), 2)) return;
  Wire* row = Builder(graph, &gemm, opset).reshape(left, {1, -1});
  row->name = left->name + "_row";
  graph.set_input(gemm, 0, row);
}

}  // namespace

bool is_misread(const Node& node) try {
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::any_of(names, [&](std::string_view name) { return node.is(name); });
  };
  if (!node.output()) return false;
  if (is_one_of({"AveragePool", "Conv", "ConvInteger", "ConvTranspose", "LpPool", "MaxPool", "QLinearConv"}))
    return is_misread_window(node);
  if (is_one_of({"Resize", "Upsample"})) return is_misread_resize(node);
  return node.is("Einsum") && node.output()->fact.shape && is_misread_einsum(node);
} catch (const NotKnownYet&) {
  return false;
}

void restate_misread_shapes(Graph& graph, int opset) {
  constexpr int kFirstOpsetWithTargets = 5;
  for (auto position = graph.nodes().begin(); position != graph.nodes().end();) {
    Node& node = *position++;
    if (node.is_sealed) continue;
    for (Graph* subgraph : node.subgraphs()) restate_misread_shapes(*subgraph, opset);
    if (opset < kFirstOpsetWithTargets) continue;
    if (node.is("Gemm")) restate_vector_as_row(graph, node, opset);
    if (!is_misread(node)) continue;
    Node* next = position == graph.nodes().end() ? nullptr : &*position;
    for (Wire* wire : node.outputs()) {
      if (wire && !wire->is_unused()) restate(graph, wire, next, opset);
    }
  }
}

}  // namespace sardonyx
