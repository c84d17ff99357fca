#include "cpu/kernels/float/vector_math.h"
#include "cpu/kernels/matrices/matrices.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

/// value * sigmoid(gate)
HWY_INLINE Vec through_gate(Vec value, Vec gate) { return gated(value, gate * splat(-kLog2E)); }

}  // namespace

void advance_lstm(const LstmCells& given) {
  const LstmCells job = given;
  const int64_t size = job.size;
  for (int64_t sample = 0; sample < job.samples; ++sample) {
    const float* input = job.gates + sample * job.gates_pitch;
    const float* output = input + size;
    const float* forget = output + size;
    const float* candidate = forget + size;
    float* cell = job.cell + sample * size;
    float* hidden = job.hidden + sample * size;
    // Two passes, since one chain of both would be too long for the processor to overlap with others.
    for_vectors(size, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      const Vec kept = through_gate(access.load(cell + i), access.load(forget + i));
      access.store(kept + through_gate(tanh(access.load(candidate + i)), access.load(input + i)), cell + i);
    });
    for_vectors(size, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      access.store(through_gate(tanh(access.load(cell + i)), access.load(output + i)), hidden + i);
    });
  }
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
