#include "cpu/kernels/integer/rounded_blocks.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA::blocked {
namespace {

constexpr float kMostCode = 127;

HWY_INLINE float greatest_magnitude(const float* values, int64_t count) {
  Vec magnitudes = zero();
  for (int64_t i = 0; i < count; i += kLanes)
    magnitudes = hn::Max(magnitudes, hn::Abs(Whole::load(values + i)));
  return hn::GetLane(hn::MaxOfLanes(Tag(), magnitudes));
}

/// A block with an infinity or a NaN gets a sum of NaN, which every result of its row then is.
HWY_INLINE BlockSummary round_block(const float* values, int64_t count, float greatest, int8_t* codes) {
  // The reciprocal of anything less would overflow.
  constexpr float kLeastMagnitude = 0x1p-120F;
  // Adding this leaves the nearest whole number in a float's lowest bits.
  constexpr float kRounder = 0x1.8p23F;
  const Vec factor = splat(greatest >= kLeastMagnitude ? kMostCode / greatest : 0);
  const hn::Rebind<uint8_t, Tag> bytes;
  Vec sums = zero();
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec shifted = Whole::load(values + i) * factor + splat(kRounder);
    sums += shifted - splat(kRounder);
    hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(hn::RebindToUnsigned<Tag>(), shifted)), bytes,
               reinterpret_cast<uint8_t*>(codes + i));
  }
  return {greatest / kMostCode, sum_of_lanes(sums)};
}

/// What a block's codes leave over.
HWY_INLINE void subtract_codes(const float* values, int64_t count, const int8_t* codes, float scale,
                               float* rest) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec rounded =
        hn::ConvertTo(Tag(), hn::PromoteTo(WordTag(), hn::LoadU(hn::Rebind<int8_t, Tag>(), codes + i)));
    Whole::store(hn::NegMulAdd(rounded, splat(scale), Whole::load(values + i)), rest + i);
  }
}

}  // namespace

void round_row(const BlockedMatrix& matrix, const float* row, int64_t depth, int64_t parts, std::byte* out) {
  const int64_t block = matrix.block;
  const int64_t pitch = rounded_row_bytes(matrix);
  const auto write = [&](const float* values, float greatest, std::byte* to) SARDONYX_LAMBDA {
    const BlockSummary summary = round_block(values, block, greatest, reinterpret_cast<int8_t*>(to));
    std::memcpy(to + block, &summary, sizeof(summary));
    return summary.scale;
  };
  const auto append = [&](const float* values, float greatest) SARDONYX_LAMBDA {
    const float scale = write(values, greatest, out);
    if (parts == 2) {
      float rest[kMostBlock];
      subtract_codes(values, block, reinterpret_cast<const int8_t*>(out), scale, rest);
      write(rest, greatest_magnitude(rest, block), out + pitch);
    }
    out += block + sizeof(BlockSummary);
  };
  // Both passes over one block make too long a chain for the processor to overlap it with the next.
  constexpr int64_t kBlocksAtOnce = 16;
  while (depth >= block) {
    float greatest[kBlocksAtOnce];
    int64_t count = 0;
    for (; count < kBlocksAtOnce && depth >= block; ++count, depth -= block)
      greatest[count] = greatest_magnitude(row + count * block, block);
    for (int64_t i = 0; i < count; ++i, row += block) append(row, greatest[i]);
  }
  if (depth == 0) return;
  float filled[kMostBlock] = {};
  std::memcpy(filled, row, depth * sizeof(float));
  append(filled, greatest_magnitude(filled, block));
}

}  // namespace sardonyx::cpu::SARDONYX_ISA::blocked
HWY_AFTER_NAMESPACE();
