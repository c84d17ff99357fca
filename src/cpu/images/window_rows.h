#pragma once

#include <algorithm>
#include <vector>

#include "base/shape.h"
#include "cpu/kernels/images/images.h"

namespace sardonyx::cpu {

/// Lists the vectors of a block of rows for a PlanarWindows. The list is kept while the block keeps its size.
class WindowRows {
 public:
  /// `offsets` must outlive this.
  WindowRows(int64_t lanes, const Ints& offsets, int64_t in_pitch, int64_t out_pitch)
      : lanes_(lanes), offsets_(offsets), in_pitch_(in_pitch), out_pitch_(out_pitch) {}

  PlanarWindows windows(const float* in, int64_t rows, int64_t columns, float* out) {
    if (rows != rows_ || columns != columns_) list(rows, columns);
    return {.in = in,
            .offsets = offsets_.data(),
            .taps = std::ssize(offsets_),
            .places = places_.data(),
            .place_count = std::ssize(places_),
            .columns = columns,
            .out = out};
  }

 private:
  void list(int64_t rows, int64_t columns) {
    rows_ = rows;
    columns_ = columns;
    places_.resize(round_up(rows * ceil_div(columns, lanes_), PlanarWindows::kPlacesTogether));
    // The last vector of a row overlaps the one before it.
    const int64_t last = std::max<int64_t>(columns - lanes_, 0);
    auto place = places_.begin();
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t next = 0; next < columns; next += lanes_) {
        const int64_t column = std::min(next, last);
        *place++ = {.in = row * in_pitch_ + column, .out = row * out_pitch_ + column};
      }
    }
    std::fill(place, places_.end(), places_.front());
  }

  int64_t lanes_;
  const Ints& offsets_;
  int64_t in_pitch_;
  int64_t out_pitch_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  std::vector<VectorPlace> places_;
};

}  // namespace sardonyx::cpu
