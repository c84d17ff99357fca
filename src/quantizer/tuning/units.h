#pragma once

#include <vector>

#include "quantizer/float_model.h"

// The layers that are worth quantising, and which of them go together.
namespace sardonyx::quantizer::tuning {

/// A layer's weights, seen as a matrix with a column for each output channel or each row of a table.
struct WeightMatrix {
  explicit WeightMatrix(const Layer& layer);

  const float* data;
  int64_t depth;
  int64_t columns;
  bool has_adjacent_columns;
  /// Of a convolution.
  int64_t taps = 1;
  int64_t groups = 1;

  int64_t offset(int64_t k, int64_t column) const {
    return has_adjacent_columns ? k * columns + column : column * depth + k;
  }
  float at(int64_t k, int64_t column) const { return data[offset(k, column)]; }
  /// The place of a weight among those of all groups, which is that of its operand in a window of the input.
  int64_t operand(int64_t k, int64_t column) const { return column / (columns / groups) * depth + k; }
};

inline bool is_conv(const Layer& layer) { return layer.node->is("Conv"); }
inline bool is_table(const Layer& layer) { return layer.node->is("Gather"); }

/// Layers that share their weights, or are products with one input. They get one precision, and are rounded
/// with the same statistics.
struct Unit {
  /// Tables come last.
  std::vector<Layer> layers;
  /// For each layer, the first one that has the same matrix.
  std::vector<size_t> owners;

  /// Counts a shared matrix once.
  int64_t weight_count() const;
};

/// Leaves out layers that are not float32, are of a rare form, or have weights that are not finite.
std::vector<Unit> find_units(const Model& model, bool with_convolutions);

}  // namespace sardonyx::quantizer::tuning
