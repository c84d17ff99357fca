#include "cpu/kernels/float/float_tiles.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

struct Floats : FloatSums {
  HWY_INLINE static void add_product(Vec& sum, Vec left, Vec right) { accumulate(sum, left, right); }
};

void dot_rows(const float* x, const float* rows, int64_t pitch, int64_t count, int64_t length, float* out) {
  for (int64_t row = 0; row < count; ++row) {
    Vec sums = zero();
    for_vectors(length, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      sums = hn::MulAdd(access.load(x + i), access.load(rows + row * pitch + i), sums);
    });
    out[row] = sum_of_lanes(sums);
  }
}

template <int kVectors, class Access>
HWY_INLINE void weigh_columns(const float* weights, const float* rows, int64_t pitch, int64_t count,
                              float* out, Access access) {
  Vec sums[kVectors];
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = zero();
  for (int64_t row = 0; row < count; ++row) {
    const Vec weight = splat(weights[row]);
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
        hn::MulAdd(weight, access.load(rows + row * pitch + v * kLanes), sums[v]);
  }
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) access.store(sums[v], out + v * kLanes);
}

void weigh_rows(const float* weights, const float* rows, int64_t pitch, int64_t count, int64_t length,
                float* out) {
  constexpr int kVectors = 4;
  int64_t done = 0;
  for (; done + kVectors * kLanes <= length; done += kVectors * kLanes) {
    weigh_columns<kVectors>(weights, rows + done, pitch, count, out + done, Whole{});
  }
  for_vectors(
      length,
      [&](int64_t i, auto access)
          SARDONYX_LAMBDA { weigh_columns<1>(weights, rows + i, pitch, count, out + i, access); },
      done);
}

HWY_INLINE void transpose_plainly(const float* in, int64_t in_pitch, int64_t rows, int64_t columns,
                                  float* out, int64_t out_pitch) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      out[column * out_pitch + row] = in[row * in_pitch + column];
  }
}

HWY_INLINE void transpose_4_by_4(const float* in, int64_t in_pitch, float* out, int64_t out_pitch) {
#if HWY_TARGET == HWY_SCALAR
  transpose_plainly(in, in_pitch, 4, 4, out, out_pitch);
#else
  const hn::FixedTag<float, 4> four;
  const auto a = hn::LoadU(four, in);
  const auto b = hn::LoadU(four, in + in_pitch);
  const auto c = hn::LoadU(four, in + 2 * in_pitch);
  const auto d = hn::LoadU(four, in + 3 * in_pitch);
  const auto ac_low = hn::InterleaveLower(four, a, c);
  const auto bd_low = hn::InterleaveLower(four, b, d);
  const auto ac_high = hn::InterleaveUpper(four, a, c);
  const auto bd_high = hn::InterleaveUpper(four, b, d);
  hn::StoreU(hn::InterleaveLower(four, ac_low, bd_low), four, out);
  hn::StoreU(hn::InterleaveUpper(four, ac_low, bd_low), four, out + out_pitch);
  hn::StoreU(hn::InterleaveLower(four, ac_high, bd_high), four, out + 2 * out_pitch);
  hn::StoreU(hn::InterleaveUpper(four, ac_high, bd_high), four, out + 3 * out_pitch);
#endif
}

void transpose(const float* in, int64_t in_pitch, int64_t rows, int64_t columns, float* out,
               int64_t out_pitch) {
  if (rows == 3 && out_pitch == 3) {
    // The planes of a colour image.
    for (; columns >= kLanes; columns -= kLanes, in += kLanes, out += 3 * kLanes) {
      hn::StoreInterleaved3(Whole::load(in), Whole::load(in + in_pitch), Whole::load(in + 2 * in_pitch),
                            Tag(), out);
    }
  }
  // A band of this many rows fills whole cache lines of the output.
  constexpr int64_t kBand = 16;
  const int64_t even_rows = rows / 4 * 4;
  const int64_t even_columns = columns / 4 * 4;
  for (int64_t band = 0; band < even_rows; band += kBand) {
    const int64_t end = band + kBand < even_rows ? band + kBand : even_rows;
    for (int64_t column = 0; column < even_columns; column += 4) {
      for (int64_t row = band; row < end; row += 4) {
        transpose_4_by_4(in + row * in_pitch + column, in_pitch, out + column * out_pitch + row, out_pitch);
      }
    }
  }
  for (int64_t column = even_columns; column < columns; ++column) {
    transpose_plainly(in + column, in_pitch, even_rows, 1, out + column * out_pitch, out_pitch);
  }
  transpose_plainly(in + even_rows * in_pitch, in_pitch, rows - even_rows, columns, out + even_rows,
                    out_pitch);
}

float spin_multiply_adds(int64_t count, float factor) {
  // More independent sums than the multipliers' latency needs.
  constexpr int kSums = kRegisters * 3 / 4;
  const Vec operand = splat(factor);
  Vec sums[kSums];
  SARDONYX_UNROLL
  for (int i = 0; i < kSums; ++i) sums[i] = splat(static_cast<float>(i));
  for (int64_t done = 0; done < count; done += kSums) {
    SARDONYX_UNROLL
    for (int i = 0; i < kSums; ++i) accumulate(sums[i], operand, operand);
  }
  Vec total = zero();
  SARDONYX_UNROLL
  for (int i = 0; i < kSums; ++i) total = total + sums[i];
  return sum_of_lanes(total);
}

}  // namespace

void add_product_kernels(Kernels& table) {
  table.spin_multiply_adds = spin_multiply_adds;
  table.lanes = kLanes;
  table.float_tiles = float_tiles_of<Floats>();
  table.dot_rows = dot_rows;
  table.weigh_rows = weigh_rows;
  table.transpose = transpose;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
