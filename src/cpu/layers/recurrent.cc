// RNN, GRU and LSTM: one product projects the inputs of all steps, and each step adds its recurrence to that.

#include "ops/recurrent/recurrent.h"

#include <algorithm>
#include <optional>

#include "cpu/cpu_lowering.h"
#include "cpu/product/gemm.h"

namespace sardonyx::cpu {
namespace {

using Cell = Recurrent::Cell;

/// The job without its operands, or nothing for a function that has no vector kernel.
std::optional<Elementwise> vector_form(const GateActivation& activation) {
  using Function = GateActivation::Function;
  switch (activation.function) {
    case Function::kSigmoid: return Elementwise{.opcode = Opcode::kSigmoid};
    case Function::kTanh: return Elementwise{.opcode = Opcode::kTanh};
    case Function::kRelu: return Elementwise{.opcode = Opcode::kClamp, .alpha = 0, .beta = kInfinity};
    case Function::kHardSigmoid:
      return Elementwise{.opcode = Opcode::kHardSigmoid, .alpha = activation.alpha, .beta = activation.beta};
    default: return std::nullopt;
  }
}

/// A matrix that is given as [columns, depth].
struct PackedMatrix {
  PackedMatrix(const Kernels& kernels, const float* source, int64_t columns, int64_t depth, ThreadPool& pool,
               WeightMemory* memory)
      : layout(kernels, depth, columns), data(pack_into(memory, layout.size(), [&](float* packed) {
          layout.pack({source, 1, depth}, packed, pool);
        })) {}

  void multiply(const float* left, int64_t rows, const Destination& out, ThreadPool& pool) const {
    const int64_t depth = layout.depth();
    const Grid grid(layout, rows, pool.threads());
    pool.for_each(grid.size(), [&](int64_t block, int /*thread*/) {
      const Range part = grid.rows(block);
      layout.multiply(left + part.begin * depth, depth, part.size(), data.get(), grid.columns(block),
                      out.at(part.begin, 0));
    });
  }

  PanelLayout layout;
  PackedFloats data;
};

struct DirectionWeights {
  PackedMatrix projection;
  PackedMatrix recurrence;
  /// A GRU's candidate needs the reset gate first, so its recurrence is a product of its own.
  std::optional<PackedMatrix> candidate;
};

using Weights = std::vector<DirectionWeights>;

Weights pack_weights(const Kernels& kernels, Cell cell, const Tensor& w, const Tensor& r, ThreadPool& pool,
                     WeightMemory* memory) {
  const int64_t width = w.dim(1);
  const int64_t hidden = r.dim(2);
  const int64_t joint = cell == Cell::kGru ? 2 * hidden : width;
  Weights weights;
  for (int64_t direction = 0; direction < w.dim(0); ++direction) {
    const float* recurrence = r.data<float>() + direction * width * hidden;
    weights.push_back(
        {{kernels, w.data<float>() + direction * width * w.dim(2), width, w.dim(2), pool, memory},
         {kernels, recurrence, joint, hidden, pool, memory}});
    if (joint < width)
      weights.back().candidate.emplace(kernels, recurrence + joint * hidden, hidden, hidden, pool, memory);
  }
  return weights;
}

struct Rows {
  float* data;
  int64_t pitch;

  operator Operand() const { return {data, pitch}; }
};

/// One direction of one call. Its scratch memory holds the gates of every step, and then the states.
class Sweep {
 public:
  static int64_t scratch_size(const Recurrent& op, const RecurrentLayout& layout) {
    return gates_size(op, layout) + kStateCount * state_size(layout);
  }

  Sweep(const Kernels& kernels, const Recurrent& op, const RecurrentLayout& layout, const Weights& weights,
        const KernelContext& context, int64_t direction)
      : kernels_(kernels),
        op_(op),
        layout_(layout),
        weights_(weights[direction]),
        context_(context),
        direction_(direction),
        size_(layout.hidden_size),
        width_(op.gate_count() * size_),
        gates_(scratch_floats(context) + direction * scratch_size(op, layout)),
        lengths_(context.has_input(Recurrent::kLengths) ? context.input(Recurrent::kLengths).data<int32_t>()
                                                        : nullptr) {}

  void project() const {
    if (layout_.steps == 0) return;
    weights_.projection.multiply(floats(context_, Recurrent::kX), layout_.steps * layout_.batch,
                                 {gates_, width_, bias(0)}, context_.pool());
  }

