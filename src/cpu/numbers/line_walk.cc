#include "cpu/numbers/line_walk.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/moves/plane.h"
#include "base/platform/memory.h"

namespace sardonyx::cpu {
namespace {

constexpr int64_t kWidestTile = 512;
constexpr int64_t kMostColumnsOfTask = 1024;

bool gives_line(LineFunction function) {
  return function == LineFunction::kCumSum || function == LineFunction::kCumProd ||
         function == LineFunction::kSoftmax || function == LineFunction::kLogSoftmax;
}

bool gives_position(LineFunction function) {
  return function == LineFunction::kArgMax || function == LineFunction::kArgMin;
}

/// The columns of a tile in which each has this many bytes.
int64_t tile_width(int64_t column_bytes) {
  return std::clamp(kTileBytes / column_bytes / kTileUnit * kTileUnit, kTileUnit, kWidestTile);
}

/// Rows of elements in memory. The pitch is in elements.
template <class Byte>
struct RowsAt {
  Byte* data;
  int64_t pitch;
};

void copy_rows(RowsAt<const std::byte> from, int64_t rows, int64_t columns, int64_t size,
               RowsAt<std::byte> to) {
  copy_plane({.from = from.data,
              .to = to.data,
              .unit = {.bytes = size},
              .rows = {.length = rows, .from_stride = from.pitch * size, .to_stride = to.pitch * size},
              .columns = {.length = columns, .from_stride = size, .to_stride = size}});
}

/// to[column, row] = from[row, column]
void turn(RowsAt<const std::byte> from, int64_t rows, int64_t columns, int64_t size, RowsAt<std::byte> to) {
  copy_plane({.from = from.data,
              .to = to.data,
              .unit = {.bytes = size},
              .rows = {.length = columns, .from_stride = size, .to_stride = to.pitch * size},
              .columns = {.length = rows, .from_stride = from.pitch * size, .to_stride = size}});
}

}  // namespace

/// Room for a copy of some lines, and for their results. It is on the stack unless the lines are long.
class LineWalk::Buffers {
 public:
  Buffers(const LineWalk& walk, int64_t lines) {
    const int64_t in_bytes = round_up(lines * walk.length_ * walk.size_, kCacheLine);
    const bool is_in_place = walk.kernel_.needs_tiles && gives_line(walk.settings_.function);
    const int64_t out_bytes = is_in_place ? 0 : lines * walk.result_length_ * walk.result_size_;
    if (in_bytes + out_bytes > std::ssize(near_)) far_ = allocate(in_bytes + out_bytes);
    in = far_ ? static_cast<std::byte*>(far_.get()) : near_.data();
    out = is_in_place ? in : in + in_bytes;
  }

  std::byte* in;
  std::byte* out;

