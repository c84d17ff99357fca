#pragma once

#include "gpu/kernels/activation.h"

namespace sardonyx::gpu {

/// An operand's elements for one pack of the result, as they come from memory.
template <class T>
class StraightOperand {
 public:
  SARDONYX_DEVICE void load(const StraightJob::Operand& operand, int64_t pack) {
    using Kind = StraightJob::Operand::Kind;
    const T* data = static_cast<const T*>(operand.data);
    int64_t row = pack * kPack;
    if (operand.kind != Kind::kRepeated) {
      const int64_t offset =
          operand.kind == Kind::kDense ? row : offset_at(row, operand.axes, operand.strides);
      pack_ = *reinterpret_cast<const Pack<T>*>(data + offset);
      return;
    }
    const int last = operand.axes.rank - 1;
    const int64_t rest = operand.axes.lengths[last].value - take_digit(row, operand.axes.lengths[last]);
    in_first_row_ = static_cast<int>(lesser_of<int64_t>(rest, kPack));
    first_ = data[offset_at(row, operand.axes, last, operand.strides)];
    if (rest < kPack) second_ = data[offset_at(row + 1, operand.axes, last, operand.strides)];
  }

  SARDONYX_DEVICE Pack<float> values() const {
    if (in_first_row_ == 0) return cast_pack<float>(pack_);
    const auto first = cast_to<float>(first_);
    const auto second = cast_to<float>(second_);
    Pack<float> result;
    SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) result.items[i] = i < in_first_row_ ? first : second;
    return result;
  }

 private:
  Pack<T> pack_{};
  // A repeated operand has an element for each of the two rows that a pack can touch.
  T first_{};
  T second_{};
  int in_first_row_ = 0;
};

template <class T>
SARDONYX_DEVICE void run_straight(const StraightJob& job) {
  constexpr int kMost = StraightJob::kMostOperands;
  const int64_t pack = global_index();
  if (pack >= job.packs) return;
  const Pack<T> in = static_cast<const Pack<T>*>(job.in.data)[pack];
  StraightOperand<T> queue[kMost];
  SARDONYX_UNROLLED for (int i = 0; i < kMost; ++i) {
    if (i < job.operand_count) queue[i].load(job.operands[i], pack);
  }
  Pack<float> x = cast_pack<float>(in);
  SARDONYX_ROLLED for (int index = 0; index < job.step_count; ++index) {
    const ElementFunction& step = job.steps[index];
    if (step.opcode != Opcode::kAdd && step.opcode != Opcode::kMul) {
      activate(step, x);
      continue;
    }
    const Pack<float> y = queue[0].values();
    SARDONYX_UNROLLED for (int i = 1; i < kMost; ++i) queue[i - 1] = queue[i];
    SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) {
      x.items[i] = step.opcode == Opcode::kAdd ? x.items[i] + y.items[i] : x.items[i] * y.items[i];
    }
  }
  static_cast<Pack<T>*>(job.out.data)[pack] = cast_pack<T>(x);
}

}  // namespace sardonyx::gpu
