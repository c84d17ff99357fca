#pragma once

#include <optional>

#include "ops/linear/row_products.h"
#include "ops/quantize/code_levels.h"

namespace sardonyx {

/// One of the two linear layers of every expert in a mixture. An expert's weights are a matrix [outputs,
/// inputs] of floats, or of codes with a scale and a zero point for each row or for each block of a row.
struct ExpertLayer {
  /// The index of an input that the operator does not have.
  static constexpr size_t kNone = SIZE_MAX;

  /// The numbers of inputs and outputs come from the node's other inputs.
  void check_shapes(const ShapeContext& context, const Dim& experts, const Dim& outputs,
                    const Dim& inputs) const;
  /// `rows` is [tokens, inputs]. Only this expert's weights are read, and they are never unpacked whole.
  Tensor apply(const KernelContext& context, int64_t expert, const Tensor& rows, int64_t outputs,
               const RowArithmetic& arithmetic) const;

  int64_t weights_in_element() const { return bits == 0 ? 1 : 8 / bits; }

  const char* name;
  /// Indices among the node's inputs.
  size_t weights;
  size_t bias;
  size_t scales = kNone;
  size_t zero_points = kNone;
  /// Zero for floats.
  int bits = 0;
  /// Only for codes.
  std::optional<CodeLevels> levels;
};

}  // namespace sardonyx
