#include "cpu/kernels/bytes.h"

#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

using IntTag = hn::RebindToSigned<Tag>;
using IntVec = hn::Vec<IntTag>;
/// A byte for each lane of a Vec.
using CodeTag = hn::Rebind<uint8_t, Tag>;
using ByteTag = hn::ScalableTag<uint8_t>;

/// A sum with this has no bits for a fraction, so it rounds to even, and its last bits are the integer's.
constexpr float kRounder = 0x1.8p23F;

HWY_INLINE IntVec splat_int(int32_t value) { return hn::Set(IntTag(), value); }

template <class Access>
HWY_INLINE IntVec load_ints(const int32_t* from, Access access) {
  return hn::BitCast(IntTag(), access.load(reinterpret_cast<const float*>(from)));
}

HWY_INLINE IntVec load_codes(const uint8_t* from, Whole /*access*/) {
  return hn::PromoteTo(IntTag(), hn::LoadU(CodeTag(), from));
}

HWY_INLINE IntVec load_codes(const uint8_t* from, Part access) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return hn::PromoteTo(IntTag(), hn::MaskedLoad(hn::FirstN(CodeTag(), access.count), CodeTag(), from));
#else
  uint8_t lanes[kLanes] = {};
  std::memcpy(lanes, from, access.count);
  return load_codes(lanes, Whole{});
#endif
}

/// Stores the last byte of each lane.
HWY_INLINE void store_codes(IntVec codes, uint8_t* to, Whole /*access*/) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_maskz_cvtepi32_epi8(0xFFFF, codes.raw));
#else
  hn::StoreU(hn::TruncateTo(CodeTag(), hn::BitCast(hn::RebindToUnsigned<Tag>(), codes)), CodeTag(), to);
#endif
}

HWY_INLINE void store_codes(IntVec codes, uint8_t* to, Part access) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  _mm512_mask_cvtepi32_storeu_epi8(to, hn::FirstN(Tag(), access.count).raw, codes.raw);
#else
  uint8_t lanes[kLanes];
  store_codes(codes, lanes, Whole{});
  std::memcpy(to, lanes, access.count);
#endif
}

/// A NaN in x gives the bound.
#if HWY_ARCH_X86
HWY_INLINE Vec raised_to(Vec x, Vec bound) { return hn::Max(x, bound); }
HWY_INLINE Vec lowered_to(Vec x, Vec bound) { return hn::Min(x, bound); }
#else
HWY_INLINE Vec raised_to(Vec x, Vec bound) { return hn::IfThenElse(x > bound, x, bound); }
HWY_INLINE Vec lowered_to(Vec x, Vec bound) { return hn::IfThenElse(x < bound, x, bound); }
#endif

class Encoder {
 public:
  HWY_INLINE explicit Encoder(const Coding& coding)
      : scale_(splat(coding.scale)),
        lowest_(splat(static_cast<float>(coding.lowest - coding.zero))),
        highest_(splat(static_cast<float>(coding.highest - coding.zero))),
        zero_(splat_int(coding.zero)) {}

  /// Of a value that is in steps of the scale: its code, less the zero point, plus kRounder.
  HWY_INLINE Vec rounded(Vec steps) const {
    return hn::Min(raised_to(steps, lowest_), highest_) + splat(kRounder);
  }
  HWY_INLINE IntVec from_steps(Vec steps) const { return hn::BitCast(IntTag(), rounded(steps)) + zero_; }
  HWY_INLINE IntVec operator()(Vec values) const { return from_steps(values / scale_); }

 private:
  Vec scale_;
  Vec lowest_;
  Vec highest_;
  IntVec zero_;
};

class Decoder {
 public:
  /// A code becomes the last bits of 2^23, with its sign bit flipped if it has one.
  HWY_INLINE explicit Decoder(const Coding& coding)
      : bits_(hn::BitCast(IntTag(), splat(0x1p23F + (coding.is_signed ? 128.0F : 0.0F)))),
        zero_(hn::BitCast(Tag(), bits_) + splat(static_cast<float>(coding.zero))),
        scale_(splat(coding.scale)) {}

  HWY_INLINE Vec operator()(IntVec codes) const {
    return (hn::BitCast(Tag(), hn::Xor(codes, bits_)) - zero_) * scale_;
  }

