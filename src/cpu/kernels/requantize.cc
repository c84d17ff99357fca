#include "cpu/kernels/codes.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

/// Calls store(values, row, column, access) for each group of vectors of a block. Without scales, the values
/// are the bits of the totals.
template <bool kHasScales = true, class Store>
HWY_INLINE void for_values(const Requantization& job, const SumBlock& given, const Store& store) {
  // A copy stays in registers, since no store can change it.
  const SumBlock block = given;
  const bool has_bias = job.bias != nullptr;
  for_groups(block.columns, [&]<int kVectors>(int64_t first, auto access) SARDONYX_LAMBDA {
    const auto for_each = [](const auto& body)
                              SARDONYX_LAMBDA { SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) body(v); };
    const int64_t column = block.column + first;
    IntVec offsets[kVectors];
    Vec scales[kVectors];
    for_each([&](int v) SARDONYX_LAMBDA {
      const int64_t at = column + v * kLanes;
      offsets[v] = load_ints(job.offsets + at, access) -
                   splat_int(job.input_zero) * load_ints(job.weight_sums + at, access);
      if constexpr (kHasScales) scales[v] = splat(job.input_scale) * access.load(job.scales + at);
    });
    const float* bias = job.bias;
    const int32_t* weight_zeros = job.weight_zeros;
    const int32_t* sums = block.sums + first;
    for (int64_t row = 0; row < block.rows; ++row, sums += block.pitch) {
      IntVec totals[kVectors];
      for_each([&](int v)
                   SARDONYX_LAMBDA { totals[v] = hn::LoadU(IntTag(), sums + v * kLanes) + offsets[v]; });
      if (weight_zeros) {
        const IntVec row_sum = splat_int(block.row_sums[row]);
        for_each([&](int v) SARDONYX_LAMBDA {
          totals[v] -= row_sum * load_ints(weight_zeros + column + v * kLanes, access);
        });
      }
      Vec values[kVectors];
      for_each([&](int v) SARDONYX_LAMBDA {
        if constexpr (kHasScales) {
          values[v] = hn::ConvertTo(Tag(), totals[v]) * scales[v];
        } else {
          values[v] = hn::BitCast(Tag(), totals[v]);
        }
      });
      if (has_bias)
        for_each([&](int v) SARDONYX_LAMBDA { values[v] += access.load(bias + column + v * kLanes); });
      store(values, block.row + row, column, access);
    }
  });
}

HWY_NOINLINE void store_totals(const Requantization& job, const SumBlock& block) {
  float* data = job.reals.data;
  const int64_t pitch = job.reals.pitch;
  for_values<false>(job, block,
                    [&]<int kVectors>(Vec(&totals)[kVectors], int64_t row, int64_t column, auto access)
                        SARDONYX_LAMBDA {
                          SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v)
                              access.store(totals[v], data + row * pitch + column + v * kLanes);
                        });
}

HWY_NOINLINE void store_reals(const Requantization& job, const SumBlock& block) {
  const Destination out = job.reals;
  const bool clamps = out.clamps();
  const Vec lowest = splat(out.lowest);
  const Vec highest = splat(out.highest);
  for_values(
      job, block,
      [&]<int kVectors>(Vec(&values)[kVectors], int64_t row, int64_t column, auto access) SARDONYX_LAMBDA {
        const auto add = [&](const float* from) SARDONYX_LAMBDA {
          SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) values[v] += access.load(from + v * kLanes);
        };
        if (out.bias) add(out.bias + column);
        if (out.addend) add(out.addend + row * out.addend_pitch + column);
        if (clamps) {
          SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) values[v] = clamp(values[v], lowest, highest);
        }
        SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v)
            access.store(values[v], out.data + row * out.pitch + column + v * kLanes);
      });
}

HWY_NOINLINE void store_rounded(const Requantization& job, const SumBlock& block) {
  const Encoder encoder(job.rounding);
  uint8_t* data = job.codes.data;
  const int64_t pitch = job.codes.pitch;
  for_values(job, block, [&](auto& values, int64_t row, int64_t column, auto access) SARDONYX_LAMBDA {
    encoder.store(values, data + row * pitch + column, access);
  });
}

HWY_NOINLINE void store_with_addend(const Requantization& job, const SumBlock& block) {
  const CodeDestination out = job.codes;
  const Encoder own(job.rounding);
  const Vec own_zero = splat(kRounder + static_cast<float>(out.own_coding.zero - job.rounding.zero));
  const Vec own_scale = splat(out.own_coding.scale);
  const Decoder decoder(out.addend_coding);
  const Encoder encoder(out.sum_coding);
  for_values(job, block,
             [&]<int kVectors>(Vec(&values)[kVectors], int64_t row, int64_t column, auto access)
                 SARDONYX_LAMBDA {
                   const uint8_t* addend = out.addend + row * out.addend_pitch + column;
                   SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
                     values[v] = encoder.in_steps((own.rounded(values[v]) - own_zero) * own_scale +
                                                  decoder(load_codes(addend + v * kLanes, access)));
                   }
                   encoder.store(values, out.data + row * out.pitch + column, access);
                 });
}

}  // namespace

void requantize(const Requantization& job, const SumBlock& block) {
  if (job.codes.addend) return store_with_addend(job, block);
  if (job.codes.data) return store_rounded(job, block);
  job.scales ? store_reals(job, block) : store_totals(job, block);
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
