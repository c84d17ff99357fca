#pragma once

#include <array>

#include "base/copy.h"
#include "base/moves/plane.h"

namespace sardonyx {

/// A copy of a strided box, cut into tiles that fit the cache and that threads can share. It allocates
/// nothing.
///
/// Axes are put in the target's order, and merged where they can be. Two of them span the plane of a tile,
/// and the others are loops around it.
class TiledCopy {
 public:
  /// Throws unless the types agree and the box lies inside both tensors.
  TiledCopy(const Shape& box, const Tensor& from, const Strided& source, Tensor& to, const Strided& target);

  int64_t tiles() const { return tiles_; }
  /// In the units of ThreadPool::for_ranges.
  int64_t cost_of_tile() const;
  void copy(int64_t begin, int64_t end) const;

 private:
  using Axis = Plane::Axis;

  /// The tiles along one axis of the plane. The last also takes what is left over.
  struct Cut {
    /// Narrows an axis of the whole plane to `taken` tiles.
    void apply(Plane& plane, Axis& axis, int64_t first, int64_t taken) const {
      plane.keep(axis, first * length,
                 first + taken == count ? axis.length - first * length : taken * length);
    }

    int64_t length = 1;
    int64_t count = 1;
  };

  /// More axes than this, each of two or more elements, would make a box too large to exist.
  static constexpr size_t kMostLoops = 56;

  void add_loop(Axis axis);
  void merge_loops();
  void take_columns();
  void take_rows();
  void cut_plane(int64_t tile_rows, int64_t tile_columns);

  Plane plane_{};
  Cut rows_;
  Cut columns_;
  /// Outermost first. The one at `row_loop_` counts the tiles of the rows, and has no strides.
  std::array<Axis, kMostLoops> loops_;
  size_t loop_count_ = 0;
  size_t row_loop_ = 0;
  int64_t tiles_ = 0;
};

}  // namespace sardonyx
