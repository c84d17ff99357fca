#pragma once

#include <cstring>

#include "base/copy.h"
#include "ops/core/op.h"

// What the operators that only move elements have in common.
namespace sardonyx {

/// Copies segments of elements between two tensors of one type, for inner loops: the caller checks the
/// ranges.
class RunCopier {
 public:
  RunCopier(const Tensor& from, Tensor& to);

  void operator()(int64_t from_offset, int64_t to_offset, int64_t count) const {
    const std::byte* from = from_ + from_offset * element_size_;
    std::byte* to = to_ + to_offset * element_size_;
    const int64_t bytes = count * element_size_;
    // The fixed sizes compile to one move, which is what a gather of single elements needs.
    if (bytes == 4) {
      std::memcpy(to, from, 4);
    } else if (bytes == 8) {
      std::memcpy(to, from, 8);
    } else if (holds_strings_) {
      copy_strings(from, to, count);
    } else if (bytes > 0) {
      std::memcpy(to, from, bytes);
    }
  }

  /// Writes zeros, or empty strings.
  void clear(int64_t to_offset, int64_t count) const;

 private:
  static void copy_strings(const std::byte* from, std::byte* to, int64_t count);

  const std::byte* from_;
  std::byte* to_;
  int64_t element_size_;
  bool holds_strings_;
};

/// copy_strided, shared among the pool's threads when the box is large.
void copy_box(ThreadPool& pool, Shape box, const Tensor& from, Strided source, Tensor& to, Strided target);

/// Where equally spaced segments lie in a tensor.
struct Rows {
  int64_t offset;
  int64_t stride;
};
/// Copies `count` segments of `length` elements without allocating. The caller checks the ranges.
void copy_rows(ThreadPool& pool, int64_t count, int64_t length, const Tensor& from, Rows source, Tensor& to,
               Rows target);

/// The rough cost of copying one segment, in the units of ThreadPool::for_ranges.
constexpr int64_t cost_of_segment(int64_t length) { return 2 + length / 4; }

/// The lengths in a vector input that gives a shape.
Dims shape_argument(const ShapeContext& context, size_t index);

/// For a rule that has set its shapes: if the first `data_inputs` inputs have symbolic elements and the rest
/// are constant, finds where `op` moves each one. No output has more elements than the shape `largest`.
void follow_elements(const Op& op, ShapeContext& context, const Dims& largest, size_t data_inputs = 1);

/// Of two lengths that must be equal, the one that says more.
inline const Dim& better_known(const Dim& a, const Dim& b) { return b.is_known() ? b : a; }

}  // namespace sardonyx
