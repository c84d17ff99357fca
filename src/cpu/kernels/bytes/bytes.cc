#include "cpu/kernels/bytes/codes.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

using ByteTag = hn::ScalableTag<uint8_t>;

/// Four vectors of values have a whole vector of codes.
constexpr int kVectorsOfCodes = 4;

/// Divides in three multiplications, of which the last two correct the first. That gives the quotient's very
/// bits, and leaves the divider free for other vectors.
class Reciprocal {
 public:
  /// The corrections must be fused, and must neither overflow nor underflow.
  static bool suits(float scale) {
    return HWY_NATIVE_FMA && HWY_ARCH_X86 && scale > 0x1p-60F && scale < 0x1p60F;
  }

  HWY_INLINE explicit Reciprocal(float scale)
      : scale_(splat(scale)), reciprocal_(splat(1 / scale)), limit_(splat(scale * 512)) {}

  /// A quotient beyond the codes is only sure to get the same code.
  HWY_INLINE Vec in_steps(Vec values) const {
    const Vec bounded = at_most(values, limit_);
    const Vec rough = bounded * reciprocal_;
    return hn::MulAdd(hn::NegMulAdd(rough, scale_, bounded), reciprocal_, rough);
  }

 private:
  Vec scale_;
  Vec reciprocal_;
  Vec limit_;
};

template <bool kMultiplies>
HWY_INLINE void encode_rows(const Recoding job) {
  const Encoder encoder(job.coding);
  const Reciprocal reciprocal(job.coding.scale);
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* in = static_cast<const float*>(job.in) + row * job.in_pitch;
    uint8_t* out = static_cast<uint8_t*>(job.out) + row * job.out_pitch;
    for_groups<kVectorsOfCodes>(job.columns, [&]<int kVectors>(int64_t i, auto access) SARDONYX_LAMBDA {
      Vec steps[kVectors];
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec values = access.load(in + i + v * kLanes);
        steps[v] = kMultiplies && v % 2 != 0 ? reciprocal.in_steps(values) : encoder.in_steps(values);
      }
      encoder.store(steps, out + i, access);
    });
  }
}

void encode(const Recoding& job) {
  Reciprocal::suits(job.coding.scale) ? encode_rows<true>(job) : encode_rows<false>(job);
}

void encode_shorts(const Recoding& given) {
  const Recoding job = given;
  const Vec scale = splat(job.coding.scale);
  const Vec lowest = splat(static_cast<float>(job.coding.lowest - job.coding.zero));
  const Vec highest = splat(static_cast<float>(job.coding.highest - job.coding.zero));
  const hn::Rebind<uint16_t, Tag> tag;
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* in = static_cast<const float*>(job.in) + row * job.in_pitch;
    uint16_t* out = static_cast<uint16_t*>(job.out) + row * job.out_pitch;
    for_vectors(job.columns, [&]<class Access>(int64_t i, Access access) SARDONYX_LAMBDA {
      const Vec steps = hn::Min(raised_to(access.load(in + i) / scale, lowest), highest);
      const IntVec codes = hn::BitCast(IntTag(), steps + splat(kRounder)) + splat_int(job.coding.zero);
      const auto shorts = hn::DemoteTo(tag, hn::And(codes, splat_int(UINT16_MAX)));
      if constexpr (std::is_same_v<Access, Whole>) {
        hn::StoreU(shorts, tag, out + i);
      } else {
        uint16_t lanes[kLanes];
        hn::StoreU(shorts, tag, lanes);
        std::memcpy(out + i, lanes, access.count * sizeof(uint16_t));
      }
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

/// second(offset, values, access) loads the values of the second operand.
template <class Second>
HWY_INLINE void combine_with(const CodePair job, const Second& second) {
  const Decoder decoder(job.a_coding);
  const Encoder encoder(job.out_coding);
  const auto take = [&]<int kVectors>(int64_t i, auto access) SARDONYX_LAMBDA {
    Vec a[kVectors];
    Vec b[kVectors];
    decoder.load(job.a + i, a, access);
    second(i, b, access);
    if (job.multiplies) {
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) a[v] = encoder.in_steps(a[v] * b[v]);
    } else {
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) a[v] = encoder.in_steps(a[v] + b[v]);
    }
    encoder.store(a, job.out + i, access);
  };
  int64_t done = 0;
#if defined(SARDONYX_INTERLEAVES_CODES)
  for (; done + kVectorsOfCodes * kLanes <= job.count; done += kVectorsOfCodes * kLanes)
    take.template operator()<kVectorsOfCodes>(done, Interleaved{});
#endif
  for_groups(job.count, take, done);
}

void combine(const CodePair& job) {
  if (const uint8_t* codes = job.b_codes) {
    const Decoder decoder(job.b_coding);
    return combine_with(job, [&](int64_t i, auto& values, auto access)
                                 SARDONYX_LAMBDA { decoder.load(codes + i, values, access); });
  }
  const Operand given = job.b_values;
  const Vec first = splat(*given.data);
  combine_with(job, [&]<int kVectors>(int64_t i, Vec(&values)[kVectors], auto access) SARDONYX_LAMBDA {
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) values[v] =
        given.is_splat ? first : load_vector(given.data + i, v, access);
  });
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
    const hn::Rebind<int16_t, decltype(tag)> shorts;
    hn::StoreU(hn::PromoteTo(shorts, hn::Xor(hn::LoadU(tag, in + i), hn::Set(tag, mask))), shorts, out + i);
  });
}

