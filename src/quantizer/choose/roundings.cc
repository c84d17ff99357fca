#include "quantizer/choose/roundings.h"

#include <algorithm>
#include <unordered_set>

#include "base/convert.h"
#include "passes/core/arguments.h"

namespace sardonyx::quantizer {
namespace {

bool is_any_of(const Node& node, std::initializer_list<std::string_view> types) {
  return std::ranges::any_of(types, [&](std::string_view type) { return node.is(type); });
}

/// Finds the nodes that compute sizes and positions from shapes. Rounding those would change other shapes,
/// and clip them for inputs larger than the samples.
class ShapeArithmetic {
 public:
  /// Must be shown every node, in order.
  bool includes(const Scope& scope, const Node& node) {
    const auto is_size = [&](Wire* wire) { return wire && sizes_.contains(wire->name); };
    const auto is_not_data = [&](Wire* wire) {
      return !wire || stored_value(scope, wire) || not_data_.contains(wire->name);
    };
    const bool reads_shape = is_any_of(node, {"Shape", "Size"});
    if (!reads_shape && (!std::ranges::all_of(node.inputs(), is_not_data) || as_layer(scope, node)))
      return false;
    const bool gives_sizes = reads_shape || std::ranges::any_of(node.inputs(), is_size);
    for (const Wire* output : node.outputs()) {
      if (!output) continue;
      not_data_.insert(output->name);
      if (gives_sizes) sizes_.insert(output->name);
    }
    return gives_sizes;
  }

 private:
  /// The values that depend on nothing but constants and shapes, and those of them that depend on shapes.
  std::unordered_set<std::string> not_data_;
  std::unordered_set<std::string> sizes_;
};

/// Visits the chosen nodes in order, since some round their result only if their input is rounded.
class RoundingFinder {
 public:
  RoundingFinder(const Scope& scope, const QuantizerOptions& options, Roundings& found)
      : scope_(scope), options_(options), found_(found) {}

  void visit(const Node& node) {
    if (!node.subgraphs().empty() || node.inputs().empty() || node.op_type.ends_with("uantizeLinear")) return;
    if (is_any_of(node, {"Conv", "ConvTranspose", "Gemm", "MatMul"})) return visit_product(node);
    if (is_any_of(node, {"Clip", "Relu"})) return visit_clamp(node);
    if (is_any_of(node, {"BatchNormalization", "InstanceNormalization", "LayerNormalization"}))
      return visit_norm(node);
    if (is_any_of(node,
                  {"AveragePool", "Flatten", "Gather", "GatherElements", "MaxPool", "Pad", "Reshape",
                   "Resize", "Slice", "Split", "Squeeze", "TopK", "Transpose", "Unsqueeze", "Upsample"}))
      return visit_movement(node);
    if (node.is("Where") && !options_.rounds_moved_values &&
        !(is_rounded(node.input(1)) && is_rounded(node.input(2))))
      return;
    // These gain nothing by codes as operators of their own.
    const bool follows =
        node.is("ArgMax") || (options_.uses_integer_operators && node.is("GlobalAveragePool"));
    if (follows && !is_rounded(node.input(0))) return;
    // A negative number has a power only if the exponent is exactly whole.
    const size_t operands = node.is("Pow") ? 1 : node.inputs().size();
    for (size_t i = 0; i < operands; ++i) round_input(node, node.input(i));
    for (Wire* output : node.outputs()) round_result(node, output);
    // The greatest probability seen says little of the greatest to come.
    if (node.is("Softmax") && is_rounded(node.output()))
      found_.values.at(node.output()->name).known_range = {0.0F, 1.0F};
  }

 private:
  bool is_rounded(const Wire* wire) const { return wire && found_.values.contains(wire->name); }

  RoundedValue* round(Wire* wire) {
    if (!is_quantizable(wire)) return nullptr;
    const Origin origin = origin_of(scope_, wire);
    if (origin.wire->producer() && origin.wire->producer()->op_type == "DequantizeLinear") return nullptr;
    const Tensor* constant = stored_value(scope_, wire);
    if (constant && constant->size() == 0) return nullptr;
    const RoundedValue fresh{.dtype = wire->fact.dtype,
                             .source = wire->name,
                             .constant = constant ? std::optional(*constant) : std::nullopt,
                             .is_in_subgraph = origin.scope->owner != nullptr};
    return &found_.values.try_emplace(wire->name, fresh).first->second;
  }

