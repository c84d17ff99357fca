#pragma once

#include <optional>
#include <string>

#include "cpu/epilogue.h"
#include "cpu/kernels/matrices/matrices.h"
#include "ops/linear/matmul.h"

namespace sardonyx::cpu {

inline const Tiles& tiles_of(const Kernels& kernels, const ProductKernels& products) {
  return products.tiles ? *products.tiles : kernels.float_tiles;
}

/// A MatMul of any type, fitted to shapes: where its operands lie, and where its results go. If all products
/// have the same right operand, they count as one.
class MatMulPlan {
 public:
  /// Only floats have an epilogue, and only if their result has an axis of columns.
  MatMulPlan(const Kernels& kernels, const ProductKernels& products, const Epilogue* epilogue,
             const StepShapes& shapes);

  int64_t in_words(int64_t elements) const { return elements * products.words; }
  /// For the right operand, whose columns it counts in words.
  PanelLayout layout() const {
    return {kernels, tiles_of(kernels, products), geometry.depth, in_words(geometry.columns)};
  }

  const Word* input(const KernelContext& context, size_t index) const {
    return reinterpret_cast<const Word*>(context.input(index).bytes());
  }
  /// The rows of all products lie one below another.
  Destination destination(const KernelContext& context) const;
  /// Completes a piece, once it has been written to the destination.
  void finish(const KernelContext& context, Range rows, Range columns) const {
    if (epilogue_) epilogue_->finish(context, rows, columns);
  }
  Step step(std::string description, std::function<void(KernelContext&)> run,
            int64_t scratch_words = 0) const;

  const Kernels& kernels;
  const ProductKernels& products;
  /// Its batch has as few axes as it can, but at least one.
  const MatMul::Geometry geometry;
  const int threads;

 private:
  std::optional<Epilogue::Bound> epilogue_;
};

}  // namespace sardonyx::cpu
