#pragma once

#include <initializer_list>
#include <optional>
#include <span>

#include "base/function_ref.h"
#include "ops/core/op.h"
#include "ops/elementwise/element_loop.h"
#include "ops/elementwise/opcode.h"

// NumPy's broadcasting of up to three inputs, for kernels and for shape rules.
namespace sardonyx {

/// The portable form of a loop of simple_loops.h, or null.
ElementLoop simple_loop(Opcode function, DType dtype);

/// Covers `output` with calls of `loop`. `cost` is as in ThreadPool::for_ranges.
void run_broadcast(ElementLoop loop, std::initializer_list<const Tensor*> inputs, Tensor& output,
                   ThreadPool& pool, int64_t cost = 1);

/// Gives output 0 the shape that all the inputs broadcast to.
void set_broadcast_shape(ShapeContext& context);

/// States the elements of output 0, if those of all the inputs are followed, some are symbolic, and `rule`
/// has an answer for each position.
void follow_elements(ShapeContext& context, FunctionRef<std::optional<Dim>(std::span<const Dim>)> rule);

}  // namespace sardonyx
