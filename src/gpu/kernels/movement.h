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

template <class Unit>
SARDONYX_DEVICE void run_transpose(const TransposeJob& job) {
  constexpr int kTurns = (1 << TransposeJob::kTileBits) / TransposeJob::kThreads;
  const int row_bits = TransposeJob::kTileBits - job.column_bits;
  int64_t plane = block_index();
  const int64_t left = take_digit(plane, job.tiles_across) << job.column_bits;
  const int64_t top = take_digit(plane, job.tiles_down) << row_bits;
  const auto rows = static_cast<int>(lesser_of(job.rows - top, int64_t{1} << row_bits));
  const auto columns = static_cast<int>(lesser_of(job.columns - left, int64_t{1} << job.column_bits));
  // Calls body(turn, major, minor), where adjacent threads differ in the minor position.
  const auto for_own_units = [](int minor_bits, int majors, int minors, const auto& body) {
    SARDONYX_UNROLLED for (int turn = 0; turn < kTurns; ++turn) {
      const int index = turn * TransposeJob::kThreads + thread_index();
      const int major = index >> minor_bits;
      const int minor = index & ((1 << minor_bits) - 1);
      if (major < majors && minor < minors) body(turn, major, minor);
    }
  };
  const Unit* from = static_cast<const Unit*>(job.from) + offset_at(plane, job.planes, job.from_strides) +
                     top * job.from_pitch + left;
  Unit* to =
      static_cast<Unit*>(job.to) + offset_at(plane, job.planes, job.to_strides) + left * job.to_pitch + top;
  auto* tile = static_cast<Unit*>(shared_memory());
  Unit units[kTurns]{};
  for_own_units(job.column_bits, rows, columns,
                [&](int turn, int row, int column) { units[turn] = from[row * job.from_pitch + column]; });
  for_own_units(job.column_bits, rows, columns,
                [&](int turn, int row, int column) { tile[row * job.tile_pitch + column] = units[turn]; });
  sync_block();
  for_own_units(row_bits, columns, rows, [&](int, int column, int row) {
    to[column * job.to_pitch + row] = tile[row * job.tile_pitch + column];
  });
}

SARDONYX_DEVICE void run(const GatherJob& job) {
  const int64_t index = global_index();
  if (index >= job.count) return;
  int64_t outer = index;
  const int64_t within = take_digit(outer, job.inner);
  int64_t tuple = take_digit(outer, job.tuples);
  tuple += outer * job.outer_tuples;
  int64_t source = outer;
  for (int axis = 0; axis < job.chosen.rank; ++axis) {
    const int64_t length = job.chosen.lengths[axis].value;
    const auto position = load<int64_t>(job.indices, tuple * job.chosen.rank + axis);
    if (position < -length || position >= length) {
      *job.fault = 1;
      return;
    }
    source = source * length + (position < 0 ? position + length : position);
  }
  copy_unit(job.unit, job.from, source * job.inner.value + within, job.to, index);
}

}  // namespace sardonyx::gpu