  RoundedValue* round_input(const Node& node, Wire* wire) {
    RoundedValue* value = round(wire);
    if (value) value->readers.insert(key_of(node));
    return value;
  }

  RoundedValue* round_result(const Node& node, Wire* wire) {
    if (!wire || wire->is_unused() || options_.float_results.contains(node.op_type)) return nullptr;
    RoundedValue* value = round(wire);
    if (value) value->is_for_all = true;
    return value;
  }

  void round_weights(const Node& node, Wire* wire) {
    RoundedValue* value = round_input(node, wire);
    if (!value || !value->constant) return;
    value->is_weight = true;
    const auto axis = options_.channel_axes.find(node.op_type);
    const int64_t rank = std::ssize(value->constant->shape());
    if (options_.is_per_channel && !node.is("MatMul") && axis != options_.channel_axes.end() &&
        axis->second < rank && axis->second >= -rank)
      value->axis = axis->second;
  }

  void visit_product(const Node& node) {
    if (std::optional<Layer> layer = as_layer(scope_, node)) {
      found_.layers.push_back(std::move(*layer));
    } else if (options_.needs_constant_weights && node.is("MatMul")) {
      return;
    } else {
      round_weights(node, node.input(1));
    }
    round_input(node, node.input(0));
    round_result(node, node.output());
  }

  void visit_clamp(const Node& node) {
    Wire* input = node.input(0);
    if (!is_rounded(input) || !node.output()) return;
    RoundedValue& before = *round_input(node, input);
    if (!round_result(node, node.output())) return;
    if (!input->has_one_use() || !input->producer() || before.source != input->name || before.known_range ||
        !clamps_around_zero(node) || options_.overrides.contains(input->name))
      return;
    // The rounding after the clamp does its work too, unless it has codes for what the clamp removes.
    if (options_.has_symmetric_activations || options_.keeps_idle_clamps) {
      before.source = node.output()->name;
    } else {
      found_.values.erase(input->name);
    }
  }

  bool clamps_around_zero(const Node& node) const {
    const auto bound = [&](size_t input, const char* attribute) -> std::optional<double> {
      if (!node.input(input)) return attribute_or(node, attribute, 0.0F);
      const Tensor* given = stored_value(scope_, node.input(input));
      return given && given->size() == 1 ? std::optional(to_double(*given)) : std::nullopt;
    };
    return bound(1, "min").value_or(1) <= 0 && bound(2, "max").value_or(-1) >= 0;
  }

  void visit_norm(const Node& node) {
    round_input(node, node.input(0));
    round_weights(node, node.input(1));
    const Tensor* shift = stored_value(scope_, node.input(2));
    if (shift && shift->dtype() == DType::kFloat32 && options_.codes_bias)
      found_.shifted_norms.emplace_back(&node, *shift);
    round_result(node, node.output());
  }

  /// Whether every result is one of the input's elements, or zero.
  bool only_selects(const Node& node) const {
    if (is_any_of(node, {"Resize", "Upsample"}))
      return attribute_or<std::string>(node, "mode", "nearest") == "nearest" &&
             attribute_or(node, "extrapolation_value", 0.0F) == 0;
    if (!node.is("Pad")) return !node.is("AveragePool");
    const Tensor* filling = stored_value(scope_, node.input(2));
    return node.input(2) ? filling && filling->size() == 1 && to_double(*filling) == 0
                         : attribute_or(node, "value", 0.0F) == 0;
  }

  void visit_movement(const Node& node) {
    Wire* input = node.input(0);
    const bool is_table = node.is("Gather") && stored_value(scope_, input);
    if (!is_rounded(input) && !is_table && !options_.rounds_moved_values) return;
    const RoundedValue* before = round_input(node, input);
    if (!before) return;
    for (Wire* output : node.outputs()) {
      RoundedValue* after = round_result(node, output);
      if (after && only_selects(node) && !before->axis && !options_.overrides.contains(output->name))
        after->source = before->source;
    }
  }

  const Scope& scope_;
  const QuantizerOptions& options_;
  Roundings& found_;
};

}  // namespace

Roundings find_roundings(const Model& model, const QuantizerOptions& options) {
  Roundings found;
  ShapeArithmetic shape_arithmetic;
  for (const Scope& scope : scopes_of(model.graph)) {
    RoundingFinder finder(scope, options, found);
    for (const Node& node : scope.graph.nodes()) {
      if (!shape_arithmetic.includes(scope, node) && options.nodes.contains(key_of(node))) finder.visit(node);
    }
  }
  return found;
}

}  // namespace sardonyx::quantizer
