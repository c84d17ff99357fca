#include "cpu/kernels/float/vector_math.h"
#include "cpu/kernels/matrices/matrices.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

/// value * sigmoid(gate)
HWY_INLINE Vec through_gate(Vec value, Vec gate) { return gated(value, gate * splat(-kLog2E)); }

/// Stores element(offset, access) for each vector of a row, two at a time so that they are interleaved.
template <class Element>
HWY_INLINE void generate(float* out, int64_t size, const Element& element) {
  int64_t done = 0;
  for (; done + 2 * kLanes <= size; done += 2 * kLanes) {
    const Vec first = element(done, Whole{});
    const Vec second = element(done + kLanes, Whole{});
    Whole::store(first, out + done);
    Whole::store(second, out + done + kLanes);
  }
  for (; done < size; done += kLanes) {
    const Part access{static_cast<size_t>(HWY_MIN(kLanes, size - done))};
    access.store(element(done, access), out + done);
  }
}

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
    generate(cell, size, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      return through_gate(access.load(cell + i), access.load(forget + i)) +
             through_gate(tanh(access.load(candidate + i)), access.load(input + i));
    });
    generate(hidden, size, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      return through_gate(tanh(access.load(cell + i)), access.load(output + i));
    });
  }
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
