#pragma once

#include <array>
#include <initializer_list>
#include <optional>
#include <span>

#include "base/function_ref.h"
#include "ops/core/op.h"

// NumPy's broadcasting of up to three inputs, for kernels and for shape rules.
namespace sardonyx {

using Operands = std::array<const void*, 3>;
/// Computes `count` consecutive results from as many consecutive elements of each operand.
using ElementLoop = void (*)(const Operands& operands, void* results, int64_t count);

/// Covers `output` with calls of `loop`. Repeated elements are laid out for it, so that a function needs only
/// that one loop for each type. `cost` is as in ThreadPool::for_ranges.
void run_broadcast(ElementLoop loop, std::initializer_list<const Tensor*> inputs, Tensor& output,
                   ThreadPool& pool, int64_t cost = 1);

/// Gives output 0 the shape that all the inputs broadcast to.
void set_broadcast_shape(ShapeContext& context);

/// States the elements of output 0, if those of all the inputs are followed, some are symbolic, and `rule`
/// has an answer for each position.
void follow_elements(ShapeContext& context, FunctionRef<std::optional<Dim>(std::span<const Dim>)> rule);

}  // namespace sardonyx
