#pragma once

#include "base/moves/movers.h"
#include "sardonyx/tensor.h"

namespace sardonyx {

/// A copy of this size has both its sides in a core's first cache.
inline constexpr int64_t kTileBytes = 16384;

/// The rough cost of moving adjacent bytes, in the units of ThreadPool::for_ranges.
constexpr int64_t cost_of_run(int64_t bytes) { return 1 + bytes / 16; }

/// One element of a tensor.
inline Unit unit_of(const Tensor& tensor) {
  return {.bytes = static_cast<int64_t>(element_size(tensor.dtype())),
          .holds_strings = tensor.dtype() == DType::kString};
}

/// A copy of units along two axes, between places that do not overlap.
struct Plane {
  /// Strides are in bytes. That of the source may be zero or negative.
  struct Axis {
    int64_t length;
    int64_t from_stride;
    int64_t to_stride;
  };

  /// Leaves only `count` positions of `axis`, which is `rows` or `columns`, from `first` on.
  void keep(Axis& axis, int64_t first, int64_t count) {
    from += first * axis.from_stride;
    to += first * axis.to_stride;
    axis.length = count;
  }

  const std::byte* from;
  std::byte* to;
  Unit unit;
  Axis rows;
  /// The axis along which the target's units lie closest.
  Axis columns;
};

/// Picks a loop that suits the strides. The plane must not be empty. It may pass over the plane several
/// times, so large ones should be cut into tiles.
void copy_plane(Plane plane);

}  // namespace sardonyx
