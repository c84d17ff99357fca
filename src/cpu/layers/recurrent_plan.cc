#include "cpu/layers/recurrent_plan.h"

#include <algorithm>
#include <array>
#include <optional>

#include "cpu/cpu_lowering.h"
#include "cpu/kernels/matrices/matrices.h"
#include "cpu/row_math.h"

namespace sardonyx::cpu {
namespace {

// Fewer samples would spend their time on reading the weights, and more would not stay in the cache.
constexpr int64_t kLeastSamples = 4;
constexpr int64_t kMostSamples = 132;
constexpr int64_t kProjectedRows = 96;

/// A GRU uses the cell state's memory for intermediate values.
enum State : uint8_t { kHidden, kCell, kStateCount };

/// The job without its operands, or nothing for a function that has no vector kernel.
std::optional<Elementwise> vector_form(const GateActivation& activation) {
  using Function = GateActivation::Function;
  switch (activation.function) {
    case Function::kSigmoid: return Elementwise{.opcode = Opcode::kSigmoid};
    case Function::kTanh: return Elementwise{.opcode = Opcode::kTanh};
    case Function::kRelu: return Elementwise{.opcode = Opcode::kClamp, .alpha = 0, .beta = kInfinity};
    case Function::kLeakyRelu: return Elementwise{.opcode = Opcode::kLeakyRelu, .alpha = activation.alpha};
    case Function::kElu: return Elementwise{.opcode = Opcode::kElu, .alpha = activation.alpha};
    case Function::kSoftsign: return Elementwise{.opcode = Opcode::kSoftsign};
    case Function::kSoftplus: return Elementwise{.opcode = Opcode::kSoftplus};
    case Function::kHardSigmoid:
      return Elementwise{.opcode = Opcode::kHardSigmoid, .alpha = activation.alpha, .beta = activation.beta};
    default: return std::nullopt;
  }
}

struct Rows {
  float* data;
  int64_t pitch;

  operator Operand() const { return {data, pitch}; }
};

/// Threads for products, and their scratch memory.
struct Workers {
  ThreadPool& pool;
  Word* scratch;
};

}  // namespace

/// One task of one call. Its memory holds the gates of the steps that are projected, and then the states.
class RecurrentPlan::Sweep {
 public:
  Sweep(const RecurrentPlan& plan, std::span<const DirectionProducts> products, const KernelContext& context,
        int64_t task, float* memory)
      : plan_(plan),
        op_(plan.op_),
        layout_(plan.layout_),
        context_(context),
        direction_(task / plan.parts_),
        products_(products[direction_]),
        samples_(share_of(layout_.batch, plan.parts_, task % plan.parts_)),
        size_(layout_.hidden_size),
        width_(op_.gate_count() * size_),
        gates_(memory),
        bias_(own_row(Recurrent::kBias, 2 * width_)),
        peepholes_(own_row(Recurrent::kPeepholes, 3 * size_)),
        lengths_(context.has_input(Recurrent::kLengths) ? context.input(Recurrent::kLengths).data<int32_t>()
                                                        : nullptr),
        is_usual_lstm_(op_.cell == Recurrent::Cell::kLstm && op_.has_usual_activations() && !op_.clip &&
                       !op_.input_forget && !peepholes_) {}

  /// A turn counts steps in the order in which they are taken.
  void project(int64_t first_turn, const Workers& workers) const {
    const int64_t rows = std::min(plan_.projected_steps_, layout_.steps - first_turn) * samples_.size();
    const int64_t blocks = ceil_div(rows, PanelLayout::kMostRows);
    const float* input = floats(context_, Recurrent::kX);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range part = share_of(rows, blocks, block);
      std::array<const float*, PanelLayout::kMostRows> pointers;
      for (int64_t row = part.begin; row < part.end; ++row) {
        const int64_t step = step_of(first_turn + row / samples_.size());
        const int64_t sample = samples_.begin + row % samples_.size();
        pointers[row - part.begin] = input + layout_.input_row(step, sample) * layout_.input_size;
      }
      products_.projection->multiply(
          {.rows = std::span(pointers).first(part.size()),
           .out = {gates_ + part.begin * plan_.gates_pitch_, plan_.gates_pitch_, bias_},
           .pool = workers.pool,
           .scratch = workers.scratch});
    }
  }

