#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "runtime/buffer_pool.h"
#include "runtime/schedule.h"

namespace sardonyx {

/// Zero if the shape is not known.
double bytes_of(const Fact& fact);

/// The length of the first input's first axis that the model leaves open, or 1.
int64_t batch_size(const Schedule& schedule, std::span<const Value> inputs);

/// For each value of a list, the axis along which its samples lie, if any.
using BatchAxes = std::vector<std::optional<size_t>>;

/// A guess, from the lengths and names of the axes that the model leaves open.
BatchAxes batch_axes(const Schedule& schedule, std::span<const Value> inputs);

/// Inputs that have the shapes of so many samples, and no elements.
std::vector<Value> shapes_of_part(const Schedule& schedule, std::span<const Value> inputs, int64_t samples);

/// Calls a function that plans for a part of a batch. False if the model is not valid for that part.
bool try_part(FunctionRef<void()> plan);

/// The samples [first, first + count) of a batch of `total`.
struct SampleRange {
  /// Whether their elements lie in one stretch of the whole's memory.
  static bool are_adjacent(const Tensor& whole, size_t axis);

  /// Borrows the whole's elements if they are adjacent, and otherwise copies them.
  Tensor take(Tensor whole, size_t axis) const;
  /// Copies them to their place, unless they lie there.
  void put(const Tensor& part, Tensor whole, size_t axis) const;

  int64_t first;
  int64_t count;
  int64_t total;
};

}  // namespace sardonyx
