#pragma once

#include "base/copy.h"
#include "base/moves/plane.h"
#include "ops/core/op.h"

// What the operators that only move elements have in common.
namespace sardonyx {

/// copy_strided, shared among the pool's threads when the box is large.
void copy_box(ThreadPool& pool, const Shape& box, const Tensor& from, const Strided& source, Tensor& to,
              const Strided& target);

/// Where equally spaced segments lie in a tensor.
struct Rows {
  int64_t offset;
  int64_t stride;
};
/// Describes a copy of `count` segments of `length` elements. The caller checks the ranges.
Plane plane_of_rows(int64_t count, int64_t length, const Tensor& from, Rows source, Tensor& to, Rows target);
/// Makes such copies, of one type and count, in a single pass. That saves memory traffic where their rows lie
/// side by side in one tensor.
void copy_side_by_side(ThreadPool& pool, std::span<const Plane> planes);
/// Makes one such copy, without allocating.
void copy_rows(ThreadPool& pool, int64_t count, int64_t length, const Tensor& from, Rows source, Tensor& to,
               Rows target);

/// The lengths in a vector input that gives a shape.
Dims shape_argument(const ShapeContext& context, size_t index);

/// For a rule that has set its shapes: if the first `data_inputs` inputs have symbolic elements and the rest
/// are constant, finds where `op` moves each one. No output has more elements than the shape `largest`.
void follow_elements(const Op& op, ShapeContext& context, const Dims& largest, size_t data_inputs = 1);

/// Of two lengths that must be equal, the one that says more.
inline const Dim& better_known(const Dim& a, const Dim& b) { return b.is_known() ? b : a; }

}  // namespace sardonyx
