#pragma once

#include <optional>
#include <vector>

#include "passes/core/rule.h"

namespace sardonyx {

/// Turns each quantised layer, in whichever form the file has it, into an IntegerProduct. It must come before
/// constants are folded, which would turn its weights into floats. Layers that are written as floats between
/// DequantizeLinear and QuantizeLinear are taken only if `takes_float_layers`.
void recognize_quantized_layers(Graph& graph, bool takes_float_layers);

/// Replaces each chain of elementwise nodes that leads from one tensor of codes to another by a LookUp.
void tabulate_functions_of_codes(Graph& graph);

/// The rules that keep 8-bit codes as they are through operators that only move or select them.
std::vector<Rule> rules_for_moving_codes();

/// How 8-bit codes stand for float32 values throughout a tensor: (code - zero) * scale.
struct LinearCode {
  float scale;
  int32_t zero;
  DType dtype;

  int32_t lowest() const { return dtype == DType::kInt8 ? -128 : 0; }
  int32_t highest() const { return lowest() + 255; }
  /// As QuantizeLinear.
  int32_t encode(float value) const;
  bool operator==(const LinearCode&) const = default;
};

/// Nothing unless both are constant, and the scale is positive and far from the ends of its range.
std::optional<LinearCode> linear_code(const Wire* scale, const Wire* zero_point);
/// That of a QuantizeLinear from float32 or a DequantizeLinear to float32.
std::optional<LinearCode> linear_code(const Node* node);

}  // namespace sardonyx
