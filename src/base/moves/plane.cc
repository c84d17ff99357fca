#include "base/moves/plane.h"

#include <utility>

#include "base/moves/shuffles.h"

namespace sardonyx {
namespace {

template <class Mover>
void copy_each_unit(const Plane& plane, Mover move) {
  // Copies, which stay in registers while bytes are written.
  const Plane::Axis rows = plane.rows;
  const Plane::Axis columns = plane.columns;
  for (int64_t row = 0; row < rows.length; ++row) {
    const std::byte* from = plane.from + row * rows.from_stride;
    std::byte* to = plane.to + row * rows.to_stride;
#pragma GCC unroll 2
    for (int64_t i = 0; i < columns.length; ++i)
      move(from + i * columns.from_stride, to + i * columns.to_stride);
  }
}

/// Fills each row with its one unit, by copying what the row has so far.
void repeat_by_doubling(const Plane& plane) {
  const int64_t bytes = plane.columns.length * plane.unit.bytes;
  for (int64_t row = 0; row < plane.rows.length; ++row) {
    std::byte* to = plane.to + row * plane.rows.to_stride;
    std::memcpy(to, plane.from + row * plane.rows.from_stride, plane.unit.bytes);
    for (int64_t done = plane.unit.bytes, step = done; done < bytes;) {
      std::memcpy(to + done, to, std::min(step, bytes - done));
      done += step;
      if (done <= kTileBytes) step = done;
    }
  }
}

}  // namespace

void copy_plane(Plane plane) {
  Plane::Axis& columns = plane.columns;
  while (columns.from_stride == plane.unit.bytes && columns.to_stride == plane.unit.bytes) {
    plane.unit.bytes *= columns.length;
    columns = std::exchange(plane.rows, Plane::Axis{.length = 1});
  }
  if (!plane.unit.holds_strings && columns.to_stride == plane.unit.bytes) {
    if (copy_with_vectors(plane)) return;
    constexpr int64_t kLeastDoubledRepeats = 32;
    if (columns.from_stride == 0 && columns.length >= kLeastDoubledRepeats) return repeat_by_doubling(plane);
  }
  // Entering a loop costs about as much as this many small moves.
  constexpr int64_t kShortLoop = 8;
  constexpr int64_t kSmallUnit = 16;
  if (columns.length < std::min(kShortLoop, plane.rows.length) && plane.unit.bytes <= kSmallUnit)
    std::swap(plane.rows, columns);
  with_mover(plane.unit, [&](auto move) { copy_each_unit(plane, move); });
}

}  // namespace sardonyx