 private:
  IntVec bits_;
  Vec zero_;
  Vec scale_;
};

void encode(const Recoding& job) {
  const Encoder encoder(job.coding);
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* in = static_cast<const float*>(job.in) + row * job.in_pitch;
    uint8_t* out = static_cast<uint8_t*>(job.out) + row * job.out_pitch;
    for_vectors(job.columns, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      store_codes(encoder(access.load(in + i)), out + i, access);
    });
  }
}

void decode(const Recoding& job) {
  const Decoder decoder(job.coding);
  for (int64_t row = 0; row < job.rows; ++row) {
    const uint8_t* in = static_cast<const uint8_t*>(job.in) + row * job.in_pitch;
    float* out = static_cast<float*>(job.out) + row * job.out_pitch;
    for_vectors(job.columns, [&](int64_t i, auto access) SARDONYX_LAMBDA {
      access.store(decoder(load_codes(in + i, access)), out + i);
    });
  }
}

Extremes find_extremes(const float* values, int64_t count) {
  constexpr int kChains = 4;
  Vec lows[kChains];
  Vec highs[kChains];
  SARDONYX_UNROLL for (int i = 0; i < kChains; ++i) lows[i] = highs[i] = zero();
  const auto include = [&](int chain, Vec x) SARDONYX_LAMBDA {
    lows[chain] = lowered_to(x, lows[chain]);
    highs[chain] = raised_to(x, highs[chain]);
  };
  int64_t done = 0;
  for (; done + kChains * kLanes <= count; done += kChains * kLanes) {
    SARDONYX_UNROLL for (int i = 0; i < kChains; ++i) include(i, Whole::load(values + done + i * kLanes));
  }
  for_vectors(
      count, [&](int64_t i, auto access) SARDONYX_LAMBDA { include(0, access.load(values + i)); }, done);
  SARDONYX_UNROLL for (int i = 1; i < kChains; ++i) {
    include(0, lows[i]);
    include(0, highs[i]);
  }
  return {hn::GetLane(hn::MinOfLanes(Tag(), lows[0])), hn::GetLane(hn::MaxOfLanes(Tag(), highs[0]))};
}

/// Calls store(totals, values, row, column, access) for each vector of a block.
template <bool kIsFloat, class Store>
HWY_INLINE void for_values(const Requantization& job, const SumBlock& block, const Store& store) {
  const int64_t first_row = block.row;
  const int64_t rows = block.rows;
  const int64_t pitch = block.pitch;
  const int32_t* row_sums = block.row_sums;
  for_vectors(block.columns, [&](int64_t i, auto access) SARDONYX_LAMBDA {
    const int64_t column = block.column + i;
    IntVec offsets = load_ints(job.offsets + column, access);
    if (job.input_zero != 0)
      offsets -= splat_int(job.input_zero) * load_ints(job.weight_sums + column, access);
    const Vec scales = job.scales ? splat(job.input_scale) * access.load(job.scales + column) : zero();
    const float* sums = static_cast<const float*>(block.sums) + i;
    if (kIsFloat || !job.weight_zeros) {
      const auto totals = [&](int64_t row) SARDONYX_LAMBDA {
        const Vec raw = Whole::load(sums + row * pitch);
        return (kIsFloat ? hn::ConvertTo(IntTag(), raw) : hn::BitCast(IntTag(), raw)) + offsets;
      };
      if (!job.bias) {
        for (int64_t row = 0; row < rows; ++row)
          store(totals(row), hn::ConvertTo(Tag(), totals(row)) * scales, first_row + row, column, access);
        return;
      }
      const Vec bias = access.load(job.bias + column);
      for (int64_t row = 0; row < rows; ++row)
        store(totals(row), hn::ConvertTo(Tag(), totals(row)) * scales + bias, first_row + row, column,
              access);
      return;
    }
    const IntVec weight_zeros = load_ints(job.weight_zeros + column, access);
    const Vec bias = job.bias ? access.load(job.bias + column) : splat(-0.0F);
    for (int64_t row = 0; row < rows; ++row) {
      const IntVec totals = hn::BitCast(IntTag(), Whole::load(sums + row * pitch)) + offsets -
                            weight_zeros * splat_int(row_sums[row]);
      store(totals, hn::ConvertTo(Tag(), totals) * scales + bias, first_row + row, column, access);
    }
  });
}

