// Where the greatest or least element of each line is.

#include "cpu/kernels/numbers/folds.h"
#include "cpu/kernels/numbers/parts.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

/// The part of a row that is searched a second time. It stays in the first-level cache.
constexpr int64_t kSegment = 2048;
/// The rows of one call of a fold.
constexpr int64_t kRowsTogether = 8;

template <class T>
HWY_INLINE bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

/// `wanted` is there. Any NaN matches a NaN.
template <class T>
HWY_INLINE int64_t position_of(T wanted, const T* in, int64_t length, bool is_reversed) {
  const TagOf<T> tag;
  constexpr int64_t kWidth = kLanesOf<T>;
  const auto matches = [&](int64_t first)
                           SARDONYX_LAMBDA { return hn::LoadU(tag, in + first) == hn::Set(tag, wanted); };
  int64_t at = is_reversed ? length - 1 : 0;
  if (!is_nan(wanted) && length >= kWidth) {
    // The last vector overlaps the one before it.
    for (; !is_reversed; at = HWY_MIN(at + kWidth, length - kWidth)) {
      const intptr_t lane = hn::FindFirstTrue(tag, matches(at));
      if (lane >= 0) return at + lane;
    }
    while (at >= kWidth && hn::AllFalse(tag, matches(at + 1 - kWidth))) at -= kWidth;
  }
  while (in[at] != wanted && !is_nan(in[at])) at += is_reversed ? -1 : 1;
  return at;
}

/// Finds the best element of each segment, and then searches only the best segment.
template <class T>
void positions_in_rows(const Lines& job) {
  const bool finds_greatest = job.settings.function == LineFunction::kArgMax;
  const bool is_reversed = job.settings.is_reversed;
  const LineFunction function = finds_greatest ? LineFunction::kMax : LineFunction::kMin;
  const auto fold = find_fold(function, kDTypeOf<T>).rows;
  const auto beats = [&](T x, T best) {
    if (is_nan(x) || is_nan(best)) return is_nan(x) && (is_reversed || !is_nan(best));
    if (x == best) return is_reversed;
    return (x > best) == finds_greatest;
  };
  for (int64_t first_row = 0; first_row < job.count; first_row += kRowsTogether) {
    const int64_t rows = HWY_MIN(kRowsTogether, job.count - first_row);
    const T* in = static_cast<const T*>(job.in) + first_row * job.in_pitch;
    T best[kRowsTogether];
    int64_t best_segment[kRowsTogether];
    for (int64_t first = 0; first < job.length; first += kSegment) {
      T found[kRowsTogether];
      fold({.settings = {function},
            .in = in + first,
            .in_pitch = job.in_pitch,
            .out = found,
            .out_pitch = 1,
            .count = rows,
            .length = HWY_MIN(kSegment, job.length - first)});
      for (int64_t row = 0; row < rows; ++row) {
        if (first > 0 && !beats(found[row], best[row])) continue;
        best[row] = found[row];
        best_segment[row] = first;
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t first = best_segment[row];
      static_cast<int64_t*>(job.out)[(first_row + row) * job.out_pitch] =
          first + position_of(best[row], in + row * job.in_pitch + first,
                              HWY_MIN(kSegment, job.length - first), is_reversed);
    }
  }
}

/// `Wide` has room for a position.
template <class T, class Wide>
void positions_in_columns(const Lines& given) {
  using Position = hwy::MakeSigned<Wide>;
  using V = VecOf<Wide>;
  const Lines job = given;
  const TagOf<Position> position_tag;
  // Changing these bits turns the order of the numbers around.
  const V flipped = std::is_floating_point_v<Wide> ? constant<V>(-0.0) : constant<V>(-1);
  const V flip = job.settings.function == LineFunction::kArgMin ? flipped : constant<V>(0);
  const int64_t start = job.settings.is_reversed ? job.length - 1 : 0;
  const int64_t step = job.settings.is_reversed ? -1 : 1;
  constexpr int64_t kWidth = kLanesOf<Wide>;
  constexpr int kVectors = HWY_MIN(kTileUnit / kWidth, 4);
  for (int64_t next = 0; next < job.count; next += kVectors * kWidth) {
    // The last band overlaps the one before it.
    const int64_t column = HWY_MIN(next, job.count - kVectors * kWidth);
    const auto load = [&](int64_t row, int v) SARDONYX_LAMBDA {
      const auto x = hn::LoadU(hn::Rebind<T, TagOf<Wide>>(),
                               static_cast<const T*>(job.in) + row * job.in_pitch + column + v * kWidth);
      if constexpr (std::is_same_v<T, Wide>) {
        return hn::Xor(x, flip);
      } else {
        return hn::Xor(hn::PromoteTo(TagOf<Wide>(), x), flip);
      }
    };
    auto position = constant<VecOf<Position>>(start);
    V best[kVectors];
    VecOf<Position> best_position[kVectors];
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
      best[v] = load(start, v);
      best_position[v] = position;
    }
    for (int64_t taken = 1, row = start + step; taken < job.length; ++taken, row += step) {
      position += constant<VecOf<Position>>(step);
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) {
        const V x = load(row, v);
        if constexpr (std::is_floating_point_v<Wide>) {
          const auto stays = hn::RebindMask(position_tag, hn::Or(best[v] >= x, hn::IsNaN(best[v])));
          best_position[v] = hn::IfThenElse(stays, best_position[v], position);
        } else {
          best_position[v] = hn::IfThenElse(x > best[v], position, best_position[v]);
        }
        best[v] = Greatest<Wide>::take(best[v], x);
      }
    }
    Position lanes[kVectors * kWidth];
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v)
        WholeOf<Position>::store(best_position[v], lanes + v * kWidth);
    int64_t* out = static_cast<int64_t*>(job.out) + column;
    for (int64_t lane = 0; lane < kVectors * kWidth; ++lane) out[lane] = lanes[lane];
  }
}

template <class T, class Wide = T>
LineKernel kernel_of() {
  return {.rows = positions_in_rows<T>, .columns = positions_in_columns<T, Wide>, .longest_short_line = 32};
}

}  // namespace

LineKernel find_position(DType dtype) {
  switch (dtype) {
    case DType::kFloat32: return kernel_of<float>();
#ifndef SARDONYX_BASELINE
    case DType::kFloat64: return kernel_of<double>();
    case DType::kInt32: return kernel_of<int32_t>();
    case DType::kInt64: return kernel_of<int64_t>();
    case DType::kInt8: return kernel_of<int8_t, int32_t>();
    case DType::kUInt8: return kernel_of<uint8_t, int32_t>();
#endif
    default: return {};
  }
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
