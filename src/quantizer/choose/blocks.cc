#include <cmath>
#include <limits>

#include "base/convert.h"
#include "base/copy.h"
#include "quantizer/choose/choices.h"
#include "quantizer/choose/encoder.h"
#include "quantizer/float_model.h"
#include "quantizer/quads.h"

namespace sardonyx::quantizer {
namespace {

struct BlockFit {
  float scale;
  float zero_point;
  float error = std::numeric_limits<float>::infinity();
};

/// Rounds with a trial scale, and returns the scale that suits those codes best. Large weights count more.
BlockFit fit_block(std::span<const float> block, BlockFit trial, float last_code, float typical) {
  Quad code_squares{};
  Quad products{};
  Quad squares{};
  const int64_t count = std::ssize(block);
  for (int64_t i = 0; i < count; i += 4) {
    // In steps of the trial scale, no sum can overflow.
    const Quad values = load_quad(&block[i], count - i) / trial.scale;
    const Quad codes =
        lesser(greater(nearest(values), quad_of(-trial.zero_point)), quad_of(last_code - trial.zero_point));
    const Quad importance = greater(values, -values) + typical / trial.scale;
    code_squares += importance * codes * codes;
    products += importance * codes * values;
    squares += importance * values * values;
  }
  const auto sum = [](Quad quad) { return quad[0] + quad[1] + quad[2] + quad[3]; };
  if (!(sum(products) > 0)) return trial;
  const float factor = sum(products) / sum(code_squares);
  const float step = trial.scale / typical;
  return {trial.scale * factor, trial.zero_point,
          (sum(squares) - factor * sum(products)) * step * step * step};
}

/// Tries scales around that of each block's extremes, with the zero points on both sides of the exact one.
Coding searched_coding(const Tensor& matrix, const CodeType& type, int64_t axis, int64_t block_size) {
  if (axis == 0) {
    const Coding turned = searched_coding(transposed(matrix, Ints{1, 0}), type, 1, block_size);
    return {transposed(turned.scales, Ints{1, 0}), transposed(turned.zero_points, Ints{1, 0}), 0, block_size};
  }
  Coding coding = coding_for(matrix, type, 1, block_size);
  Tensor zero_points = converted(coding.zero_points, DType::kFloat32);
  const float last_code = codes_of(type.dtype).greatest;
  const int64_t depth = matrix.dim(1);
  const int64_t blocks = coding.scales.dim(1);
  for (int64_t index = 0; index < coding.scales.size(); ++index) {
    const int64_t first = index % blocks * block_size;
    const std::span block(matrix.data<float>() + index / blocks * depth + first,
                          std::min(block_size, depth - first));
    float& scale = coding.scales.data<float>()[index];
    float& zero_point = zero_points.data<float>()[index];
    double energy = 0;
    for (const float value : block) energy += double{value} * value;
    const auto typical = static_cast<float>(std::sqrt(energy / static_cast<double>(block.size())));
    const float exact_zero = -std::min(std::ranges::min(block), 0.0F) / scale;
    BlockFit best{scale, zero_point};
    for (const float zero : {std::floor(exact_zero), std::ceil(exact_zero)}) {
      for (int quarters = -4; quarters <= 6 && zero <= last_code; ++quarters) {
        const float trial = scale * last_code / (last_code + static_cast<float>(quarters) / 4);
        const BlockFit fit = fit_block(block, {trial, zero}, last_code, typical);
        if (fit.error < best.error) best = fit;
      }
    }
    scale = best.scale;
    zero_point = best.zero_point;
  }
  coding.scales = rounded_scales(coding.scales, type.scale_type);
  coding.zero_points = converted(zero_points, type.dtype);
  return coding;
}

DType block_code_type(const BlockOptions& options) {
  const bool is_signed = options.is_decoded_apart && options.is_symmetric;
  if (options.bits == 2) return DType::kUInt2;
  if (options.bits == 4) return is_signed ? DType::kInt4 : DType::kUInt4;
  if (options.bits != 8)
    fail(ErrorCode::kInvalidArgument, "Weights can have 2, 4 or 8 bits, not {}.", options.bits);
  return is_signed ? DType::kInt8 : DType::kUInt8;
}

}  // namespace

Recipe block_recipe(const Model& model, const std::map<std::string, BlockOptions>& layers) {
  Recipe recipe;
  WeightEncoder encoder;
  for (const Layer& layer : find_layers(model)) {
    const auto found = layers.find(layer.name);
    const bool is_table = layer.node->is("Gather");
    if (found == layers.end() || (!is_table && layer.weights.rank() != 2)) continue;
    const BlockOptions& options = found->second;
    const int64_t axis = is_table ? options.table_axis : 1 - layer.channel_axis;
    const int64_t size = options.block_size == 0 ? layer.weights.dim(axis) : options.block_size;
    const CodeType type{.dtype = block_code_type(options), .scale_type = layer.weights.dtype()};
    const bool is_searched = options.is_searched && !is_table;
    const bool is_symmetric = options.is_symmetric;

    LayerRecipe& chosen = recipe.layers[layer.name];
    chosen.form = options.is_decoded_apart ? Form::kQdq : Form::kBlocks;
    chosen.accuracy_level = options.accuracy_level;
    chosen.suffixes = {options.codes_suffix, options.scales_suffix, options.zero_points_suffix,
                       options.node_suffix};
    const std::string variant =
        format_text("{} {} {} {} {}", type.dtype, axis, size, int{is_searched}, int{is_symmetric});
    encoder.add(chosen.weights, layer.node->input(is_table ? 0 : 1)->name, variant, layer.weights,
                [=](const Tensor& values) {
                  if (is_searched) return searched_coding(values, type, axis, size);
                  return is_symmetric ? signed_coding_for(values, type, axis, size)
                                      : coding_for(values, type, axis, size);
                });
  }
  encoder.run();
  return recipe;
}

}  // namespace sardonyx::quantizer
