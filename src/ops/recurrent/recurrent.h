#pragma once

#include <optional>
#include <vector>

#include "ops/core/op.h"

namespace sardonyx {

struct GateActivation {
  enum class Function {
    kSigmoid,
    kTanh,
    kRelu,
    kAffine,
    kLeakyRelu,
    kThresholdedRelu,
    kScaledTanh,
    kHardSigmoid,
    kElu,
    kSoftsign,
    kSoftplus,
  };

  double operator()(double x) const;

  Function function;
  float alpha = 0;
  float beta = 0;
};

/// The lengths of one call, and which row of each tensor belongs to a step, a direction and a sample.
struct RecurrentLayout {
  int64_t steps;
  int64_t batch;
  int64_t input_size;
  int64_t hidden_size;
  int64_t directions;
  bool batch_first;

  int64_t input_row(int64_t step, int64_t sample) const {
    return batch_first ? sample * steps + step : step * batch + sample;
  }
  int64_t state_row(int64_t direction, int64_t sample) const {
    return batch_first ? sample * directions + direction : direction * batch + sample;
  }
  int64_t output_row(int64_t step, int64_t direction, int64_t sample) const {
    return batch_first ? input_row(step, sample) * directions + direction
                       : step * directions * batch + state_row(direction, sample);
  }
};

/// RNN, GRU and LSTM. Outputs, all optional: every step's hidden state, the last one, and an LSTM's last cell
/// state. Steps beyond a sequence's length give zeros, and so do the last states of an empty sequence.
class Recurrent : public FloatOp {
 public:
  /// The gates of a GRU are update, reset, candidate; those of an LSTM are input, output, forget, candidate.
  enum class Cell { kRnn, kGru, kLstm };
  enum class Direction { kForward, kReverse, kBidirectional };
  enum Input : uint8_t {
    kX,
    kWeights,
    kRecurrence,
    kBias,
    kLengths,
    kInitialHidden,
    kInitialCell,
    kPeepholes
  };

  Recurrent(AttributeReader& attributes, Cell cell);

  int64_t gate_count() const { return cell == Cell::kRnn ? 1 : cell == Cell::kGru ? 3 : 4; }
  int64_t direction_count() const { return direction == Direction::kBidirectional ? 2 : 1; }
  bool runs_backwards(int64_t direction_index) const {
    return direction == Direction::kReverse || direction_index == 1;
  }
  /// Whether they are those that the standard gives by default.
  bool has_usual_activations() const;
  RecurrentLayout layout(const Shape& x, int64_t hidden_size) const;
  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t /*output_size*/) const override {
    return product(std::span(*inputs[kX]->shape).first(2)).value() *
           (inputs[kWeights]->size() + inputs[kRecurrence]->size());
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Cell cell;
  const Direction direction;
  /// For each direction: f; f and g for a GRU; f, g and h for an LSTM.
  const std::vector<std::vector<GateActivation>> activations;
  /// Bounds the inputs of f and g.
  const std::optional<float> clip;
  const bool batch_first;
  /// For an LSTM: whether the forget gate is 1 minus the input gate.
  const bool input_forget;
  /// For a GRU: whether the reset gate applies after the candidate's recurrence weights.
  const bool linear_before_reset;

 private:
  std::optional<int64_t> hidden_size_;
};

/// Throws unless each of the lengths, if there are any, lies between zero and `steps`.
void check_sequence_lengths(const Tensor* lengths, int64_t steps);

}  // namespace sardonyx
