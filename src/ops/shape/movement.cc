#include "ops/shape/movement.h"

#include <algorithm>
#include <numeric>

#include "base/moves/shuffles.h"
#include "base/moves/tiled_copy.h"

namespace sardonyx {
namespace {

/// For short segments: takes a few rows of each plane in turn.
void copy_in_bands(ThreadPool& pool, std::span<const Plane> planes, int64_t row_bytes) {
  constexpr int64_t kLeastRows = 32;
  const int64_t band = std::max(kTileBytes / row_bytes, kLeastRows);
  const int64_t cost = cost_of_run(row_bytes) + std::ssize(planes);
  pool.for_ranges(planes.front().rows.length, cost, [&](int64_t begin, int64_t end) {
    if (stack_with_vectors(planes, begin, end - begin)) return;
    for (int64_t row = begin; row < end; row += band) {
      for (Plane plane : planes) {
        plane.keep(plane.rows, row, std::min(band, end - row));
        if (plane.columns.length > 0) copy_plane(plane);
      }
    }
  });
}

/// Copies the elements [begin, end), counted row by row through all the planes, which are `width` wide
/// together.
void copy_stretch(std::span<const Plane> planes, int64_t width, int64_t begin, int64_t end) {
  for (int64_t row = begin / width, start = row * width; start < end; ++row) {
    for (const Plane& plane : planes) {
      const int64_t first = std::max<int64_t>(begin - start, 0);
      const int64_t count = std::min(plane.columns.length, end - start) - first;
      start += plane.columns.length;
      if (count <= 0) continue;
      const GeneralMover move{{.bytes = count * plane.unit.bytes, .holds_strings = plane.unit.holds_strings}};
      move(plane.from + row * plane.rows.from_stride + first * plane.unit.bytes,
           plane.to + row * plane.rows.to_stride + first * plane.unit.bytes);
    }
  }
}

}  // namespace

void copy_box(ThreadPool& pool, const Shape& box, const Tensor& from, const Strided& source, Tensor& to,
              const Strided& target) {
  const TiledCopy tiled(box, from, source, to, target);
  pool.for_ranges(tiled.tiles(), tiled.cost_of_tile(),
                  [&](int64_t begin, int64_t end) { tiled.copy(begin, end); });
}

Plane plane_of_rows(int64_t count, int64_t length, const Tensor& from, Rows source, Tensor& to, Rows target) {
  require(from.dtype() == to.dtype(), "expected elements of {}, but got {}", to.dtype(), from.dtype());
  const Unit unit = unit_of(from);
  const int64_t size = unit.bytes;
  return {.from = from.bytes() + source.offset * size,
          .to = to.bytes() + target.offset * size,
          .unit = unit,
          .rows = {.length = count, .from_stride = source.stride * size, .to_stride = target.stride * size},
          .columns = {.length = length, .from_stride = size, .to_stride = size}};
}

void copy_side_by_side(ThreadPool& pool, std::span<const Plane> planes) {
  int64_t width = 0;
  for (const Plane& plane : planes) width += plane.columns.length;
  if (width == 0) return;
  const int64_t size = planes.front().unit.bytes;
  constexpr int64_t kLongSegmentBytes = 512;
  if (width * size < kLongSegmentBytes * std::ssize(planes)) return copy_in_bands(pool, planes, width * size);
  constexpr int64_t kGrain = 1024;
  const int64_t total = planes.front().rows.length * width;
  pool.for_ranges(ceil_div(total, kGrain), cost_of_run(kGrain * size), [&](int64_t begin, int64_t end) {
    copy_stretch(planes, width, begin * kGrain, std::min(end * kGrain, total));
  });
}

void copy_rows(ThreadPool& pool, int64_t count, int64_t length, const Tensor& from, Rows source, Tensor& to,
               Rows target) {
  if (count == 0 || length == 0) return;
  const Plane plane = plane_of_rows(count, length, from, source, to, target);
  copy_side_by_side(pool, {&plane, 1});
}

Dims shape_argument(const ShapeContext& context, size_t index) {
  require(context.rank(index) <= 1, "input {} must be a vector of lengths, but its shape is {}", index,
          context.shape(index));
  return context.lengths(index);
}

void follow_elements(const Op& op, ShapeContext& context, const Dims& largest, size_t data_inputs) {
  bool is_symbolic = false;
  for (size_t i = 0; i < data_inputs; ++i) is_symbolic |= context.input(i).elements.has_value();
  if (!is_symbolic || product(largest).value() > Fact::kMaxElements) return;

  // The operator itself shows where each element goes, by moving its position in `elements`.
  Dims elements;
  std::vector<Value> values(context.input_count());
  std::vector<const Value*> inputs(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (!context.has_input(i)) continue;
    inputs[i] = &values[i];
    if (i >= data_inputs) {
      values[i] = context.constant(i);
      continue;
    }
    const std::optional<Dims> known = context.input(i).known_elements();
    if (!known) return;
    Ints positions(known->size());
    std::iota(positions.begin(), positions.end(), std::ssize(elements));
    values[i] = Tensor::of(to_shape(context.shape(i)), positions);
    elements.insert(elements.end(), known->begin(), known->end());
  }
  const std::vector<Value> outputs = evaluate(op, inputs, context.output_count());
  for (size_t i = 0; i < outputs.size(); ++i)
    context.set_elements(i, permuted(elements, outputs[i].tensor().values<int64_t>()));
}

}  // namespace sardonyx