// In these, a copy of a destination stays in registers, since no store can change it.

template <bool kIsFloat>
HWY_NOINLINE void store_totals(const Requantization& job, const SumBlock& block) {
  const Destination out = job.reals;
  for_values<kIsFloat>(job, block,
                       [&](IntVec totals, Vec, int64_t row, int64_t column, auto access) SARDONYX_LAMBDA {
                         access.store(hn::BitCast(Tag(), totals), out.data + row * out.pitch + column);
                       });
}

template <bool kIsFloat>
HWY_NOINLINE void store_reals(const Requantization& job, const SumBlock& block) {
  const Destination out = job.reals;
  for_values<kIsFloat>(job, block,
                       [&](IntVec, Vec values, int64_t row, int64_t column, auto access)
                           SARDONYX_LAMBDA { finish(values, out, row, column, access); });
}

template <bool kIsFloat>
HWY_NOINLINE void store_rounded(const Requantization& job, const SumBlock& block) {
  const Encoder encoder(job.rounding);
  uint8_t* data = job.codes.data;
  const int64_t pitch = job.codes.pitch;
  for_values<kIsFloat>(job, block,
                       [&](IntVec, Vec values, int64_t row, int64_t column, auto access) SARDONYX_LAMBDA {
                         store_codes(encoder.from_steps(values), data + row * pitch + column, access);
                       });
}

template <bool kIsFloat>
HWY_NOINLINE void store_with_addend(const Requantization& job, const SumBlock& block) {
  const CodeDestination out = job.codes;
  const Encoder own(job.rounding);
  const Vec own_zero = splat(kRounder + static_cast<float>(out.own_coding.zero - job.rounding.zero));
  const Vec own_scale = splat(out.own_coding.scale);
  const Decoder addend(out.addend_coding);
  const Encoder encoder(out.sum_coding);
  for_values<kIsFloat>(
      job, block, [&](IntVec, Vec values, int64_t row, int64_t column, auto access) SARDONYX_LAMBDA {
        const Vec sum = (own.rounded(values) - own_zero) * own_scale +
                        addend(load_codes(out.addend + row * out.addend_pitch + column, access));
        store_codes(encoder(sum), out.data + row * out.pitch + column, access);
      });
}

template <bool kIsFloat>
void requantize(const Requantization& job, const SumBlock& block) {
  if (job.codes.addend) return store_with_addend<kIsFloat>(job, block);
  if (job.codes.data) return store_rounded<kIsFloat>(job, block);
  job.scales ? store_reals<kIsFloat>(job, block) : store_totals<kIsFloat>(job, block);
}

/// Calls body(tag, offset) on vectors that cover a row: those of `tag`, then narrow ones, then single bytes.
template <class Wide, class Body>
HWY_INLINE void for_bytes(Wide wide, int64_t count, const Body& body) {
  int64_t done = 0;
  const auto take = [&](auto tag) SARDONYX_LAMBDA {
    const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
    for (; done + lanes <= count; done += lanes) body(tag, done);
  };
  take(wide);
  take(hn::CappedTag<uint8_t, 8>());
  take(hn::CappedTag<uint8_t, 1>());
}

void flip(const uint8_t* in, int64_t count, uint8_t mask, uint8_t* out) {
  for_bytes(ByteTag(), count, [&](auto tag, int64_t i) SARDONYX_LAMBDA {
    hn::StoreU(hn::Xor(hn::LoadU(tag, in + i), hn::Set(tag, mask)), tag, out + i);
  });
}

void widen(const uint8_t* in, int64_t count, uint8_t mask, int16_t* out) {
  for_bytes(hn::Rebind<uint8_t, hn::ScalableTag<int16_t>>(), count, [&](auto tag, int64_t i) SARDONYX_LAMBDA {
    const hn::Rebind<int16_t, decltype(tag)> words;
    hn::StoreU(hn::PromoteTo(words, hn::Xor(hn::LoadU(tag, in + i), hn::Set(tag, mask))), words, out + i);
  });
}

