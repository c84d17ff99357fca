#pragma once

#include <span>

#include "base/dtype.h"
#include "base/error.h"
#include "base/shape.h"
#include "ops/core/attribute_reader.h"
#include "ops/core/kernel_context.h"
#include "ops/core/shape_context.h"

namespace sardonyx {

/// An operator with its attributes parsed: immutable, and shared by concurrent runs.
class Op {
 public:
  /// Which element types are converted around compute(), so that it needs few instances.
  enum class Widening {
    kNone,
    /// Floats narrower than 32 bits become float32.
    kFloats,
    /// That, and integers narrower than 64 bits become int64. Narrowing the results wraps.
    kFloatsAndIntegers,
  };

  Op() = default;
  Op(const Op&) = default;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  /// The shape rule. It also rejects every combination of shapes that compute() could not handle: it runs
  /// with concrete shapes before each kernel does, and tuned kernels rely on it too. The exception is a node
  /// with subgraphs, whose kernel checks its inputs itself.
  virtual void infer(ShapeContext& context) const = 0;

  /// The portable kernel: constant folder, fallback, and the oracle for tuned kernels. It is not called when
  /// every output is allocated and empty.
  virtual void compute(KernelContext& context) const = 0;

  /// Those of its matrix products and convolutions, if computed directly. All shapes must be known.
  virtual int64_t multiply_adds(std::span<const Fact* const> /*inputs*/, int64_t /*output_size*/) const {
    return 0;
  }

  virtual Widening widening() const { return Widening::kNone; }
  /// Whether output 0, the only one, is input 0's bytes under another shape.
  virtual bool is_view() const { return false; }
  /// False for operators that draw random numbers, which must never be folded or merged.
  virtual bool is_deterministic() const { return true; }
};

/// An operator whose kernel sees float32 in place of every narrower float.
class FloatOp : public Op {
 public:
  Widening widening() const override { return Widening::kFloats; }
};

/// An operator whose kernel sees only float32, float64, int64, uint64, bool and strings.
class NumericOp : public Op {
 public:
  Widening widening() const override { return Widening::kFloatsAndIntegers; }
};

/// An operator that only gives its first input another shape.
class ViewOp : public Op {
 public:
  void compute(KernelContext& context) const final;
  bool is_view() const final { return true; }
};

/// Runs the shape rule as far as it gets. An omitted input is null.
std::vector<Fact> infer_outputs(const Op& op, std::span<const Fact* const> inputs, size_t output_count,
                                SubgraphInference* subgraphs = nullptr);

/// Runs the portable kernel, widening and narrowing around it.
void run_portable(const Op& op, KernelContext& context);

/// Sizes, allocates and computes an operator's outputs. An omitted input is null.
std::vector<Value> evaluate(const Op& op, std::span<const Value* const> inputs, size_t output_count,
                            ThreadPool& pool = ThreadPool::serial());

}  // namespace sardonyx
