#pragma once

#include <array>

#include "base/moves/plane.h"
#include "ops/core/op.h"

// How the gathering and scattering operators turn their indices into offsets. Indices name places in a table:
// the data of a gather, or the output of a scatter. The other side, the output or the updates, is a dense
// list.
namespace sardonyx {

[[noreturn]] void reject_index(int64_t index, int64_t length);

/// An index as a position in an axis of this length. Throws if it is out of range.
inline int64_t position_of(int64_t index, int64_t length) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(length)) [[likely]]
    return index;
  if (index >= 0 || index < -length) reject_index(index, length);
  return index + length;
}

/// Reads a tensor of int32 or int64 indices in place.
class Indices {
 public:
  static constexpr int64_t kBatch = 1024;
  using Buffer = std::array<int64_t, kBatch>;

  explicit Indices(const Tensor& tensor)
      : narrow_(tensor.dtype() == DType::kInt32 ? tensor.data<int32_t>() : nullptr),
        wide_(tensor.dtype() == DType::kInt32 ? nullptr : tensor.data<int64_t>()) {}

  int64_t position(int64_t i, int64_t length) const {
    return position_of(narrow_ ? narrow_[i] : wide_[i], length);
  }

  /// At most kBatch indices for an axis of this length, unchecked. The result points into the tensor, or else
  /// into `buffer`.
  const int64_t* read(int64_t first, int64_t count, int64_t length, Buffer& buffer) const;

  /// Writes the row-major position that each of `count` tuples names among axes of these lengths.
  void read_tuples(int64_t first, int64_t count, std::span<const int64_t> lengths, int64_t* out) const;

 private:
  const int32_t* narrow_;
  const int64_t* wide_;
};

/// Rows and columns of segments, each with a place in the table and one in the list. Strides count elements.
struct Selection {
  struct Axis {
    int64_t length = 1;
    int64_t table_stride = 0;
    int64_t list_stride = 0;
  };

  /// Calls visit(offset in the table, offset in the list) for each segment in order, both times `scale`.
  /// Throws at an index that is out of range.
  template <class Visit>
  void for_each(int64_t scale, Visit visit) const {
    // Copies, which stay in registers while `visit` writes.
    const int64_t count = columns.length;
    const int64_t length = indexed.length;
    const int64_t table_step = columns.table_stride * scale;
    const int64_t list_step = columns.list_stride * scale;
    const int64_t index_step = indexed.table_stride * scale;
    for (int64_t row = 0; row < rows.length; ++row) {
      const int64_t* index = indices + row * index_pitch;
      const int64_t table = (table_offset + row * rows.table_stride) * scale;
      const int64_t list = (list_offset + row * rows.list_stride) * scale;
      for (int64_t i = 0; i < count; ++i)
        visit(table + i * table_step + position_of(index[i], length) * index_step, list + i * list_step);
    }
  }

  int64_t table_offset = 0;
  int64_t list_offset = 0;
  Axis rows;
  Axis columns;
  /// The axis of the table along which each segment's index moves it.
  Axis indexed;
  const int64_t* indices = nullptr;
  /// From one row's indices to the next's.
  int64_t index_pitch = 0;
  /// The elements of a segment, which is not empty.
  int64_t segment = 1;
};

void gather_selection(const Selection& selection, const Tensor& table, Tensor& list);
/// Of several segments for one place, the last wins.
void scatter_selection(const Selection& selection, const Tensor& list, Tensor& table);

/// Indices that each name an element of a table, by replacing their own coordinate on one axis.
class ElementIndices {
 public:
  ElementIndices(const Shape& table, const Tensor& indices, size_t axis);

  /// Passes on the selections that make up the indices [begin, end), in order.
  void select(int64_t begin, int64_t end, FunctionRef<void(const Selection&)> take) const;

 private:
  Indices indices_;
  Selection::Axis indexed_;
  /// The indices' axes, merged where they can be, and at least two. The indexed one has no stride.
  Shape shape_;
  Ints table_strides_;
};

/// Throws unless indices of this shape can each name an element of the data by replacing one coordinate.
void check_element_indices(const Dims& data, const Dims& indices, int64_t axis);

/// The shape of what tuples of indices select from the data, after `batch_axes` that the two share. Throws if
/// they do not fit.
Dims shape_selected_by_tuples(const Dims& data, const Dims& indices, size_t batch_axes);

}  // namespace sardonyx