void max_pool_run(const CodePoolRun& run) {
  const CodePoolRun job = run;
  for (int64_t pixel = 0; pixel < job.pixels; ++pixel) {
    for_bytes(ByteTag(), job.channels, [&](auto tag, int64_t channel) SARDONYX_LAMBDA {
      const auto sign = hn::Set(tag, job.is_signed ? 0x80 : 0);
      auto greatest = hn::Zero(tag);
      for (int64_t tap = 0; tap < job.tap_count; ++tap)
        greatest = hn::Max(greatest,
                           hn::Xor(hn::LoadU(tag, job.taps[tap] + pixel * job.input_step + channel), sign));
      hn::StoreU(hn::Xor(greatest, sign), tag, job.out + pixel * job.out_pitch + channel);
    });
  }
}

constexpr int kSquare = 16;

HWY_INLINE void transpose_plainly(const uint8_t* in, int64_t in_pitch, int64_t rows, int64_t columns,
                                  uint8_t* out, int64_t out_pitch) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      out[column * out_pitch + row] = in[row * in_pitch + column];
  }
}

HWY_INLINE void transpose_square(const uint8_t* in, int64_t in_pitch, uint8_t* out, int64_t out_pitch) {
#if HWY_TARGET == HWY_SCALAR
  transpose_plainly(in, in_pitch, kSquare, kSquare, out, out_pitch);
#else
  const hn::FixedTag<uint8_t, kSquare> tag;
  hn::Vec<decltype(tag)> rows[kSquare];
  SARDONYX_UNROLL for (int i = 0; i < kSquare; ++i) rows[i] = hn::LoadU(tag, in + i * in_pitch);
  // Each round rotates the eight bits of a byte's position by one.
  SARDONYX_UNROLL for (int round = 0; round < 4; ++round) {
    hn::Vec<decltype(tag)> mixed[kSquare];
    SARDONYX_UNROLL for (int i = 0; i < kSquare; i += 2) {
      mixed[i] = hn::InterleaveLower(tag, rows[i / 2], rows[(i + kSquare) / 2]);
      mixed[i + 1] = hn::InterleaveUpper(tag, rows[i / 2], rows[(i + kSquare) / 2]);
    }
    SARDONYX_UNROLL for (int i = 0; i < kSquare; ++i) rows[i] = mixed[i];
  }
  SARDONYX_UNROLL for (int i = 0; i < kSquare; ++i) hn::StoreU(rows[i], tag, out + i * out_pitch);
#endif
}

void transpose(const uint8_t* in, int64_t in_pitch, int64_t rows, int64_t columns, uint8_t* out,
               int64_t out_pitch) {
  if (rows == 3 && out_pitch == 3) {
    // The planes of a colour image.
    const ByteTag tag;
    constexpr int64_t kBytes = hn::MaxLanes(tag);
    for (; columns >= kBytes; columns -= kBytes, in += kBytes, out += 3 * kBytes) {
      hn::StoreInterleaved3(hn::LoadU(tag, in), hn::LoadU(tag, in + in_pitch),
                            hn::LoadU(tag, in + 2 * in_pitch), tag, out);
    }
  }
  if (rows < kSquare || columns < kSquare)
    return transpose_plainly(in, in_pitch, rows, columns, out, out_pitch);
  // The last square of each axis overlaps the one before it.
  for (int64_t next_row = 0; next_row < rows; next_row += kSquare) {
    const int64_t row = HWY_MIN(next_row, rows - kSquare);
    for (int64_t next_column = 0; next_column < columns; next_column += kSquare) {
      const int64_t column = HWY_MIN(next_column, columns - kSquare);
      transpose_square(in + row * in_pitch + column, in_pitch, out + column * out_pitch + row, out_pitch);
    }
  }
}

constexpr ByteKernels kKernels{.encode = encode,
                               .decode = decode,
                               .find_extremes = find_extremes,
                               .requantize = requantize<false>,
                               .requantize_floats = requantize<true>,
                               .flip = flip,
                               .widen = widen,
                               .max_pool_run = max_pool_run,
                               .transpose = transpose};

}  // namespace

void add_byte_kernels(Kernels& table) { table.bytes = &kKernels; }

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
