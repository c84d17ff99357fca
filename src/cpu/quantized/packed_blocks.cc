#include "cpu/quantized/packed_blocks.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/convert.h"

namespace sardonyx::cpu {
namespace {

using Scales = BlockedMatrix::Scales;
using ZeroPoints = BlockedMatrix::ZeroPoints;

/// Scales or zero points, as [columns, blocks] in the type in which they are stored.
struct Parameters {
  int64_t element_bytes() const { return static_cast<int64_t>(element_size(values.dtype())); }
  void copy(int64_t index, std::byte* row, int64_t lane) const {
    std::copy_n(values.bytes() + index * element_bytes(), element_bytes(), row + lane * element_bytes());
  }

  Tensor values;
};

/// The finite floats in the first of `types` that holds each exactly, or else as they are.
Parameters narrowest(const Tensor& floats, std::initializer_list<DType> types) {
  const auto is_kept = [](float a, float b) { return a == b && std::isfinite(a); };
  for (const DType dtype : types) {
    const Tensor narrow = converted(floats, dtype);
    if (std::ranges::equal(floats.values<float>(), converted(narrow, DType::kFloat32).values<float>(),
                           is_kept))
      return {narrow};
  }
  return {floats};
}

Parameters gather_zero_points(const MatMulNBits::Settings& settings, const MatMulNBits::Weights& source) {
  const int64_t blocks = settings.blocks();
  Tensor floats(DType::kFloat32, {settings.columns, blocks});
  auto* out = floats.data<float>();
  for (int64_t column = 0; column < settings.columns; ++column) {
    for (int64_t block = 0; block < blocks; ++block) *out++ = source.zero_point(column, block);
  }
  return narrowest(floats, {DType::kUInt8});
}

/// The word whose first code is `first`. Codes of 2 bits are stored in 4.
uint32_t word_at(const uint8_t* codes, int64_t first, int bits) {
  uint32_t word = 0;
  if (bits == 2) {
    for (int i = 0; i < 8; ++i) word |= static_cast<uint32_t>(read_code(codes, first + i, bits)) << 4 * i;
  } else {
    std::memcpy(&word, codes + first * bits / 8, sizeof(word));
  }
  if (bits == 8) return word;
  const auto spread_over_bytes = [](uint32_t four_codes) {
    const uint32_t pairs = (four_codes | four_codes << 8) & 0x00FF00FF;
    return (pairs | pairs << 4) & 0x0F0F0F0F;
  };
  return spread_over_bytes(word & 0xFFFF) | spread_over_bytes(word >> 16) << 4;
}

}  // namespace

BlockedWeights::BlockedWeights(const Lowering& lowering, const MatMulNBits::Settings& settings,
                               const MatMulNBits::Weights& source)
    : bundle_columns_(int64_t{kBundleVectors} * lowering.kernels.lanes),
      bundles_(ceil_div(settings.columns, bundle_columns_)) {
  const Parameters scales = narrowest(source.scales(), {DType::kBFloat16, DType::kFloat16});
  const Parameters zero_points = gather_zero_points(settings, source);
  matrix_.bits = std::max(settings.bits, 4);
  matrix_.block = std::min(settings.block_size, kMostBlock);
  matrix_.blocks = ceil_div(settings.depth, matrix_.block);
  switch (scales.values.dtype()) {
    case DType::kFloat32: matrix_.scales = Scales::kFloat32; break;
    case DType::kFloat16: matrix_.scales = Scales::kFloat16; break;
    default: matrix_.scales = Scales::kBfloat16;
  }
  matrix_.zero_points = ZeroPoints::kFloats;
  if (zero_points.values.dtype() == DType::kUInt8) {
    const auto [least, greatest] = std::ranges::minmax(zero_points.values.values<uint8_t>());
    matrix_.zero_points = least == greatest ? ZeroPoints::kShared : ZeroPoints::kBytes;
    matrix_.shared_zero_point = least;
  }
  const bool stores_zero_points = matrix_.zero_points != ZeroPoints::kShared;
  matrix_.zero_points_offset = bundle_columns_ * scales.element_bytes();
  matrix_.codes_offset =
      matrix_.zero_points_offset + (stores_zero_points ? bundle_columns_ * zero_points.element_bytes() : 0);
  matrix_.record_bytes = matrix_.codes_offset + bundle_columns_ * matrix_.block * matrix_.bits / 8;

  const int64_t bundle_bytes = matrix_.blocks * matrix_.record_bytes;
  const auto pack_column = [&](int64_t column, int64_t lane, std::byte* record) {
    const uint8_t* codes = source.codes(column);
    for (int64_t first = 0; first < settings.depth; first += matrix_.block, record += matrix_.record_bytes) {
      const int64_t parameter = column * settings.blocks() + first / settings.block_size;
      scales.copy(parameter, record, lane);
      if (stores_zero_points) zero_points.copy(parameter, record + matrix_.zero_points_offset, lane);
      auto* words = reinterpret_cast<uint32_t*>(record + matrix_.codes_offset) + lane;
      for (int64_t k = first; k < first + matrix_.block;
           k += matrix_.bits == 4 ? 8 : 4, words += bundle_columns_)
        *words = word_at(codes, k, settings.bits);
    }
  };
  memory_ = lowering.memory.pack(bundles_ * bundle_bytes / int64_t{sizeof(float)}, [&](float* block) {
    auto* data = reinterpret_cast<std::byte*>(block);
    lowering.pool.for_ranges(bundles_, bundle_bytes, [&](int64_t begin, int64_t end) {
      for (int64_t bundle = begin; bundle < end; ++bundle) {
        // The columns that fill up the last bundle repeat the last one.
        for (int64_t lane = 0; lane < bundle_columns_; ++lane)
          pack_column(std::min(bundle * bundle_columns_ + lane, settings.columns - 1), lane,
                      data + bundle * bundle_bytes);
      }
    });
  });
  matrix_.data = reinterpret_cast<const std::byte*>(memory_.get());
}

}  // namespace sardonyx::cpu
