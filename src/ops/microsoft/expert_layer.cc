#include "ops/microsoft/expert_layer.h"

#include <algorithm>
#include <array>

namespace sardonyx {
namespace {

void check_shape(const ShapeContext& context, size_t input, std::string_view layer, std::string_view part,
                 const Dims& expected) {
  if (!context.has_input(input)) return;
  require(may_equal(context.shape(input), expected), "the {} of {} must have the shape {}, not {}", part,
          layer, expected, context.shape(input));
}

/// The weights of one expert, as codes.
class Codes {
 public:
  Codes(const ExpertLayer& layer, const RowArithmetic& arithmetic, const KernelContext& context,
        int64_t expert, int64_t outputs, int64_t inputs)
      : levels_(*layer.levels), bits_(layer.bits), inputs_(inputs) {
    const Tensor& scales = context.input(layer.scales);
    blocks_ = scales.rank() == 3 ? scales.dim(2) : 1;
    if (bits_ != 2 && inputs / blocks_ % CodedBlocks::kLeastSize == 0) decode_ = arithmetic.decode;
    codes_ = context.input(layer.weights).data<uint8_t>() + expert * outputs * inputs * bits_ / 8;
    scales_ = scales.data<float>() + expert * outputs * blocks_;
    if (const Tensor* zeros = context.optional_input(layer.zero_points)) {
      zero_points_ = zeros->data<uint8_t>() + expert * (zeros->size() / zeros->dim(0));
      zero_points_in_row_ = zeros->rank() == 3 ? zeros->dim(2) * 8 / bits_ : 1;
    }
  }

  const float* operator()(int64_t first, int64_t count, float* values) const {
    const int64_t block_size = inputs_ / blocks_;
    std::array<float, kBatch> zeros;  // NOLINT(*-member-init): written before it is read.
    for (int64_t row = first; row < first + count; ++row) {
      for (int64_t block = 0; block < blocks_; block += kBatch) {
        const int64_t blocks = std::min(kBatch, blocks_ - block);
        read_zero_points(row * zero_points_in_row_ + block, blocks, zeros.data());
        const int64_t start = row * inputs_ + block * block_size;
        const float* scales = scales_ + row * blocks_ + block;
        float* out = values + (start - first * inputs_);
        if (decode_) {
          decode_({.codes = codes_ + start * bits_ / 8,
                   .bits = bits_,
                   .count = blocks,
                   .size = block_size,
                   .scales = scales,
                   .zero_points = zeros.data(),
                   .out = out});
          continue;
        }
        for (int64_t i = 0; i < blocks; ++i)
          levels_.decode(codes_, start + i * block_size, block_size, zeros[i], scales[i],
                         out + i * block_size);
      }
    }
    return values;
  }

 private:
  /// The most blocks that are decoded at a time.
  static constexpr int64_t kBatch = 64;

  void read_zero_points(int64_t first, int64_t count, float* out) const {
    if (zero_points_) return levels_.decode(zero_points_, first, count, 0, 1, out);
    std::fill_n(out, kBatch, static_cast<float>(1 << (bits_ - 1)));
  }

  void (*decode_)(const CodedBlocks&) = nullptr;
  const CodeLevels& levels_;
  int bits_;
  int64_t inputs_;
  int64_t blocks_;
  const uint8_t* codes_;
  const float* scales_;
  const uint8_t* zero_points_ = nullptr;
  /// With those that fill the row's last byte.
  int64_t zero_points_in_row_ = 0;
};

}  // namespace

void ExpertLayer::check_shapes(const ShapeContext& context, const Dim& experts, const Dim& outputs,
                               const Dim& inputs) const {
  const int64_t packed = weights_in_element();
  require(may_equal(floor_div(inputs, packed) * packed, inputs),
          "the {} inputs of {} do not fill whole bytes", inputs, name);
  // Older files state the lengths in the other order, for the same bytes.
  const Dims older = {experts, inputs, floor_div(outputs, packed)};
  if (!may_equal(older[2] * packed, outputs) || !may_equal(context.shape(weights), older))
    check_shape(context, weights, name, "weights", {experts, outputs, floor_div(inputs, packed)});
  check_shape(context, bias, name, "bias", {experts, outputs});
  if (bits == 0) return;

  if (context.rank(scales) != 3) {
    check_shape(context, scales, name, "scales", {experts, outputs});
    check_shape(context, zero_points, name, "zero points", {experts, ceil_div(outputs, Dim(packed))});
    return;
  }
  const Dim& blocks = context.shape(scales)[2];
  require(blocks != 0 && may_equal(floor_div(inputs, blocks) * blocks, inputs),
          "the {} inputs of {} cannot be divided into {} blocks", inputs, name, blocks);
  check_shape(context, scales, name, "scales", {experts, outputs, blocks});
  check_shape(context, zero_points, name, "zero points", {experts, outputs, ceil_div(blocks, Dim(packed))});
}

Tensor ExpertLayer::apply(const KernelContext& context, int64_t expert, const Tensor& rows, int64_t outputs,
                          const RowArithmetic& arithmetic) const {
  const int64_t inputs = rows.dim(1);
  Tensor result(DType::kFloat32, {rows.dim(0), outputs});
  if (bits == 0) {
    const float* matrix = context.input(weights).data<float>() + expert * outputs * inputs;
    multiply_by_rows(
        rows, [&](int64_t first, int64_t /*count*/, float* /*buffer*/) { return matrix + first * inputs; },
        arithmetic, result, context.pool());
  } else {
    multiply_by_rows(rows, Codes(*this, arithmetic, context, expert, outputs, inputs), arithmetic, result,
                     context.pool());
  }
  if (const Tensor* biases = context.optional_input(bias)) {
    const float* addends = biases->data<float>() + expert * outputs;
    float* sum = result.data<float>();
    for (int64_t row = 0; row < rows.dim(0); ++row) {
      for (int64_t i = 0; i < outputs; ++i) *sum++ += addends[i];
    }
  }
  return result;
}

}  // namespace sardonyx
