#pragma once

// Reading the records of a BlockedMatrix.

#include "cpu/kernels/blocked/blocked.h"
#include "cpu/kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA::blocked {

using WordTag = hn::RebindToSigned<Tag>;
using Words = hn::Vec<WordTag>;

inline constexpr int64_t kBundleColumns = kBundleVectors * kLanes;
inline constexpr int64_t kWordRowBytes = kBundleColumns * sizeof(int32_t);

template <int kCount, class Body>
HWY_INLINE void for_each_of(const Body& body) {
  SARDONYX_UNROLL for (int index = 0; index < kCount; ++index) body(index);
}

HWY_INLINE Words low_halves(Words words) { return hn::And(words, hn::Set(WordTag(), 0x0F0F0F0F)); }
HWY_INLINE Words high_halves(Words words) { return low_halves(hn::ShiftRight<4>(words)); }

template <class T>
HWY_INLINE auto load_vector_of(const std::byte* row, int64_t vector) {
  return hn::LoadU(hn::Rebind<T, Tag>(), reinterpret_cast<const T*>(row) + vector * kLanes);
}

HWY_INLINE Vec load_scales(const BlockedMatrix& matrix, const std::byte* record, int64_t vector) {
  if (matrix.scales == BlockedMatrix::Scales::kFloat32) return load_vector_of<float>(record, vector);
  if (matrix.scales == BlockedMatrix::Scales::kFloat16)
    return hn::PromoteTo(Tag(), load_vector_of<hwy::float16_t>(record, vector));
  return hn::BitCast(Tag(),
                     hn::ShiftLeft<16>(hn::PromoteTo(WordTag(), load_vector_of<int16_t>(record, vector))));
}

HWY_INLINE Vec load_zero_points(const BlockedMatrix& matrix, const std::byte* record, int64_t vector) {
  if (matrix.zero_points == BlockedMatrix::ZeroPoints::kShared) return splat(matrix.shared_zero_point);
  const std::byte* row = record + matrix.zero_points_offset;
  if (matrix.zero_points == BlockedMatrix::ZeroPoints::kFloats) return load_vector_of<float>(row, vector);
  return hn::ConvertTo(Tag(), hn::PromoteTo(WordTag(), load_vector_of<uint8_t>(row, vector)));
}

/// Asks for the bytes that will be read a little later. The processor's own prefetching stops at each page,
/// and runs too close ahead to keep memory busy.
template <uintptr_t kDistance = 4096>
HWY_INLINE void prefetch_beyond(const std::byte* bytes, int64_t count) {
  SARDONYX_UNROLL for (int64_t offset = 0; offset < count; offset += 64) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(bytes) + kDistance + offset),
                       0, 3);
  }
}

/// Stores a row of adjacent vectors, of which only `columns` may exist.
template <int kVectors>
HWY_INLINE void finish_vectors(const Vec (&sums)[kVectors], const Destination& out, int64_t row,
                               int64_t columns) {
  for_each_of<kVectors>([&](int v) SARDONYX_LAMBDA {
    const int64_t rest = columns - v * kLanes;
    if (rest >= kLanes) {
      finish(sums[v], out, row, v * kLanes, Whole{});
    } else if (rest > 0) {
      finish(sums[v], out, row, v * kLanes, Part{static_cast<size_t>(rest)});
    }
  });
}

}  // namespace sardonyx::cpu::SARDONYX_ISA::blocked
HWY_AFTER_NAMESPACE();
