// Rules that keep 8-bit codes as they are through operators that only move or select them.

#include <algorithm>
#include <cmath>

#include "ops/nn/pool.h"
#include "ops/quantize/linear.h"
#include "ops/shape/transpose.h"
#include "passes/core/pattern.h"
#include "passes/quantized/layers.h"

namespace sardonyx {
namespace {

const Node* decoder_of(const Wire* wire) { return produced_by(wire, "DequantizeLinear"); }

bool is_byte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }

/// The other rules, and the kernels, take the type of the codes from the zero point.
Wires state_zero_point(const Node& node, Builder& builder) {
  const DType dtype = (node.is("QuantizeLinear") ? node.output() : node.input(0))->fact.dtype;
  if (node.input(2) || !is_byte(dtype) || !scalar_value(node.input(1))) return {};
  return builder.add_copy(node, {node.input(0), node.input(1), builder.scalar(dtype, 0)});
}

/// A window that lies wholly in the padding has a maximum that no code stands for.
bool always_sees_input(const Pool& pool) {
  const WindowAttributes& window = pool.window;
  for (size_t axis = 0; axis < window.kernel_shape.size(); ++axis) {
    if (window.dilation(axis) != 1 ||
        std::max(window.pad_begin(axis), window.pad_end(axis)) >= window.kernel_shape[axis])
      return false;
  }
  return true;
}

Wires move_before_decoding(const Node& node, Builder& builder) {
  const Node* decoder = decoder_of(node.input(0));
  if (!linear_code(decoder) || std::ranges::count(node.outputs(), nullptr) != 0) return {};
  if (const auto* pool = node.as<Pool>(); pool && (node.outputs().size() > 1 || !always_sees_input(*pool)))
    return {};
  Wires inputs = node.inputs();
  inputs[0] = decoder->input(0);
  Wires results = builder.add_copy(node, inputs);
  for (Wire*& result : results)
    result = builder.add_copy(*decoder, {result, decoder->input(1), decoder->input(2)}).front();
  return results;
}

/// For weights with a scale for each channel, such as those of a Gemm.
Wires transpose_before_decoding(const Node& node, Builder& builder) {
  const Node* decoder = decoder_of(node.input(0));
  if (!decoder || !decoder->input(0)->constant() || !is_byte(decoder->input(0)->fact.dtype) ||
      decoder->input(1)->fact.dtype != node.output()->fact.dtype)
    return {};
  const Granularity& granularity = decoder->as<DequantizeLinear>()->granularity;
  if (granularity.block_size != 0) return {};
  const Ints perm = node.as<Transpose>()->perm(rank_of(node.input(0)));
  const int64_t axis = inverse_permutation(perm)[normalize_axis(granularity.axis, perm.size())];
  return {builder.add("DequantizeLinear",
                      {builder.transpose(decoder->input(0), perm), decoder->input(1), decoder->input(2)},
                      {{"axis", axis}})};
}

Wires drop_same_code(const Node& node, Builder& /*builder*/) {
  const Node* decoder = decoder_of(node.input(0));
  const std::optional<LinearCode> code = linear_code(&node);
  return code && code == linear_code(decoder) ? Wires{decoder->input(0)} : Wires{};
}

Wires encode_before_concat(const Node& node, Builder& builder) {
  const Node* concat = produced_by(node.input(0), "Concat");
  if (!concat || !node.input(0)->has_one_use() || !linear_code(&node)) return {};
  Wires parts = concat->inputs();
  for (Wire*& part : parts) part = builder.add_copy(node, {part, node.input(1), node.input(2)}).front();
  return builder.add_copy(*concat, parts);
}

}  // namespace

int32_t LinearCode::encode(float value) const {
  const float code =
      std::fmax(std::rint(value / scale) + static_cast<float>(zero), static_cast<float>(lowest()));
  return static_cast<int32_t>(std::min(code, static_cast<float>(highest())));
}

std::optional<LinearCode> linear_code(const Wire* scale, const Wire* zero_point) {
  const std::optional<double> step = scalar_value(scale);
  const std::optional<double> zero = scalar_value(zero_point);
  if (!step || !zero || scale->fact.dtype != DType::kFloat32 || !is_byte(zero_point->fact.dtype) ||
      !(*step > 0x1p-100 && *step < 0x1p100))
    return std::nullopt;
  return LinearCode{static_cast<float>(*step), static_cast<int32_t>(*zero), zero_point->fact.dtype};
}

std::optional<LinearCode> linear_code(const Node* node) {
  if (!node || !node->output()) return std::nullopt;
  const auto* encoder = node->as<QuantizeLinear>();
  if (encoder ? encoder->precision.value_or(DType::kFloat32) != DType::kFloat32
              : !node->as<DequantizeLinear>())
    return std::nullopt;
  const Wire* values = encoder ? node->input(0) : node->output();
  const Wire* codes = encoder ? node->output() : node->input(0);
  const std::optional<LinearCode> code = linear_code(node->input(1), node->input(2));
  return code && values->fact.dtype == DType::kFloat32 && codes->fact.dtype == code->dtype ? code
                                                                                           : std::nullopt;
}

std::vector<Rule> rules_for_moving_codes() {
  return {
      {"state_zero_point", {"DequantizeLinear", "QuantizeLinear"}, state_zero_point},
      {"move_before_decoding",
       {"Expand", "Flatten", "Gather", "MaxPool", "Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose",
        "Unsqueeze"},
       move_before_decoding},
      {"transpose_before_decoding", {"Transpose"}, transpose_before_decoding},
      {"drop_same_code", {"QuantizeLinear"}, drop_same_code},
      {"encode_before_concat", {"QuantizeLinear"}, encode_before_concat},
  };
}

}  // namespace sardonyx