  void recur(const Workers& workers) const {
    load_state(kHidden, Recurrent::kInitialHidden);
    load_state(kCell, Recurrent::kInitialCell);
    for (int64_t turn = 0; turn < layout_.steps; ++turn) {
      if (!plan_.shares_projection_ && turn % plan_.projected_steps_ == 0) project(turn, workers);
      // Going backwards, a short sequence waits in its initial state until its last step comes.
      const int64_t step = step_of(turn);
      for (int64_t first = samples_.begin; first < samples_.end; ++first) {
        const int64_t begin = first;
        while (first < samples_.end && step < length(first)) ++first;
        if (first > begin) Advance(*this, turn, {begin, first}, workers).run();
      }
      for (int64_t sample = samples_.begin; sample < samples_.end; ++sample)
        store_state(kHidden, sample, step < length(sample), 0, layout_.output_row(step, direction_, sample));
    }
    for (int64_t sample = samples_.begin; sample < samples_.end; ++sample) {
      store_state(kHidden, sample, length(sample) > 0, 1, layout_.state_row(direction_, sample));
      store_state(kCell, sample, length(sample) > 0, 2, layout_.state_row(direction_, sample));
    }
  }

 private:
  /// One step of some adjacent samples.
  class Advance {
   public:
    Advance(const Sweep& sweep, int64_t turn, Range samples, const Workers& workers)
        : sweep_(sweep),
          op_(sweep.op_),
          workers_(workers),
          is_odd_(turn % 2 != 0),
          count_(samples.size()),
          size_(sweep.size_),
          gates_(sweep.gates_of(turn, samples.begin)),
          hidden_(sweep.state(kHidden, samples.begin)),
          cell_(sweep.state(kCell, samples.begin)) {}

    void run() const {
      add_product(*sweep_.products_.recurrence, hidden_, 0);
      switch (op_.cell) {
        case Recurrent::Cell::kRnn: return activate_gate(hidden_, 0, gate(0));
        case Recurrent::Cell::kGru: return finish_gru();
        case Recurrent::Cell::kLstm: return finish_lstm();
      }
    }

   private:
    void finish_gru() const {
      activate_gate(gate(0), 0, gate(0));
      activate_gate(gate(1), 0, gate(1));
      if (op_.linear_before_reset) {
        multiply(*sweep_.products_.candidate, hidden_, {cell_.data, cell_.pitch, recurrence_bias(2)});
        combine(cell_, Opcode::kMul, cell_, gate(1));
        combine(gate(2), Opcode::kAdd, gate(2), cell_);
      } else {
        combine(cell_, Opcode::kMul, hidden_, gate(1));
        add_product(*sweep_.products_.candidate, cell_, 2);
      }
      activate_gate(gate(2), 1, gate(2));
      combine(hidden_, Opcode::kSub, hidden_, gate(2));
      combine(hidden_, Opcode::kMul, hidden_, gate(0));
      combine(hidden_, Opcode::kAdd, hidden_, gate(2));
    }

