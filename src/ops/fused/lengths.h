#pragma once

#include <optional>
#include <vector>

#include "ops/core/op.h"

// Operators that read the shapes of their inputs in place of shape arithmetic.
namespace sardonyx {

/// An integer tensor whose elements are constants, or lengths of its inputs' axes.
class Lengths final : public Op {
 public:
  struct Element {
    /// Without an input, `value` is the element; with one, it is the axis.
    std::optional<size_t> input;
    int64_t value;

    bool operator==(const Element&) const = default;
  };

  Lengths(DType dtype, Shape shape, std::vector<Element> elements)
      : dtype_(dtype), shape_(std::move(shape)), elements_(std::move(elements)) {}

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const std::vector<Element>& elements() const { return elements_; }
  bool gives_the_same(const Lengths& other) const {
    return dtype_ == other.dtype_ && shape_ == other.shape_ && elements_ == other.elements_;
  }

 private:
  DType dtype_;
  Shape shape_;
  std::vector<Element> elements_;
};

/// A Reshape whose target is stated in terms of its input's axes.
class Regroup final : public ViewOp {
 public:
  /// The product of the lengths of `axes`, times `factor`, divided by `divisor`.
  struct Length {
    Ints axes;
    int64_t factor = 1;
    int64_t divisor = 1;
  };

  explicit Regroup(std::vector<Length> lengths) : lengths_(std::move(lengths)) {}

  void infer(ShapeContext& context) const override;

 private:
  std::vector<Length> lengths_;
};

}  // namespace sardonyx
