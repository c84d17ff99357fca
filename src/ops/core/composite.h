#pragma once

#include "ops/core/builder.h"
#include "ops/core/op.h"

namespace sardonyx {

/// An operator defined as a formula over others. Loading replaces it by that formula, so it gets their
/// fusions and tuned kernels, and needs no shape rule or kernel of its own.
class CompositeOp : public Op {
 public:
  /// The node's inputs. Any index may be asked for: an omitted input is null.
  class Arguments {
   public:
    Arguments(Wires wires, size_t output_count) : wires_(std::move(wires)), output_count_(output_count) {}
    size_t size() const { return wires_.size(); }
    Wire* optional(size_t index) const { return index < wires_.size() ? wires_[index] : nullptr; }
    /// Throws an error if the input is omitted.
    Wire* operator[](size_t index) const;
    DType dtype(size_t index) const { return (*this)[index]->fact.dtype; }
    /// Throws NotKnownYet if the rank is unknown.
    const Dims& shape(size_t index) const;
    size_t output_count() const { return output_count_; }

   private:
    Wires wires_;
    size_t output_count_;
  };

  /// Returns a wire for each output; any beyond the node's own are dropped. If it throws NotKnownYet, the
  /// node stays as it is, its outputs typed like input 0, and is expanded anew in each run.
  virtual Wires expand(Builder& builder, const Arguments& inputs) const = 0;

  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const final;
};

}  // namespace sardonyx
