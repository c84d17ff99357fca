#pragma once

#include "base/copy.h"
#include "ops/core/op.h"

namespace sardonyx {

/// The inputs are always data, starts, ends and optionally axes and steps: the attributes of opsets before 10
/// are expanded into them.
class Slice final : public Op {
 public:
  /// Where the output's elements lie in the input. The shape and the other inputs must be known.
  static Strided source(const ShapeContext& context);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;
};

/// The positions of an axis that a slice takes: `count` of them, from `first` if there are any.
struct SliceRange {
  Dim first;
  Dim count;
};
/// Resolves negative bounds and clamps them, as Slice does.
SliceRange slice_range(const Dim& start, const Dim& end, int64_t step, const Dim& length);

}  // namespace sardonyx
