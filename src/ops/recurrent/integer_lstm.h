#pragma once

#include "ops/recurrent/recurrent.h"

namespace sardonyx {

/// An LSTM whose weights are constant 8-bit codes of [directions, depth, gates]. A tuned kernel may round
/// each row of the input and of the hidden state to 8 bits. The portable kernel does not.
class IntegerLstm final : public Op {
 public:
  /// These follow the inputs of an LSTM. Each has a row for each direction, with one value or one for each
  /// gate.
  enum Input : uint8_t {
    kWeightScales = Recurrent::kPeepholes + 1,
    kWeightZeros,
    kRecurrenceScales,
    kRecurrenceZeros,
    kInputCount
  };

  explicit IntegerLstm(AttributeReader& attributes) : lstm(attributes, Recurrent::Cell::kLstm) {}

  /// Whether this operator is worth using for these inputs, whose weights are bytes. Other activations than
  /// the usual ones may have no tuned kernel, and the portable one dequantises the weights in each run.
  bool takes(std::span<Wire* const> inputs) const;

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return lstm.multiply_adds(inputs, output_size);
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Recurrent lstm;
};

}  // namespace sardonyx
