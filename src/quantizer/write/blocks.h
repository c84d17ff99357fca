#pragma once

#include <vector>

#include "quantizer/float_model.h"
#include "quantizer/write/editor.h"

namespace sardonyx::quantizer {

/// Writes the layers of Form::kBlocks in one graph.
class BlockWriter {
 public:
  explicit BlockWriter(Editor& editor) : editor_(editor) {}

  /// MatMulNBits. `bias` may be null.
  Wire* product(const Layer& layer, const LayerRecipe& recipe, Wire* input, Wire* bias);
  /// GatherBlockQuantized. It shares the codes of an earlier product, if they are the same.
  Wire* lookup(const Layer& layer, const LayerRecipe& recipe);

 private:
  /// The inputs of a MatMulNBits. There may be no zero points.
  struct Matrix {
    Wire* codes;
    Wire* scales;
    Wire* zero_points;
  };

  const Matrix* find_matrix(const CodedTensor& table, DType dtype) const;

  Editor& editor_;
  std::vector<Matrix> matrices_;
};

}  // namespace sardonyx::quantizer