/// A shuffle looks among 16 entries, so each sixteenth of the table is tried in turn.
template <class Codes>
HWY_INLINE int64_t look_up_vectors(Codes tag, const uint8_t* in, int64_t done, int64_t count,
                                   const uint8_t* table, uint8_t* out) {
  for (const auto lanes = static_cast<int64_t>(hn::Lanes(tag)); done + lanes <= count; done += lanes) {
    const auto codes = hn::LoadU(tag, in + done);
    const auto low = hn::And(codes, hn::Set(tag, 15));
    const auto high = hn::Xor(codes, low);
    auto found = hn::Zero(tag);
    SARDONYX_UNROLL for (int first = 0; first < 256; first += 16) {
      const auto entries = hn::TableLookupBytes(hn::LoadDup128(tag, table + first), low);
      found = hn::IfThenElse(high == hn::Set(tag, first), entries, found);
    }
    hn::StoreU(found, tag, out + done);
  }
  return done;
}

void look_up(const Recoding& job, const uint8_t* table) {
  const bool is_dense = job.in_pitch == job.columns && job.out_pitch == job.columns;
  const int64_t count = is_dense ? job.rows * job.columns : job.columns;
  for (int64_t row = 0; row < (is_dense ? 1 : job.rows); ++row) {
    const uint8_t* in = static_cast<const uint8_t*>(job.in) + row * job.in_pitch;
    uint8_t* out = static_cast<uint8_t*>(job.out) + row * job.out_pitch;
    int64_t done = 0;
    if constexpr (hn::MaxLanes(ByteTag()) >= 16)
      done = look_up_vectors(ByteTag(), in, done, count, table, out);
    for (; done < count; ++done) out[done] = table[in[done]];
  }
}

int64_t sum_row(const uint8_t* in, int64_t count, bool is_signed) {
  const uint8_t sign = is_signed ? 0x80 : 0;
  int64_t done = 0;
  uint64_t total = 0;
  const auto take = [&](auto tag) SARDONYX_LAMBDA {
    if constexpr (constexpr auto kBytes = static_cast<int64_t>(hn::MaxLanes(decltype(tag)())); kBytes >= 8) {
      const hn::Repartition<uint64_t, decltype(tag)> wide;
      auto sums = hn::Zero(wide);
      for (; done + kBytes <= count; done += kBytes)
        sums += hn::SumsOf8(hn::Xor(hn::LoadU(tag, in + done), hn::Set(tag, sign)));
      total += hn::GetLane(hn::SumOfLanes(wide, sums));
    }
  };
  take(ByteTag());
  take(hn::CappedTag<uint8_t, 8>());
  for (; done < count; ++done) total += in[done] ^ sign;
  return static_cast<int64_t>(total);
}

void sum_columns(const uint8_t* in, int64_t pitch, int64_t rows, int64_t columns, bool is_signed,
                 int32_t* out) {
  // So many bytes fit an int16, and their rows stay in the cache from one vector to the next.
  constexpr int64_t kRowsOfBlock = 128;
  std::memset(out, 0, columns * sizeof(int32_t));
  for (int64_t first = 0; first < rows; first += kRowsOfBlock) {
    const int64_t end = HWY_MIN(first + kRowsOfBlock, rows);
    for_bytes(hn::Rebind<uint8_t, hn::ScalableTag<int16_t>>(), columns,
              [&](auto tag, int64_t i) SARDONYX_LAMBDA {
                const hn::Rebind<int16_t, decltype(tag)> shorts;
                const auto sign = hn::Set(tag, is_signed ? 0x80 : 0);
                auto sums = hn::Zero(shorts);
#pragma GCC unroll 4
                for (int64_t row = first; row < end; ++row)
                  sums += hn::PromoteTo(shorts, hn::Xor(hn::LoadU(tag, in + row * pitch + i), sign));
                int16_t lanes[hn::MaxLanes(decltype(shorts)())];
                hn::StoreU(sums, shorts, lanes);
                for (size_t lane = 0; lane < hn::MaxLanes(shorts); ++lane) out[i + lane] += lanes[lane];
              });
  }
}

void max_pool_segment(const CodePoolSegment& segment) {
  const CodePoolSegment job = segment;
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
                               .encode_shorts = encode_shorts,
                               .decode = decode,
                               .combine = combine,
                               .look_up = look_up,
                               .find_extremes = find_extremes,
                               .flip = flip,
                               .widen = widen,
                               .sum_row = sum_row,
                               .sum_columns = sum_columns,
                               .max_pool_segment = max_pool_segment,
                               .transpose = transpose};

}  // namespace

void add_byte_kernels(Kernels& table) { table.bytes = &kKernels; }

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
