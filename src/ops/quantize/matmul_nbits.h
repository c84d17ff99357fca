#pragma once

#include <span>

#include "ops/core/op.h"

namespace sardonyx {

/// Element `index` of unsigned codes that share bytes, lowest bits first. `bits` divides 8.
inline int read_code(const uint8_t* bytes, int64_t index, int bits) {
  return bytes[index * bits >> 3] >> (index * bits & 7) & ((1 << bits) - 1);
}

/// Throws unless it is 2, 4 or 8.
int read_bit_count(AttributeReader& attributes);

/// The product with a matrix whose columns are quantised in blocks: weight = (code - zero point) * scale.
class MatMulNBits final : public Op {
 public:
  enum Input : uint8_t { kLeft, kCodes, kScales, kZeroPoints, kBlockOfRow, kBias };

  /// To what the left operand may be rounded, with a scale for each block. A second byte holds what the first
  /// leaves over.
  enum class Rounding : uint8_t { kNone, kOneByte, kTwoBytes };

  struct Settings {
    int64_t blocks() const { return ceil_div(depth, block_size); }
    int64_t column_bytes() const { return blocks() * (block_size * bits / 8); }

    int64_t depth;
    int64_t columns;
    int bits;
    /// A power of two, and at least 16.
    int64_t block_size;
    Rounding rounding = Rounding::kNone;
  };

  /// Reads inputs that the shape rule has accepted.
  class Weights {
   public:
    Weights(const Settings& settings, const Tensor& codes, const Tensor& scales, const Tensor* zero_points);

    const uint8_t* codes(int64_t column) const { return codes_ + column * column_bytes_; }
    /// float32, in the order of [columns, blocks].
    const Tensor& scales() const { return scales_; }
    bool has_zero_points() const { return zero_points_.has_value(); }
    float zero_point(int64_t column, int64_t block) const;

   private:
    Settings settings_;
    const uint8_t* codes_;
    int64_t column_bytes_;
    Tensor scales_;
    /// Packed as the codes are, or float32.
    std::optional<Tensor> zero_points_;
  };

  explicit MatMulNBits(AttributeReader& attributes);
  explicit MatMulNBits(const Settings& chosen) : settings(chosen) {}

  /// Whether the weights are constants of the right sizes, whose blocks are segments of rows. `node` has this
  /// operator, alone or as the first term of a fused node.
  bool has_plain_weights(const Node& node) const;

  int64_t multiply_adds(std::span<const Fact* const> /*inputs*/, int64_t output_size) const override {
    return output_size * settings.depth;
  }
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const override;

  const Settings settings;
};

}  // namespace sardonyx