 private:
  alignas(kCacheLine) std::array<std::byte, 3 * kTileBytes> near_;
  std::shared_ptr<void> far_;
};

LineWalk::LineWalk(const Kernels& kernels, const LineSettings& settings, DType dtype, const AxisSplit& split,
                   int64_t bands)
    : kernels_(&kernels),
      kernel_(kernels.numbers->line_kernel(settings.function, dtype)),
      settings_(settings),
      split_(split),
      bands_(bands),
      length_(ceil_div(split.length, bands)),
      result_length_(gives_line(settings.function) ? length_ : 1),
      size_(static_cast<int64_t>(element_size(dtype))),
      result_size_(gives_position(settings.function) ? int64_t{sizeof(int64_t)} : size_) {}

void LineWalk::run(ThreadPool& pool, const std::byte* in, std::byte* out) const {
  const bool has_small_slabs = split_.length <= kernel_.longest_short_line &&
                               split_.inner < std::max(kernel_.fewest_columns, kTileUnit);
  if (split_.inner >= kernel_.fewest_columns && !has_small_slabs) return walk_columns(pool, in, out);
  pool.for_ranges(split_.outer * bands_, cost_of(split_.inner), [&](int64_t begin, int64_t end) {
    if (has_small_slabs) return walk_small_slabs(in, out, begin, end);
    split_.inner == 1 ? walk_rows(in, out, begin, end) : walk_narrow_slabs(in, out, begin, end);
  });
}

LineWalk::Slab LineWalk::slab(const std::byte* in, std::byte* out, int64_t index) const {
  out += index * result_length_ * split_.inner * result_size_;
  if (bands_ == 1) return {.in = in + index * length_ * split_.inner * size_, .out = out, .length = length_};
  // The first bands are longer by one.
  const int64_t band = index % bands_;
  const int64_t shorter = split_.length / bands_;
  const int64_t longer_bands = split_.length % bands_;
  const int64_t first = index / bands_ * split_.length + band * shorter + std::min(band, longer_bands);
  return {
      .in = in + first * split_.inner * size_, .out = out, .length = shorter + (band < longer_bands ? 1 : 0)};
}

int64_t LineWalk::cost_of(int64_t lines) const {
  const int64_t elements = lines * length_;
  if (kernel_.needs_tiles) return 2 * elements;
  return result_length_ == 1 ? elements / 4 + 1 : elements;
}

Lines LineWalk::lines(const void* in, int64_t in_pitch, void* out, int64_t out_pitch, int64_t count,
                      int64_t length) const {
  return {.settings = settings_,
          .in = in,
          .in_pitch = in_pitch,
          .out = out,
          .out_pitch = out_pitch,
          .count = count,
          .length = length};
}

void LineWalk::walk_rows(const std::byte* in, std::byte* out, int64_t begin, int64_t end) const {
  const int64_t together = bands_ == 1 ? end - begin : 1;
  for (int64_t index = begin; index < end; index += together) {
    const Slab first = slab(in, out, index);
    kernel_.rows(lines(first.in, first.length, first.out, result_length_, together, first.length));
  }
}

/// Many slabs are transposed into one tile, so that each lane of a vector has a slab of its own.
void LineWalk::walk_small_slabs(const std::byte* in, std::byte* out, int64_t begin, int64_t end) const {
  const int64_t elements = length_ * split_.inner;
  const int64_t results = result_length_ * split_.inner;
  const int64_t together = tile_width(elements * size_);
  Buffers buffers(*this, together * split_.inner);
  for (int64_t index = begin; index < end; index += together) {
    const Slab first = slab(in, out, index);
    const int64_t count = std::min(together, end - index);
    const int64_t pitch = round_up(count, kTileUnit);
    if (pitch != count) std::memset(buffers.in, 0, elements * pitch * size_);
    turn({first.in, elements}, count, elements, size_, {buffers.in, pitch});
    const int64_t columns = split_.inner * pitch;
    const bool is_direct = results == 1 && pitch == count;
    kernel_.columns(
        lines(buffers.in, columns, is_direct ? first.out : buffers.out, columns, columns, length_));
    if (!is_direct) turn({buffers.out, pitch}, results, count, result_size_, {first.out, results});
  }
}

/// A few long columns are transposed into rows.
void LineWalk::walk_narrow_slabs(const std::byte* in, std::byte* out, int64_t begin, int64_t end) const {
  const int64_t inner = split_.inner;
  Buffers buffers(*this, inner);
  for (int64_t index = begin; index < end; ++index) {
    const auto [from, to, length] = slab(in, out, index);
    turn({from, inner}, length, inner, size_, {buffers.in, length});
    kernel_.rows(lines(buffers.in, length, buffers.out, result_length_, inner, length));
    turn({buffers.out, result_length_}, inner, result_length_, result_size_, {to, inner});
  }
}

void LineWalk::walk_columns(ThreadPool& pool, const std::byte* in, std::byte* out) const {
  const int64_t inner = split_.inner;
  const int64_t slabs = split_.outer * bands_;
  const int64_t widest = kernel_.needs_tiles ? tile_width(length_ * size_) : kMostColumnsOfTask;
  const int64_t least_parts = std::max(ceil_div(inner, widest), ceil_div(pool.threads(), slabs));
  const int64_t unit = kernel_.needs_tiles ? kTileUnit : std::max(kTileUnit, int64_t{kCacheLine} / size_);
  const int64_t width = round_up(ceil_div(inner, least_parts), unit);
  // The last part takes any columns that would be too few for one more.
  const int64_t parts = (inner - kernel_.fewest_columns) / width + 1;
  pool.for_ranges(slabs * parts, cost_of(std::min(width, inner)), [&](int64_t begin, int64_t end) {
    Buffers buffers(*this, kernel_.needs_tiles ? width + kTileUnit : 0);
    int64_t index = begin / parts;
    int64_t part = begin % parts;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = part * width;
      const bool is_last = ++part == parts;
      const int64_t columns = is_last ? inner - first : width;
      const Slab piece = slab(in + first * size_, out + first * result_size_, index);
      if (kernel_.needs_tiles) {
        run_tile(piece, columns, buffers);
      } else {
        kernel_.columns(lines(piece.in, inner, piece.out, inner, columns, piece.length));
      }
      if (!is_last) continue;
      part = 0;
      ++index;
    }
  });
}

/// Rows that are far apart would evict each other from the caches between a kernel's passes over them.
void LineWalk::run_tile(const Slab& slab, int64_t columns, Buffers& buffers) const {
  const int64_t pitch = round_up(columns, kTileUnit);
  if (pitch != columns) std::memset(buffers.in, 0, slab.length * pitch * size_);
  copy_rows({slab.in, split_.inner}, slab.length, columns, size_, {buffers.in, pitch});
  kernel_.columns(lines(buffers.in, pitch, buffers.out, pitch, pitch, slab.length));
  copy_rows({buffers.out, pitch}, result_length_, columns, result_size_, {slab.out, split_.inner});
}

}  // namespace sardonyx::cpu