    void finish_lstm() const {
      if (sweep_.is_usual_lstm_) {
        return sweep_.plan_.kernels_.matrices->advance_lstm({.gates = gates_,
                                                             .gates_pitch = sweep_.plan_.gates_pitch_,
                                                             .cell = cell_.data,
                                                             .hidden = hidden_.data,
                                                             .samples = count_,
                                                             .size = size_});
      }
      enum Gate : uint8_t { kInput, kOutput, kForget, kCandidate };
      const auto open = [&](Gate index) {
        if (sweep_.peepholes_) {
          // The recurrence has read the hidden state, so its memory is free.
          combine(hidden_, Opcode::kMul, cell_, {sweep_.peepholes_ + index * size_});
          combine(gate(index), Opcode::kAdd, gate(index), hidden_);
        }
        activate_gate(gate(index), 0, gate(index));
      };
      open(kInput);
      if (op_.input_forget) {
        const float one = 1;
        combine(gate(kForget), Opcode::kSub, splat(&one), gate(kInput));
      } else {
        open(kForget);
      }
      activate_gate(gate(kCandidate), 1, gate(kCandidate));
      combine(cell_, Opcode::kMul, cell_, gate(kForget));
      combine(gate(kCandidate), Opcode::kMul, gate(kCandidate), gate(kInput));
      combine(cell_, Opcode::kAdd, cell_, gate(kCandidate));
      open(kOutput);
      map(hidden_, activation(2), cell_);
      combine(hidden_, Opcode::kMul, hidden_, gate(kOutput));
    }

    Rows gate(int64_t index) const { return {gates_ + index * size_, sweep_.plan_.gates_pitch_}; }
    const float* recurrence_bias(int64_t first_gate) const {
      return sweep_.bias_ ? sweep_.bias_ + sweep_.width_ + first_gate * size_ : nullptr;
    }
    Elementwise activation(size_t function) const {
      return *vector_form(op_.activations[sweep_.direction_][function]);
    }

    void multiply(const RowProduct& weights, Rows left, const Destination& out) const {
      std::array<const float*, kMostSamples> pointers;
      for (int64_t row = 0; row < count_; ++row) pointers[row] = left.data + row * left.pitch;
      weights.multiply({.rows = std::span(pointers).first(count_),
                        .out = out,
                        .pool = workers_.pool,
                        .scratch = workers_.scratch,
                        .goes_backwards = is_odd_});
    }
    void add_product(const RowProduct& weights, Rows left, int64_t first_gate) const {
      const Rows sums = gate(first_gate);
      multiply(weights, left,
               {.data = sums.data,
                .pitch = sums.pitch,
                .bias = recurrence_bias(first_gate),
                .addend = sums.data,
                .addend_pitch = sums.pitch});
    }

    void map(Rows out, Elementwise job, Operand in) const {
      job.a = in;
      job.out = out.data;
      job.out_pitch = out.pitch;
      job.rows = count_;
      job.columns = size_;
      sweep_.plan_.kernels_.elementwise(job);
    }
    void combine(Rows out, Opcode opcode, Operand a, Operand b) const {
      map(out, {.opcode = opcode, .b = b}, a);
    }
    void activate_gate(Rows out, size_t function, Rows in) const {
      if (op_.clip) map(in, {.opcode = Opcode::kClamp, .alpha = -*op_.clip, .beta = *op_.clip}, in);
      map(out, activation(function), in);
    }

    const Sweep& sweep_;
    const Recurrent& op_;
    const Workers& workers_;
    bool is_odd_;
    int64_t count_;
    int64_t size_;
    float* gates_;
    Rows hidden_;
    Rows cell_;
  };

  /// This direction's row of an input, or null.
  const float* own_row(size_t input, int64_t width) const {
    return context_.has_input(input) ? floats(context_, input) + direction_ * width : nullptr;
  }
  int64_t step_of(int64_t turn) const {
    return op_.runs_backwards(direction_) ? layout_.steps - 1 - turn : turn;
  }
  int64_t length(int64_t sample) const { return lengths_ ? lengths_[sample] : layout_.steps; }
  float* gates_of(int64_t turn, int64_t sample) const {
    const int64_t row = turn % plan_.projected_steps_ * samples_.size() + sample - samples_.begin;
    return gates_ + row * plan_.gates_pitch_;
  }
  Rows state(State which, int64_t sample) const {
    return {gates_ + plan_.gates_words_ + which * plan_.state_words_ + (sample - samples_.begin) * size_,
            size_};
  }

