#include "base/moves/tiled_copy.h"

#include <bit>
#include <cstdlib>

#include "base/error.h"

namespace sardonyx {
namespace {

void check_inside(const Shape& box, const Strided& place, const Tensor& tensor) {
  require(place.strides.size() == box.size(), "a box {} cannot have the strides {}", box, place.strides);
  __extension__ using Wide = __int128;
  Wide lowest = place.offset;
  Wide highest = place.offset;
  for (size_t axis = 0; axis < box.size(); ++axis) {
    (place.strides[axis] < 0 ? lowest : highest) += Wide{box[axis] - 1} * place.strides[axis];
  }
  require(lowest >= 0 && highest < tensor.size(), "a box {} reaches outside a tensor of shape {}", box,
          tensor.shape());
}

bool is_dense(const Plane::Axis& axis, Unit unit) {
  return axis.from_stride == unit.bytes && axis.to_stride == unit.bytes;
}

}  // namespace

TiledCopy::TiledCopy(const Shape& box, const Tensor& from, const Strided& source, Tensor& to,
                     const Strided& target) {
  require(from.dtype() == to.dtype(), "expected elements of {}, but got {}", to.dtype(), from.dtype());
  if (element_count(box) == 0) return;
  check_inside(box, source, from);
  check_inside(box, target, to);
  plane_.unit = unit_of(from);
  const int64_t size = plane_.unit.bytes;
  plane_.from = from.bytes() + source.offset * size;
  plane_.to = to.bytes() + target.offset * size;
  for (size_t axis = 0; axis < box.size(); ++axis) {
    if (box[axis] == 1) continue;
    add_loop({.length = box[axis],
              .from_stride = source.strides[axis] * size,
              .to_stride = target.strides[axis] * size});
  }
  merge_loops();
  take_columns();
  take_rows();
  tiles_ = columns_.count;
  for (size_t loop = 0; loop < loop_count_; ++loop) tiles_ *= loops_[loop].length;
}

/// Keeps the loops in the order in which they go up through the target.
void TiledCopy::add_loop(Axis axis) {
  if (axis.to_stride < 0) {
    plane_.keep(axis, axis.length - 1, axis.length);
    axis.from_stride = -axis.from_stride;
    axis.to_stride = -axis.to_stride;
  }
  size_t place = loop_count_++;
  for (; place > 0 && loops_[place - 1].to_stride < axis.to_stride; --place)
    loops_[place] = loops_[place - 1];
  loops_[place] = axis;
}

void TiledCopy::merge_loops() {
  size_t kept = 0;
  for (size_t loop = 0; loop < loop_count_; ++loop) {
    Axis axis = loops_[loop];
    if (kept > 0 && loops_[kept - 1].from_stride == axis.length * axis.from_stride &&
        loops_[kept - 1].to_stride == axis.length * axis.to_stride)
      axis.length *= loops_[--kept].length;
    loops_[kept++] = axis;
  }
  loop_count_ = kept;
}

void TiledCopy::take_columns() {
  const auto take_innermost = [&] { return loop_count_ > 0 ? loops_[--loop_count_] : Axis{.length = 1}; };
  plane_.columns = take_innermost();
  // A short run becomes the unit, which frees both axes of the plane. A long one stays, so that it can be
  // cut.
  constexpr int64_t kLongestUnit = 1024;
  if (is_dense(plane_.columns, plane_.unit) && plane_.columns.length * plane_.unit.bytes <= kLongestUnit) {
    plane_.unit.bytes *= plane_.columns.length;
    plane_.columns = take_innermost();
  }
}

void TiledCopy::take_rows() {
  if (loop_count_ == 0) loops_[loop_count_++] = {.length = 1};
  const Axis& columns = plane_.columns;
  // If the source is denser along another axis, a tile must span that too, or it would waste the lines it
  // reads.
  row_loop_ = loop_count_ - 1;
  size_t longest = row_loop_;
  int64_t least_stride = std::abs(columns.from_stride);
  for (size_t loop = loop_count_; loop-- > 0;) {
    if (loops_[loop].length > loops_[longest].length) longest = loop;
    const int64_t stride = std::abs(loops_[loop].from_stride);
    if (stride == 0 || stride >= least_stride) continue;
    least_stride = stride;
    row_loop_ = loop;
  }
  const bool transposes = least_stride < std::abs(columns.from_stride);
  // A smaller plane does not repay choosing its loop.
  constexpr int64_t kLeastUnits = 32;
  constexpr int64_t kLeastBytes = 256;
  const int64_t units = loops_[row_loop_].length * columns.length;
  const bool is_tiny = units < kLeastUnits && units * plane_.unit.bytes < kLeastBytes;
  if (is_tiny) row_loop_ = longest;
  plane_.rows = loops_[row_loop_];

  const int64_t room = kTileBytes / plane_.unit.bytes;
  if (is_tiny) {
    cut_plane(std::max(kTileBytes / std::max<int64_t>(plane_.rows.to_stride, 1), kLeastUnits),
              columns.length);
  } else if (transposes) {
    const int64_t side = int64_t{1} << std::bit_width(static_cast<uint64_t>(room)) / 2;
    const int64_t tile_columns = std::min(columns.length, room / std::min(plane_.rows.length, side));
    cut_plane(room / tile_columns, tile_columns);
  } else {
    cut_plane(room / std::min(columns.length, room), room);
  }
}

void TiledCopy::cut_plane(int64_t tile_rows, int64_t tile_columns) {
  const auto cut = [](const Axis& axis, int64_t wanted) {
    // Whole vectors, of any element.
    constexpr int64_t kGrain = 16;
    const int64_t length = std::min(wanted > kGrain ? round_up(wanted, kGrain) : wanted, axis.length);
    return Cut{.length = length, .count = axis.length / length};
  };
  rows_ = cut(plane_.rows, tile_rows);
  columns_ = cut(plane_.columns, tile_columns);
  loops_[row_loop_] = {.length = rows_.count};
}

int64_t TiledCopy::cost_of_tile() const {
  const int64_t row_bytes = columns_.length * plane_.unit.bytes;
  const bool is_run = is_dense(plane_.columns, plane_.unit) || plane_.columns.from_stride == 0;
  return rows_.length * (cost_of_run(row_bytes) + (is_run ? 0 : columns_.length));
}

void TiledCopy::copy(int64_t begin, int64_t end) const {
  if (begin >= end) return;
  std::array<int64_t, kMostLoops> index;  // NOLINT(*-member-init): written before it is read.
  int64_t from_offset = 0;
  int64_t to_offset = 0;
  int64_t rest = begin / columns_.count;
  for (size_t loop = loop_count_; loop-- > 0; rest /= loops_[loop].length) {
    index[loop] = rest % loops_[loop].length;
    from_offset += index[loop] * loops_[loop].from_stride;
    to_offset += index[loop] * loops_[loop].to_stride;
  }
  for (int64_t column = begin % columns_.count; begin < end;) {
    // The tiles of a single row go together, since the C library has better ways for long runs.
    const int64_t taken = rows_.length == 1 ? std::min(end - begin, columns_.count - column) : 1;
    Plane tile = plane_;
    tile.from += from_offset;
    tile.to += to_offset;
    rows_.apply(tile, tile.rows, index[row_loop_], 1);
    columns_.apply(tile, tile.columns, column, taken);
    copy_plane(tile);
    begin += taken;
    column += taken;
    if (column < columns_.count) continue;
    column = 0;
    for (size_t loop = loop_count_; loop-- > 0;) {
      const Axis& axis = loops_[loop];
      const int64_t step = index[loop] + 1 < axis.length ? 1 : -index[loop];
      index[loop] += step;
      from_offset += step * axis.from_stride;
      to_offset += step * axis.to_stride;
      if (step == 1) break;
    }
  }
}

}  // namespace sardonyx
