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
  void copy(int64_t index, std::byte* row, int64_t lane) const {
    const auto copy_as = [&]<size_t kSize>() {
      std::memcpy(row + lane * kSize, values.bytes() + index * kSize, kSize);
    };
    // A size that the compiler knows takes one instruction.
    if (element_bytes == 1) return copy_as.operator()<1>();
    return element_bytes == 2 ? copy_as.operator()<2>() : copy_as.operator()<4>();
  }

  Tensor values;
  int64_t element_bytes = static_cast<int64_t>(element_size(values.dtype()));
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
  // Without any in the file, the first stands for all.
  const int64_t columns = source.has_zero_points() ? settings.columns : 1;
  const int64_t blocks = settings.blocks();
  Tensor floats(DType::kFloat32, {columns, blocks});
  auto* out = floats.data<float>();
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t block = 0; block < blocks; ++block) *out++ = source.zero_point(column, block);
  }
  return narrowest(floats, {DType::kUInt8});
}

/// The word whose first code is `first`, lowest bits first. Codes of 2 bits are stored in 4.
uint32_t word_at(const uint8_t* codes, int64_t first, int bits) {
  uint32_t word = 0;
  if (bits == 2) {
    for (int i = 0; i < 8; ++i) word |= static_cast<uint32_t>(read_code(codes, first + i, bits)) << 4 * i;
  } else {
    std::memcpy(&word, codes + (first * bits >> 3), sizeof(word));
  }
  return word;
}

/// Moves the first four of eight codes to the low halves of the bytes, and the others to the high halves.
void interleave_codes(uint32_t* words, int64_t count) {
  const auto swap_bits = [](uint32_t word, uint32_t mask, int distance) {
    const uint32_t changed = (word ^ word >> distance) & mask;
    return word ^ changed ^ changed << distance;
  };
  // Compilers vectorise a loop of fixed length.
  for (const uint32_t* end = words + count; words != end; words += kBundleVectors) {
    for (int i = 0; i < kBundleVectors; ++i)
      words[i] = swap_bits(swap_bits(words[i], 0x0000FF00, 8), 0x00F000F0, 4);
  }
}

}  // namespace

BlockedWeights::BlockedWeights(const Lowering& lowering, const MatMulNBits::Settings& settings,
                               const MatMulNBits::Weights& source, const float* levels)
    : bundle_columns_(int64_t{kBundleVectors} * lowering.kernels.lanes),
      bundles_(ceil_div(settings.columns, bundle_columns_)) {
  const Parameters scales = narrowest(source.scales(), {DType::kBFloat16, DType::kFloat16});
  const Parameters zero_points = gather_zero_points(settings, source);
  matrix_.levels = levels;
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
  matrix_.zero_points_offset = bundle_columns_ * scales.element_bytes;
  matrix_.codes_offset =
      matrix_.zero_points_offset + (stores_zero_points ? bundle_columns_ * zero_points.element_bytes : 0);
  matrix_.record_bytes = matrix_.codes_offset + bundle_columns_ * matrix_.block * matrix_.bits / 8;

  const int64_t blocks = settings.blocks();
  const int64_t bundle_bytes = matrix_.blocks * matrix_.record_bytes;
  const auto pack_record = [&, columns = bundle_columns_](int64_t bundle, int64_t first, std::byte* record) {
    const int bits = settings.bits;
    const int64_t codes_in_word = 32 / matrix_.bits;
    const int64_t word_rows = matrix_.block / codes_in_word;
    const int64_t block = first / settings.block_size;
    auto* words = reinterpret_cast<uint32_t*>(record + matrix_.codes_offset);
    for (int64_t lane = 0; lane < columns; ++lane) {
      // The columns that fill up the last bundle repeat the last one.
      const int64_t column = std::min(bundle * columns + lane, settings.columns - 1);
      scales.copy(column * blocks + block, record, lane);
      if (stores_zero_points)
        zero_points.copy(column * blocks + block, record + matrix_.zero_points_offset, lane);
      const uint8_t* codes = source.codes(column);
      for (int64_t row = 0; row < word_rows; ++row)
        words[row * columns + lane] = word_at(codes, first + row * codes_in_word, bits);
    }
    if (bits != 8) interleave_codes(words, word_rows * columns);
  };
  memory_ = lowering.memory.pack(bundles_ * bundle_bytes / int64_t{sizeof(float)}, [&](float* block) {
    lowering.pool.for_ranges(bundles_, bundle_bytes, [&](int64_t begin, int64_t end) {
      std::byte* record = reinterpret_cast<std::byte*>(block) + begin * bundle_bytes;
      for (int64_t bundle = begin; bundle < end; ++bundle) {
        for (int64_t first = 0; first < settings.depth;
             first += matrix_.block, record += matrix_.record_bytes)
          pack_record(bundle, first, record);
      }
    });
  });
  matrix_.data = reinterpret_cast<const std::byte*>(memory_.get());
}

}  // namespace sardonyx::cpu
