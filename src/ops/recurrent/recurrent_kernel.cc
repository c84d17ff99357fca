// The portable kernel of RNN, GRU and LSTM.

#include <algorithm>

#include "base/copy.h"
#include "base/interruption.h"
#include "ops/linear/weighted_rows.h"
#include "ops/recurrent/recurrent.h"

namespace sardonyx {
namespace {

/// One sample's pass in one direction.
template <class T>
class Pass {
 public:
  /// The weights are [directions, gates, depth, hidden].
  Pass(const Recurrent& op, const KernelContext& context, const RecurrentLayout& layout,
       const Tensor& weights, const Tensor& recurrence, int64_t direction)
      : op_(op),
        context_(context),
        layout_(layout),
        direction_(direction),
        size_(layout.hidden_size),
        width_(op.gate_count() * size_),
        weights_(weights.data<T>() + direction * width_ * layout.input_size),
        recurrence_(recurrence.data<T>() + direction * width_ * size_),
        bias_(input_row(Recurrent::kBias, direction, 2 * width_)),
        peepholes_(input_row(Recurrent::kPeepholes, direction, 3 * size_)),
        projected_(width_),
        recurred_(width_) {}

  void run(int64_t sample) {
    const Tensor* lengths = context_.optional_input(Recurrent::kLengths);
    const int64_t length = lengths ? lengths->data<int32_t>()[sample] : layout_.steps;
    if (length == 0) return;
    const int64_t state_row = layout_.state_row(direction_, sample);
    hidden_ = input_row(Recurrent::kInitialHidden, state_row, size_);
    cell_ = input_row(Recurrent::kInitialCell, state_row, size_);
    for (int64_t done = 0; done < length; ++done) {
      const int64_t step = op_.runs_backwards(direction_) ? length - 1 - done : done;
      advance(context_.input(Recurrent::kX).data<T>() + layout_.input_row(step, sample) * layout_.input_size);
      store(hidden_, 0, layout_.output_row(step, direction_, sample));
    }
    store(hidden_, 1, state_row);
    store(cell_, 2, state_row);
  }

 private:
  /// Zeros if the input is omitted.
  std::vector<T> input_row(size_t input, int64_t row, int64_t width) const {
    std::vector<T> values(width);
    if (context_.has_input(input))
      std::copy_n(context_.input(input).data<T>() + row * width, width, values.data());
    return values;
  }

  void store(const std::vector<T>& state, size_t output, int64_t row) const {
    if (context_.has_output(output))
      std::ranges::copy(state, context_.output(output).data<T>() + row * size_);
  }

  void multiply(const T* vector, int64_t depth, const T* matrices, const T* bias, int64_t gate,
                std::vector<T>& out) const {
    sum_weighted_rows(vector, 1, matrices + gate * depth * size_, depth, size_, out.data() + gate * size_);
    for (int64_t i = gate * size_; i < (gate + 1) * size_; ++i) out[i] += bias[i];
  }

  void recur(const std::vector<T>& state, int64_t gate) {
    multiply(state.data(), size_, recurrence_, bias_.data() + width_, gate, recurred_);
  }

  double sum(int64_t gate, int64_t i) const {
    return projected_[gate * size_ + i] + recurred_[gate * size_ + i];
  }

  double activate(size_t function, double x) const {
    return op_.activations[direction_][function](op_.clip ? std::clamp<double>(x, -*op_.clip, *op_.clip) : x);
  }

  void advance(const T* x) {
    meter_.count(width_ * (layout_.input_size + size_));
    const bool resets_first = op_.cell == Recurrent::Cell::kGru && !op_.linear_before_reset;
    for (int64_t gate = 0; gate < op_.gate_count(); ++gate) {
      multiply(x, layout_.input_size, weights_, bias_.data(), gate, projected_);
      if (!resets_first || gate < 2) recur(hidden_, gate);
    }
    switch (op_.cell) {
      case Recurrent::Cell::kRnn:
        for (int64_t i = 0; i < size_; ++i) hidden_[i] = static_cast<T>(activate(0, sum(0, i)));
        return;
      case Recurrent::Cell::kGru: return advance_gru();
      case Recurrent::Cell::kLstm: return advance_lstm();
    }
  }

  void advance_gru() {
    T* candidate_recurrence = recurred_.data() + 2 * size_;
    if (op_.linear_before_reset) {
      for (int64_t i = 0; i < size_; ++i) candidate_recurrence[i] *= static_cast<T>(activate(0, sum(1, i)));
    } else {
      // A GRU has no cell state, so that vector is free.
      for (int64_t i = 0; i < size_; ++i) cell_[i] = static_cast<T>(activate(0, sum(1, i)) * hidden_[i]);
      recur(cell_, 2);
    }
    for (int64_t i = 0; i < size_; ++i) {
      const double update = activate(0, sum(0, i));
      hidden_[i] = static_cast<T>((1 - update) * activate(1, sum(2, i)) + update * hidden_[i]);
    }
  }

  void advance_lstm() {
    const bool has_peepholes = context_.has_input(Recurrent::kPeepholes);
    const auto gate = [&](int64_t index, int64_t i) {
      return activate(0, sum(index, i) + (has_peepholes ? peepholes_[index * size_ + i] * cell_[i] : 0));
    };
    for (int64_t i = 0; i < size_; ++i) {
      const double input = gate(0, i);
      const double forget = op_.input_forget ? 1 - input : gate(2, i);
      cell_[i] = static_cast<T>(forget * cell_[i] + input * activate(1, sum(3, i)));
      hidden_[i] = static_cast<T>(gate(1, i) * op_.activations[direction_][2](cell_[i]));
    }
  }

  const Recurrent& op_;
  const KernelContext& context_;
  RecurrentLayout layout_;
  int64_t direction_;
  int64_t size_;
  int64_t width_;
  const T* weights_;
  const T* recurrence_;
  std::vector<T> bias_;
  std::vector<T> peepholes_;
  /// What the input and the hidden state give each gate, biases included.
  std::vector<T> projected_;
  std::vector<T> recurred_;
  std::vector<T> hidden_;
  std::vector<T> cell_;
  WorkMeter meter_;
};

}  // namespace

void Recurrent::compute(KernelContext& context) const {
  const RecurrentLayout rows = layout(context.input(kX).shape(), context.input(kRecurrence).dim(2));
  check_sequence_lengths(context.optional_input(kLengths), rows.steps);
  for (size_t i = 0; i < context.output_count(); ++i) {
    if (context.has_output(i)) fill_zero(context.output(i));
  }
  const auto by_depth = [&](const Tensor& matrices) {
    return transposed(matrices.reshaped({rows.directions, gate_count(), rows.hidden_size, matrices.dim(2)}),
                      Ints{0, 1, 3, 2});
  };
  const Tensor weights = by_depth(context.input(kWeights));
  const Tensor recurrence = by_depth(context.input(kRecurrence));
  const int64_t cost = rows.steps * (weights.size() + recurrence.size());
  dispatch_float(context.input(kX).dtype(), [&]<class T>() {
    context.pool().for_ranges(rows.directions * rows.batch, cost, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        Pass<T>(*this, context, rows, weights, recurrence, i / rows.batch).run(i % rows.batch);
    });
  });
}

}  // namespace sardonyx