  /// Samples are independent, so disjoint ranges of them may run at once.
  void recur(Range samples, ThreadPool& pool) const {
    load_state(kHidden, Recurrent::kInitialHidden, samples);
    load_state(kCell, Recurrent::kInitialCell, samples);
    for (int64_t done = 0; done < layout_.steps; ++done) {
      // Going backwards, a short sequence waits in its initial state until its last step comes.
      const int64_t step = op_.runs_backwards(direction_) ? layout_.steps - 1 - done : done;
      for (int64_t first = samples.begin; first < samples.end; ++first) {
        const int64_t begin = first;
        while (first < samples.end && step < length(first)) ++first;
        if (first > begin) advance(step, {begin, first}, pool);
      }
      for (int64_t sample = samples.begin; sample < samples.end; ++sample)
        store_state(kHidden, sample, step < length(sample), 0, layout_.output_row(step, direction_, sample));
    }
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      store_state(kHidden, sample, length(sample) > 0, 1, layout_.state_row(direction_, sample));
      store_state(kCell, sample, length(sample) > 0, 2, layout_.state_row(direction_, sample));
    }
  }

 private:
  /// A GRU uses the cell state's memory for intermediate values.
  enum State : uint8_t { kHidden, kCell, kStateCount };

  static int64_t gates_size(const Recurrent& op, const RecurrentLayout& layout) {
    return in_whole_lines(layout.steps * layout.batch * op.gate_count() * layout.hidden_size);
  }
  static int64_t state_size(const RecurrentLayout& layout) {
    return in_whole_lines(layout.batch * layout.hidden_size);
  }

  int64_t length(int64_t sample) const { return lengths_ ? lengths_[sample] : layout_.steps; }
  const float* bias(int64_t offset) const {
    if (!context_.has_input(Recurrent::kBias)) return nullptr;
    return floats(context_, Recurrent::kBias) + direction_ * 2 * width_ + offset;
  }
  Rows state(State which, int64_t sample) const {
    return {gates_ + gates_size(op_, layout_) + which * state_size(layout_) + sample * size_, size_};
  }

  void copy_or_clear(const float* from, float* to) const {
    from ? std::copy_n(from, size_, to) : std::fill_n(to, size_, 0.0F);
  }
  void load_state(State which, size_t input, Range samples) const {
    const float* given = context_.has_input(input) ? floats(context_, input) : nullptr;
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      copy_or_clear(given ? given + layout_.state_row(direction_, sample) * size_ : nullptr,
                    state(which, sample).data);
    }
  }
  void store_state(State which, int64_t sample, bool is_live, size_t output, int64_t row) const {
    if (!context_.has_output(output)) return;
    copy_or_clear(is_live ? state(which, sample).data : nullptr,
                  context_.output(output).data<float>() + row * size_);
  }

  void advance(int64_t step, Range samples, ThreadPool& pool) const {
    const int64_t count = samples.size();
    const int64_t pitch = layout_.input_row(0, 1) * width_;
    const auto gate = [&](int64_t index) {
      return Rows{gates_ + layout_.input_row(step, samples.begin) * width_ + index * size_, pitch};
    };
    const auto add_product = [&](const PackedMatrix& matrix, Rows left, int64_t first_gate) {
      float* sums = gate(first_gate).data;
      matrix.multiply(left.data, count,
                      {.data = sums,
                       .pitch = pitch,
                       .bias = bias(width_ + first_gate * size_),
                       .addend = sums,
                       .addend_pitch = pitch},
                      pool);
    };
    const auto combine = [&](Rows out, Opcode opcode, Rows a, Rows b) {
      kernels_.elementwise({.opcode = opcode,
                            .a = a,
                            .b = b,
                            .out = out.data,
                            .out_pitch = out.pitch,
                            .rows = count,
                            .columns = size_});
    };
    const auto activate = [&](Rows out, size_t function, Rows in, int64_t gates = 1) {
      const Elementwise form = *vector_form(op_.activations[direction_][function]);
      kernels_.elementwise({.opcode = form.opcode,
                            .a = in,
                            .out = out.data,
                            .out_pitch = out.pitch,
                            .rows = count,
                            .columns = gates * size_,
                            .alpha = form.alpha,
                            .beta = form.beta});
    };

    const Rows hidden = state(kHidden, samples.begin);
    const Rows cell = state(kCell, samples.begin);
    add_product(weights_.recurrence, hidden, 0);
    switch (op_.cell) {
      case Cell::kRnn: return activate(hidden, 0, gate(0));
      case Cell::kGru:
        activate(gate(0), 0, gate(0), 2);
        if (op_.linear_before_reset) {
          weights_.candidate->multiply(hidden.data, count, {cell.data, cell.pitch, bias(width_ + 2 * size_)},
                                       pool);
          combine(cell, Opcode::kMul, cell, gate(1));
          combine(gate(2), Opcode::kAdd, gate(2), cell);
        } else {
          combine(cell, Opcode::kMul, hidden, gate(1));
          add_product(*weights_.candidate, cell, 2);
        }
        activate(gate(2), 1, gate(2));
        combine(hidden, Opcode::kSub, hidden, gate(2));
        combine(hidden, Opcode::kMul, hidden, gate(0));
        return combine(hidden, Opcode::kAdd, hidden, gate(2));
      case Cell::kLstm:
        activate(gate(0), 0, gate(0), 3);
        activate(gate(3), 1, gate(3));
        combine(cell, Opcode::kMul, cell, gate(2));
        combine(gate(3), Opcode::kMul, gate(3), gate(0));
        combine(cell, Opcode::kAdd, cell, gate(3));
        activate(hidden, 2, cell);
        return combine(hidden, Opcode::kMul, hidden, gate(1));
    }
  }

