// The weights of RNN, GRU and LSTM, as floats or as bytes.

#include "ops/recurrent/recurrent.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/convert.h"
#include "cpu/cpu_lowering.h"
#include "cpu/layers/recurrent_plan.h"
#include "cpu/quantized/byte_matrix.h"
#include "ops/recurrent/integer_lstm.h"

namespace sardonyx::cpu {
namespace {

using Cell = Recurrent::Cell;

/// A matrix that is given as [columns, depth].
struct PackedMatrix final : RowProduct {
  PackedMatrix(const Kernels& kernels, const float* source, int64_t columns, int64_t depth, ThreadPool& pool,
               WeightMemory* memory)
      : layout(kernels, depth, columns), data(pack_into(memory, layout.size(), [&](float* packed) {
          layout.pack({source, 1, depth}, packed, pool);
        })) {}

  void multiply(const Call& call) const override {
    if (call.pool.threads() == 1) return multiply_alone(call);
    const Grid grid(layout, std::ssize(call.rows), call.pool.threads());
    call.pool.for_each(grid.size(), [&](int64_t block, int /*thread*/) {
      const Range part = grid.rows(block);
      layout.multiply({call.rows.subspan(part.begin, part.size())}, data.get(), grid.columns(block),
                      call.out.at(part.begin, 0));
    });
  }

  /// With few rows, the time is that of reading the weights, so they are taken in bands of either order.
  void multiply_alone(const Call& call) const {
    constexpr int64_t kWordsOfBand = 1 << 14;
    const int64_t joined = panels_together(std::ssize(call.rows)) * layout.panel_width();
    const int64_t width = joined == layout.panel_width()
                              ? layout.columns()
                              : round_up(ceil_div(kWordsOfBand, layout.depth()), joined);
    const int64_t bands = ceil_div(layout.columns(), width);
    for (int64_t band = 0; band < bands; ++band) {
      const int64_t first = (call.goes_backwards ? bands - 1 - band : band) * width;
      layout.multiply({call.rows}, data.get(), {first, std::min(first + width, layout.columns())}, call.out);
    }
  }

  PanelLayout layout;
  PackedFloats data;
};

struct DirectionWeights {
  PackedMatrix projection;
  PackedMatrix recurrence;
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

void run(const RecurrentPlan& plan, const Weights& weights, const KernelContext& context) {
  std::array<DirectionProducts, 2> products{};
  for (size_t i = 0; i < weights.size(); ++i) {
    products[i] = {.projection = &weights[i].projection,
                   .recurrence = &weights[i].recurrence,
                   .candidate = weights[i].candidate ? &*weights[i].candidate : nullptr};
  }
  plan.run(products, context);
}

/// Without packed weights, each run packs its own.
Step plan(const Kernels& kernels, const Recurrent& op, const Weights& packed, const StepShapes& shapes) {
  const RecurrentLayout layout =
      op.layout(shapes.input(Recurrent::kX), shapes.input(Recurrent::kRecurrence)[2]);
  if (layout.input_size == 0) return {};
  const RecurrentPlan steps(kernels, op, layout, shapes.threads, 0);
  const auto run_step = [&kernels, &op, &packed, steps](KernelContext& context) {
    if (!packed.empty()) return run(steps, packed, context);
    const Weights weights = pack_weights(kernels, op.cell, context.input(Recurrent::kWeights),
                                         context.input(Recurrent::kRecurrence), context.pool(), nullptr);
    run(steps, weights, context);
  };
  return {"recurrent", run_step, steps.scratch_words() * sizeof(float)};
}

std::unique_ptr<Kernel> lower_recurrent(const Lowering& lowering) {
  const auto* op = lowering.as<Recurrent>();
  if (!op || !has_vector_gates(*op)) return nullptr;
  const Tensor* w = lowering.weights(Recurrent::kWeights);
  const Tensor* r = lowering.weights(Recurrent::kRecurrence);
  const Weights packed =
      w && r ? pack_weights(lowering.kernels, op->cell, *w, *r, lowering.pool, &lowering.memory) : Weights{};
  return make_kernel([&kernels = lowering.kernels, op,
                      packed](const StepShapes& shapes) { return plan(kernels, *op, packed, shapes); },
                     packed.empty() ? std::vector<size_t>{}
                                    : std::vector<size_t>{Recurrent::kWeights, Recurrent::kRecurrence});
}

ByteMatrix pack_codes(const Lowering& lowering, size_t codes, size_t scales, size_t zeros,
                      int64_t direction) {
  const Tensor& all = *lowering.weights(codes);
  const auto own_part = [&](auto values) {
    const size_t size = values.size() / all.dim(0);
    return values.subspan(direction * size, size);
  };
  const Tensor matrix(all.dtype(), {all.dim(1), all.dim(2)},
                      const_cast<std::byte*>(own_part(std::span(all.bytes(), all.byte_size())).data()));
  const Ints zero_points = to_ints(*lowering.weights(zeros));
  return {lowering.kernels,
          matrix,
          own_part(std::span(zero_points)),
          own_part(lowering.weights(scales)->values<float>()),
          lowering.pool,
          lowering.memory};
}

std::unique_ptr<Kernel> lower_integer_lstm(const Lowering& lowering) {
  const auto* op = lowering.as<IntegerLstm>();
  if (!op) return nullptr;
  // Each direction's projection, and then its recurrence.
  std::vector<ByteMatrix> matrices;
  for (int64_t direction = 0; direction < op->lstm.direction_count(); ++direction) {
    matrices.push_back(pack_codes(lowering, Recurrent::kWeights, IntegerLstm::kWeightScales,
                                  IntegerLstm::kWeightZeros, direction));
    matrices.push_back(pack_codes(lowering, Recurrent::kRecurrence, IntegerLstm::kRecurrenceScales,
                                  IntegerLstm::kRecurrenceZeros, direction));
  }
  const auto plan_steps = [&kernels = lowering.kernels, op, matrices](const StepShapes& shapes) -> Step {
    std::vector<DirectionProducts> products;
    for (size_t i = 0; i < matrices.size(); i += 2)
      products.push_back({.projection = &matrices[i], .recurrence = &matrices[i + 1]});
    const RecurrentLayout layout =
        op->lstm.layout(shapes.input(Recurrent::kX), shapes.input(Recurrent::kRecurrence)[1]);
    const RecurrentPlan steps(kernels, op->lstm, layout, shapes.threads,
                              std::max(matrices[0].scratch_words(), matrices[1].scratch_words()));
    return {"int8 recurrent", [steps, products](KernelContext& context) { steps.run(products, context); },
            steps.scratch_words() * sizeof(Word)};
  };
  return make_kernel(plan_steps, {Recurrent::kWeights, Recurrent::kRecurrence});
}

const KernelRegistration kRegistration{lower_recurrent, lower_integer_lstm};

}  // namespace
}  // namespace sardonyx::cpu
