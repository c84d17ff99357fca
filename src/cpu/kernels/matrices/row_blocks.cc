#include "cpu/kernels/matrices/matrices.h"
#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

constexpr int kTileWeights = 4;
constexpr int kTileTokens = 3;

/// Takes `count` terms of each sum from `first` on. The lanes lie along the depth.
template <int kTokens>
HWY_INLINE void add_dots(const RowBlock& block, int64_t token, int64_t row, int64_t first, int64_t count) {
  const int64_t rows = HWY_MIN(kTileWeights, block.weight_rows - row);
  const float* weights[kTileWeights];
  const float* tokens[kTokens];
  Vec sums[kTokens][kTileWeights];
  SARDONYX_UNROLL for (int w = 0; w < kTileWeights; ++w) {
    weights[w] = block.weights + (row + HWY_MIN(w, rows - 1)) * block.depth + first;
    SARDONYX_UNROLL for (int t = 0; t < kTokens; ++t) sums[t][w] = zero();
  }
  SARDONYX_UNROLL for (int t = 0; t < kTokens; ++t) tokens[t] =
      block.left + (token + t) * block.depth + first;
  for_vectors(count, [&](int64_t k, auto access) SARDONYX_LAMBDA {
    Vec left[kTokens];
    SARDONYX_UNROLL for (int t = 0; t < kTokens; ++t) left[t] = access.load(tokens[t] + k);
    SARDONYX_UNROLL for (int w = 0; w < kTileWeights; ++w) {
      const Vec weight = access.load(weights[w] + k);
      SARDONYX_UNROLL for (int t = 0; t < kTokens; ++t) accumulate(sums[t][w], left[t], weight);
    }
  });
  SARDONYX_UNROLL for (int t = 0; t < kTokens; ++t) {
    float* out = block.out + (token + t) * block.out_pitch + row;
    SARDONYX_UNROLL for (int w = 0; w < kTileWeights; ++w) {
      if (w < rows) out[w] += sum_of_lanes(sums[t][w]);
    }
  }
}

}  // namespace

void multiply_row_block(const RowBlock& given) {
  // The weights of a tile stay in the first-level cache, and the tokens of a group in the second.
  constexpr int64_t kPart = 768;
  constexpr int64_t kGroupOfTokens = 16 * kTileTokens;
  const RowBlock block = given;
  for (int64_t token = 0; token < block.left_rows; ++token)
    std::memset(block.out + token * block.out_pitch, 0, block.weight_rows * sizeof(float));
  for (int64_t group = 0; group < block.left_rows; group += kGroupOfTokens) {
    const int64_t end = HWY_MIN(group + kGroupOfTokens, block.left_rows);
    for (int64_t first = 0; first < block.depth; first += kPart) {
      const int64_t count = HWY_MIN(kPart, block.depth - first);
      for (int64_t row = 0; row < block.weight_rows; row += kTileWeights) {
        int64_t token = group;
        for (; token + kTileTokens <= end; token += kTileTokens)
          add_dots<kTileTokens>(block, token, row, first, count);
        for (; token < end; ++token) add_dots<1>(block, token, row, first, count);
      }
    }
  }
}

void decode_blocks(const CodedBlocks& given) {
  // Two such vectors never reach past a block.
  const hn::CappedTag<float, CodedBlocks::kLeastSize / 2> floats;
  const hn::RebindToSigned<decltype(floats)> ints;
  const hn::Rebind<uint8_t, decltype(floats)> bytes;
  const auto lanes = static_cast<int64_t>(hn::Lanes(floats));
  const CodedBlocks job = given;
  const uint8_t* codes = job.codes;
  float* out = job.out;
  for (int64_t block = 0; block < job.count; ++block) {
    const auto zero_point = hn::Set(floats, job.zero_points[block]);
    const auto scale = hn::Set(floats, job.scales[block]);
    const auto values = [&](auto numbers)
                            SARDONYX_LAMBDA { return (hn::ConvertTo(floats, numbers) - zero_point) * scale; };
    for (const float* end = out + job.size; out < end; codes += lanes) {
      const auto packed = hn::PromoteTo(ints, hn::LoadU(bytes, codes));
      if (job.bits == 8) {
        hn::StoreU(values(packed), floats, out);
        out += lanes;
      } else {
        hn::StoreInterleaved2(values(hn::And(packed, hn::Set(ints, 15))), values(hn::ShiftRight<4>(packed)),
                              floats, out);
        out += 2 * lanes;
      }
    }
  }
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