  const Kernels& kernels_;
  const Recurrent& op_;
  const RecurrentLayout& layout_;
  const DirectionWeights& weights_;
  const KernelContext& context_;
  int64_t direction_;
  int64_t size_;
  int64_t width_;
  float* gates_;
  const int32_t* lengths_;
};

void run(const Kernels& kernels, const Recurrent& op, const RecurrentLayout& layout, const Weights& weights,
         KernelContext& context) {
  check_sequence_lengths(context.optional_input(Recurrent::kLengths), layout.steps);
  const auto sweep = [&](int64_t direction) {
    return Sweep(kernels, op, layout, weights, context, direction);
  };
  for (int64_t direction = 0; direction < layout.directions; ++direction) sweep(direction).project();

  // Threads that take whole sequences never wait for one another. With a single part, they share each
  // product.
  constexpr int64_t kLeastSamples = 4;
  ThreadPool& pool = context.pool();
  const int64_t parts = std::clamp<int64_t>(layout.batch / kLeastSamples, 1,
                                            ceil_div(int64_t{pool.threads()}, layout.directions));
  if (parts * layout.directions == 1) return sweep(0).recur({0, layout.batch}, pool);
  pool.for_each(parts * layout.directions, [&](int64_t task, int /*thread*/) {
    sweep(task / parts).recur(share_of(layout.batch, parts, task % parts), ThreadPool::serial());
  });
}

/// Without packed weights, each run packs its own.
Step plan(const Kernels& kernels, const Recurrent& op, const Weights& packed, const StepShapes& shapes) {
  const RecurrentLayout layout =
      op.layout(shapes.input(Recurrent::kX), shapes.input(Recurrent::kRecurrence)[2]);
  if (layout.input_size == 0) return {};
  const auto run_step = [&kernels, &op, &packed, layout](KernelContext& context) {
    if (!packed.empty()) return run(kernels, op, layout, packed, context);
    const Weights weights = pack_weights(kernels, op.cell, context.input(Recurrent::kWeights),
                                         context.input(Recurrent::kRecurrence), context.pool(), nullptr);
    run(kernels, op, layout, weights, context);
  };
  return {"recurrent", run_step, layout.directions * Sweep::scratch_size(op, layout) * sizeof(float)};
}

std::unique_ptr<Kernel> lower_recurrent(const Lowering& lowering) {
  const auto* op = lowering.as<Recurrent>();
  if (!op || op->clip || op->input_forget || lowering.has_input(Recurrent::kPeepholes)) return nullptr;
  for (const std::vector<GateActivation>& functions : op->activations) {
    for (const GateActivation& function : functions) {
      if (!vector_form(function)) return nullptr;
    }
  }
  const Tensor* w = lowering.weights(Recurrent::kWeights);
  const Tensor* r = lowering.weights(Recurrent::kRecurrence);
  const Weights packed =
      w && r ? pack_weights(lowering.kernels, op->cell, *w, *r, lowering.pool, &lowering.memory) : Weights{};
  return make_kernel([&kernels = lowering.kernels, op,
                      packed](const StepShapes& shapes) { return plan(kernels, *op, packed, shapes); },
                     packed.empty() ? std::vector<size_t>{}
                                    : std::vector<size_t>{Recurrent::kWeights, Recurrent::kRecurrence});
}

const KernelRegistration kRegistration{lower_recurrent};

}  // namespace
}  // namespace sardonyx::cpu
