#include "ops/microsoft/expert_layer.h"

#include <array>
#include <cstring>

#include "ops/linear/row_products.h"
#include "ops/quantize/matmul_nbits.h"

namespace sardonyx {
namespace {

void check_shape(const ShapeContext& context, size_t input, std::string_view layer, std::string_view part,
                 const Dims& expected) {
  if (!context.has_input(input)) return;
  require(may_equal(context.shape(input), expected), "the {} of {} must have the shape {}, not {}", part,
          layer, expected, context.shape(input));
}

/// Writes `count` codes as floats, a byte's at a time.
template <int kBits>
void unpack(const uint8_t* bytes, int64_t count, float* codes) {
  using Unpacked = std::array<float, 8 / kBits>;
  static constexpr std::array<Unpacked, 256> kCodesOfByte = [] {
    std::array<Unpacked, 256> table{};
    for (int byte = 0; byte < 256; ++byte) {
      for (int i = 0; i < 8 / kBits; ++i)
        table[byte][i] = static_cast<float>(byte >> i * kBits & ((1 << kBits) - 1));
    }
    return table;
  }();
#pragma GCC unroll 8
  for (int64_t i = 0; i < count; i += 8 / kBits)
    std::memcpy(codes + i, &kCodesOfByte[*bytes++], sizeof(Unpacked));
}

void dequantize(float* values, int64_t count, float zero_point, float scale) {
  // Only loops of a fixed length are vectorised.
  constexpr int kSegment = 16;
  for (; count >= kSegment; count -= kSegment, values += kSegment) {
#pragma GCC unroll 16
    for (int i = 0; i < kSegment; ++i) values[i] = (values[i] - zero_point) * scale;
  }
  for (int64_t i = 0; i < count; ++i) values[i] = (values[i] - zero_point) * scale;
}

/// The weights of one expert, as codes.
class Codes {
 public:
  Codes(const ExpertLayer& layer, const KernelContext& context, int64_t expert, int64_t outputs,
        int64_t inputs)
      : bits_(layer.bits), inputs_(inputs) {
    const Tensor& scales = context.input(layer.scales);
    blocks_ = scales.rank() == 3 ? scales.dim(2) : 1;
    codes_ = context.input(layer.weights).data<uint8_t>() + expert * outputs * inputs * bits_ / 8;
    scales_ = scales.data<float>() + expert * outputs * blocks_;
    if (const Tensor* zeros = context.optional_input(layer.zero_points)) {
      zero_points_ = zeros->data<uint8_t>() + expert * (zeros->size() / zeros->dim(0));
      zero_points_in_row_ = zeros->rank() == 3 ? zeros->dim(2) * 8 / bits_ : 1;
    }
  }

  const float* operator()(int64_t row, float* values) const {
    const auto unpack_row = bits_ == 2 ? unpack<2> : bits_ == 4 ? unpack<4> : unpack<8>;
    unpack_row(codes_ + row * inputs_ * bits_ / 8, inputs_, values);
    const int64_t block_size = inputs_ / blocks_;
    for (int64_t block = 0; block < blocks_; ++block) {
      const float scale = scales_[row * blocks_ + block];
      const auto zero =
          static_cast<float>(zero_points_ ? read_code(zero_points_, row * zero_points_in_row_ + block, bits_)
                                          : 1 << (bits_ - 1));
      dequantize(values + block * block_size, block_size, zero, scale);
    }
    return values;
  }

 private:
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

Tensor ExpertLayer::apply(const KernelContext& context, int64_t expert, const Tensor& rows,
                          int64_t outputs) const {
  const int64_t inputs = rows.dim(1);
  Tensor result(DType::kFloat32, {rows.dim(0), outputs});
  if (bits == 0) {
    const float* matrix = context.input(weights).data<float>() + expert * outputs * inputs;
    multiply_by_rows(
        rows, [&](int64_t row, float*) { return matrix + row * inputs; }, result, context.pool());
  } else {
    multiply_by_rows(rows, Codes(*this, context, expert, outputs, inputs), result, context.pool());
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
