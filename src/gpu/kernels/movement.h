#pragma once

#include "gpu/kernels/elements.h"

namespace sardonyx::gpu {

template <int kBytes>
SARDONYX_DEVICE void copy_bytes(const void* from, int64_t from_offset, void* to, int64_t to_offset) {
  struct alignas(kBytes) Unit {
    uint8_t bytes[kBytes];
  };
  static_cast<Unit*>(to)[to_offset] = static_cast<const Unit*>(from)[from_offset];
}

SARDONYX_DEVICE void copy_unit(int unit, const void* from, int64_t from_offset, void* to, int64_t to_offset) {
  switch (unit) {
    case 1: return copy_bytes<1>(from, from_offset, to, to_offset);
    case 2: return copy_bytes<2>(from, from_offset, to, to_offset);
    case 4: return copy_bytes<4>(from, from_offset, to, to_offset);
    case 8: return copy_bytes<8>(from, from_offset, to, to_offset);
    default: return copy_bytes<16>(from, from_offset, to, to_offset);
  }
}

SARDONYX_DEVICE void run(const CopyJob& job) {
  const int64_t index = global_index();
  if (index >= job.count) return;
  copy_unit(job.unit, job.from, offset_at(index, job.axes, job.from_strides), job.to,
            offset_at(index, job.axes, job.to_strides));
}

SARDONYX_DEVICE void run(const GatherJob& job) {
  const int64_t index = global_index();
  if (index >= job.count) return;
  const int64_t segment = index / job.inner;
  const int64_t outer = segment / job.tuples;
  const int64_t tuple = outer * job.outer_tuples + segment % job.tuples;
  int64_t source = outer;
  for (int axis = 0; axis < job.chosen.rank; ++axis) {
    const int64_t length = job.chosen.lengths[axis];
    const auto position = load<int64_t>(job.indices, tuple * job.chosen.rank + axis);
    if (position < -length || position >= length) {
      *job.fault = 1;
      return;
    }
    source = source * length + (position < 0 ? position + length : position);
  }
  copy_unit(job.unit, job.from, source * job.inner + index % job.inner, job.to, index);
}

}  // namespace sardonyx::gpu