  void copy_or_clear(const float* from, float* to) const {
    from ? std::copy_n(from, size_, to) : std::fill_n(to, size_, 0.0F);
  }
  void load_state(State which, size_t input) const {
    const float* given = context_.has_input(input) ? floats(context_, input) : nullptr;
    for (int64_t sample = samples_.begin; sample < samples_.end; ++sample) {
      copy_or_clear(given ? given + layout_.state_row(direction_, sample) * size_ : nullptr,
                    state(which, sample).data);
    }
  }
  void store_state(State which, int64_t sample, bool is_live, size_t output, int64_t row) const {
    if (!context_.has_output(output)) return;
    copy_or_clear(is_live ? state(which, sample).data : nullptr,
                  context_.output(output).data<float>() + row * size_);
  }

  const RecurrentPlan& plan_;
  const Recurrent& op_;
  const RecurrentLayout& layout_;
  const KernelContext& context_;
  int64_t direction_;
  const DirectionProducts& products_;
  Range samples_;
  int64_t size_;
  int64_t width_;
  float* gates_;
  const float* bias_;
  const float* peepholes_;
  const int32_t* lengths_;
  bool is_usual_lstm_;
};

bool has_vector_gates(const Recurrent& op) {
  return std::ranges::all_of(op.activations, [](const std::vector<GateActivation>& functions) {
    return std::ranges::all_of(functions,
                               [](const GateActivation& one) { return vector_form(one).has_value(); });
  });
}

RecurrentPlan::RecurrentPlan(const Kernels& kernels, const Recurrent& op, const RecurrentLayout& layout,
                             int threads, int64_t product_scratch)
    : kernels_(kernels),
      op_(op),
      layout_(layout),
      threads_(threads),
      product_words_(in_whole_lines(product_scratch)) {
  const int64_t parts_for_threads = ceil_div(threads, layout.directions);
  parts_ = std::clamp<int64_t>(layout.batch / kLeastSamples, 1,
                               round_up(ceil_div(layout.batch, kMostSamples), parts_for_threads));
  const int64_t samples = ceil_div(layout.batch, parts_);
  shares_projection_ = tasks() < threads;
  const int64_t steps = std::max<int64_t>(layout.steps, 1);
  const int64_t projections = shares_projection_ ? 1 : ceil_div(steps, ceil_div(kProjectedRows, samples));
  projected_steps_ = ceil_div(steps, projections);
  // An odd number of cache lines spreads the rows over all the sets of a cache.
  gates_pitch_ = in_whole_lines(op.gate_count() * layout.hidden_size) | in_whole_lines(1);
  gates_words_ = projected_steps_ * samples * gates_pitch_;
  state_words_ = in_whole_lines(samples * layout.hidden_size);
}

int64_t RecurrentPlan::sweep_words() const { return gates_words_ + kStateCount * state_words_; }

int64_t RecurrentPlan::scratch_words() const {
  return threads_ * product_words_ + std::min<int64_t>(tasks(), threads_) * sweep_words();
}

void RecurrentPlan::run(std::span<const DirectionProducts> products, const KernelContext& context) const {
  check_sequence_lengths(context.optional_input(Recurrent::kLengths), layout_.steps);
  Word* const scratch = scratch_floats(context);
  const auto sweep = [&](int64_t task, int64_t thread) {
    const int64_t slot = shares_projection_ ? task : thread;
    return Sweep(*this, products, context, task, scratch + threads_ * product_words_ + slot * sweep_words());
  };
  const Workers all{context.pool(), scratch};
  for (int64_t task = 0; shares_projection_ && task < tasks(); ++task) sweep(task, 0).project(0, all);
  if (tasks() == 1) return sweep(0, 0).recur(all);
  context.pool().for_each(tasks(), [&](int64_t task, int thread) {
    sweep(task, thread).recur({ThreadPool::serial(), scratch + thread * product_words_});
  });
}

}  // namespace sardonyx::cpu
