#pragma once

#include <span>

#include "ops/core/ints_argument.h"
#include "ops/core/op.h"

namespace sardonyx {

/// As in ONNX Runtime, an input that is empty along the axis need not have the others' lengths. If all are,
/// the first gives them.
class Concat final : public Op {
 public:
  explicit Concat(AttributeReader& attributes);
  explicit Concat(int64_t joined_axis) : axis(joined_axis) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  /// May be negative.
  const int64_t axis;
};

/// The sizes may be input 1, an attribute or implied, so passes should read them from the outputs' facts.
class Split final : public Op {
 public:
  explicit Split(AttributeReader& attributes);

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  /// May be negative.
  const int64_t axis;

 private:
  Dims equal_sizes(const Dim& length, size_t count) const;

  IntsArgument sizes_;
  bool must_divide_evenly_;
};

/// Throws unless the sizes could be the parts of an axis of this length.
void check_split_sizes(const Dims& sizes, const Dim& length);

/// Joins one or more tensors along an axis that they have.
Tensor concatenated(std::span<const Value> parts, int64_t axis, ThreadPool& pool);
/// Joins one or more tensors of one shape along a new axis.
Tensor stacked(std::span<const Value> parts, int64_t axis, ThreadPool& pool);
/// A copy of the positions [first, first + count) of an axis, which must exist.
Tensor part_of(const Tensor& tensor, size_t axis, int64_t first, int64_t count, ThreadPool& pool);
/// A copy of one position of an axis, without that axis.
Tensor layer_of(const Tensor& tensor, size_t axis, int64_t position, ThreadPool& pool);

}  // namespace sardonyx
