#include "ops/index/indices.h"

#include <algorithm>

#include "base/blocked_loop.h"

namespace sardonyx {
namespace {

/// The usual gather, where segments are adjacent on both sides, and so a small one's size is the only stride.
template <class Mover>
void look_up_rows(const Selection& selection, const Tensor& table, Tensor& list, Mover move) {
  const int64_t size = unit_of(table).bytes;
  const int64_t count = selection.columns.length;
  const int64_t length = selection.indexed.length;
  for (int64_t row = 0; row < selection.rows.length; ++row) {
    const int64_t* index = selection.indices + row * selection.index_pitch;
    const std::byte* from =
        table.bytes() + (selection.table_offset + row * selection.rows.table_stride) * size;
    std::byte* to = list.bytes() + (selection.list_offset + row * selection.rows.list_stride) * size;
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; ++i)
      move(from + position_of(index[i], length) * move.bytes, to + i * move.bytes);
  }
}

Unit unit_of_segment(const Selection& selection, const Tensor& table, const Tensor& list) {
  require(table.dtype() == list.dtype(), "expected elements of {}, but got {}", table.dtype(), list.dtype());
  Unit unit = unit_of(table);
  unit.bytes *= selection.segment;
  return unit;
}

}  // namespace

void reject_index(int64_t index, int64_t length) {
  fail(ErrorCode::kInvalidArgument, "the index {} is out of range for an axis of length {}", index, length);
}

const int64_t* Indices::read(int64_t first, int64_t count, int64_t length, Buffer& buffer) const {
  // Leaves an index that is out of range as it is.
  const auto from_start = [size = static_cast<uint64_t>(length)](uint64_t index) {
    const uint64_t is_from_end = (index & ~(index + size)) >> 63;
    return static_cast<int64_t>(index + (size & -is_from_end));
  };
  const auto convert = [&](const auto* in, auto function) {
    generate_blocked(buffer.data(), count, [=](int64_t i) { return function(in[first + i]); });
    return buffer.data();
  };
  // Where negative indices are common, position_of() would often guess its branch wrong.
  constexpr int64_t kSample = 8;
  int64_t signs = 0;
  for (int64_t i = first; i < first + std::min(count, kSample); ++i) signs |= narrow_ ? narrow_[i] : wide_[i];
  if (signs < 0) return narrow_ ? convert(narrow_, from_start) : convert(wide_, from_start);
  return narrow_ ? convert(narrow_, [](int64_t index) { return index; }) : wide_ + first;
}

void Indices::read_tuples(int64_t first, int64_t count, std::span<const int64_t> lengths,
                          int64_t* out) const {
  const Indices reader = *this;
  const int64_t width = std::ssize(lengths);
  // Axis by axis, in batches that stay in the cache, so that the inner loop is long.
  for (int64_t begin = 0; begin < count; begin += kBatch) {
    const int64_t end = std::min(begin + kBatch, count);
    std::fill(out + begin, out + end, 0);
    for (int64_t axis = 0; axis < width; ++axis) {
      const int64_t length = lengths[axis];
      for (int64_t i = begin; i < end; ++i)
        out[i] = out[i] * length + reader.position((first + i) * width + axis, length);
    }
  }
}

void gather_selection(const Selection& selection, const Tensor& table, Tensor& list) {
  const bool is_look_up = selection.columns.table_stride == 0 &&
                          selection.columns.list_stride == selection.segment &&
                          selection.indexed.table_stride == selection.segment;
  with_mover(unit_of_segment(selection, table, list), [&](auto move) {
    if (is_look_up) return look_up_rows(selection, table, list, move);
    selection.for_each(unit_of(table).bytes,
                       [move, from = table.bytes(), to = list.bytes()](int64_t in_table, int64_t in_list) {
                         move(from + in_table, to + in_list);
                       });
  });
}

void scatter_selection(const Selection& selection, const Tensor& list, Tensor& table) {
  with_mover(unit_of_segment(selection, table, list), [&](auto move) {
    selection.for_each(unit_of(table).bytes,
                       [move, from = list.bytes(), to = table.bytes()](int64_t in_table, int64_t in_list) {
                         move(from + in_list, to + in_table);
                       });
  });
}

ElementIndices::ElementIndices(const Shape& table, const Tensor& indices, size_t axis)
    : indices_(indices), shape_(indices.shape()), table_strides_(strides_of(table)) {
  indexed_ = {.length = table[axis], .table_stride = std::exchange(table_strides_[axis], 0)};
  merge_axes(shape_, {&table_strides_, 1});
  if (shape_.size() > 1) return;
  shape_.insert(shape_.begin(), 1);
  table_strides_.insert(table_strides_.begin(), 0);
}

void ElementIndices::select(int64_t begin, int64_t end, FunctionRef<void(const Selection&)> take) const {
  const size_t row_axis = shape_.size() - 2;
  const int64_t width = shape_.back();
  Indices::Buffer buffer;
  while (begin < end) {
    Selection selection{.list_offset = begin,
                        .rows = {.table_stride = table_strides_[row_axis], .list_stride = width},
                        .columns = {.table_stride = table_strides_.back(), .list_stride = 1},
                        .indexed = indexed_,
                        .index_pitch = width};
    int64_t rest = begin;
    for (size_t axis = shape_.size(); axis-- > 0; rest /= shape_[axis])
      selection.table_offset += rest % shape_[axis] * table_strides_[axis];
    const int64_t room = std::min(end - begin, Indices::kBatch);
    selection.columns.length = std::min(room, width - begin % width);
    if (selection.columns.length == width)
      selection.rows.length = std::min(room / width, shape_[row_axis] - begin / width % shape_[row_axis]);
    const int64_t count = selection.rows.length * selection.columns.length;
    selection.indices = indices_.read(begin, count, indexed_.length, buffer);
    take(selection);
    begin += count;
  }
}

void check_element_indices(const Dims& data, const Dims& indices, int64_t axis) {
  require(data.size() == indices.size(), "the indices {} must have the rank of the data {}", indices, data);
  const size_t indexed = normalize_axis(axis, data.size());
  for (size_t other = 0; other < data.size(); ++other) {
    if (other == indexed || !data[other].is_known() || !indices[other].is_known()) continue;
    require(indices[other].value() <= data[other].value(),
            "the indices {} are longer than the data {} on axis {}", indices, data, other);
  }
}

Dims shape_selected_by_tuples(const Dims& data, const Dims& indices, size_t batch_axes) {
  require(batch_axes < std::min(data.size(), indices.size()),
          "the data {} and the indices {} need more than {} axes", data, indices, batch_axes);
  require(may_equal(std::span(data).first(batch_axes), std::span(indices).first(batch_axes)),
          "the data {} and the indices {} differ in their {} batch axes", data, indices, batch_axes);
  const int64_t first_kept = static_cast<int64_t>(batch_axes) + indices.back().value();
  require(first_kept <= std::ssize(data), "tuples of {} indices are too long for the data {}", indices.back(),
          data);
  Dims shape(indices.begin(), indices.end() - 1);
  shape.insert(shape.end(), data.begin() + first_kept, data.end());
  return shape;
}

}  // namespace sardonyx
