#pragma once

#include <cstdint>
#include <optional>

#include "sardonyx/tensor.h"

// How real numbers become codes.
namespace sardonyx::quantizer {

struct Range {
  float least = 0;
  float greatest = 0;
};

/// Which integers serve as codes.
struct CodeType {
  /// Signed or unsigned, of 2, 4, 8 or 16 bits.
  DType dtype = DType::kInt8;
  /// Whether zero lies in the middle of the codes.
  bool is_symmetric = false;
  /// Uses about half of the codes, so that sums of two products fit 16 bits.
  bool is_reduced = false;
  /// A narrower range is widened to this.
  float least_width = 0;
  /// Scales are rounded to numbers that this type can hold.
  DType scale_type = DType::kFloat32;
};

/// The scales and zero points of a tensor, as DequantizeLinear takes them.
struct Coding {
  /// float32. A scalar, a vector along `axis`, or with blocks the tensor's shape with `axis` shortened.
  Tensor scales;
  /// Of the codes' type and the scales' shape.
  Tensor zero_points;
  std::optional<int64_t> axis;
  int64_t block_size = 0;
};

struct CodedTensor {
  Coding coding;
  /// In the shape of the real numbers. As in any Tensor, a 4-bit code has a byte to itself.
  Tensor codes;
};

/// The least and the greatest code of an integer type.
Range codes_of(DType dtype);

/// float32 scales, each rounded to a number other than zero that `dtype` can hold.
Tensor rounded_scales(const Tensor& scales, DType dtype);

/// One scale and zero point that cover a range and zero.
Coding coding_for(Range range, const CodeType& type);

/// Covers the extremes of the whole tensor, of each slice along `axis`, or of each block along it. `values`
/// may be of any float type. Throws for NaN and infinities.
Coding coding_for(const Tensor& values, const CodeType& type, std::optional<int64_t> axis = std::nullopt,
                  int64_t block_size = 0);

/// The same for symmetric blocks, but with all the codes in use: a block's greatest magnitude gets the least
/// code, so its scale may be negative.
Coding signed_coding_for(const Tensor& values, const CodeType& type, int64_t axis, int64_t block_size);

/// Rounds to the nearest code.
CodedTensor encode(const Tensor& values, Coding coding);
/// float32.
Tensor decode(const CodedTensor& coded);

}  // namespace sardonyx::quantizer
