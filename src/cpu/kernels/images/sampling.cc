#include "cpu/kernels/images/images.h"
#include "cpu/kernels/typed_simd.h"

HWY_BEFORE_NAMESPACE();
namespace sardonyx::cpu::SARDONYX_ISA {
namespace {

template <class T>
using IndexTagOf = hn::RebindToSigned<TagOf<T>>;

/// As many as there are doubles in a vector.
using WordTag = hn::Rebind<int32_t, TagOf<double>>;
using ByteTag = hn::Rebind<uint8_t, TagOf<double>>;

HWY_INLINE Vec add_product(Vec a, Vec b, Vec sum) { return hn::MulAdd(a, b, sum); }
HWY_INLINE VecOf<double> add_product(VecOf<double> a, VecOf<double> b, VecOf<double> sum) {
  return a * b + sum;
}

template <class T>
HWY_INLINE hn::Vec<IndexTagOf<T>> load_indices(const int32_t* from) {
  if constexpr (sizeof(T) == sizeof(int32_t)) {
    return hn::LoadU(IndexTagOf<T>(), from);
  } else {
    return hn::PromoteTo(IndexTagOf<T>(), hn::LoadU(WordTag(), from));
  }
}

/// A vector of ascending pixels. Those that lie close together take a shuffle or two, which beat a gather.
template <class T>
HWY_INLINE VecOf<T> pick_ascending(const T* plane, int64_t area, const int32_t* pixels) {
  constexpr int64_t kCount = kLanesOf<T>;
  const TagOf<T> tag;
  const IndexTagOf<T> index_tag;
  const auto indices = load_indices<T>(pixels);
  const int64_t first = pixels[0] < area - kCount ? pixels[0] : area - kCount;
  const int64_t second = pixels[kCount - 1] + 1 - kCount;
  if (first < 0 || second > first + kCount) return hn::GatherIndex(tag, plane, indices);
  const auto last_lane = hn::Set(index_tag, kCount - 1);
  const auto from = [&](int64_t start) SARDONYX_LAMBDA {
    const auto lanes = hn::And(indices - hn::Set(index_tag, static_cast<int32_t>(start)), last_lane);
    return hn::TableLookupLanes(hn::LoadU(tag, plane + start), hn::IndicesFromVec(tag, lanes));
  };
  if (second <= first) return from(first);
  const auto is_early = indices < hn::Set(index_tag, static_cast<int32_t>(second));
  return hn::IfThenElse(hn::RebindMask(tag, is_early), from(first), from(second));
}

template <class T, bool kIsAscending>
HWY_NOINLINE void sample_plane(const PointTaps<T> table, const T* plane, int64_t area, T* out) {
  const TagOf<T> tag;
  // The last vector may overlap the one before it.
  const int64_t last = table.points > kLanesOf<T> ? table.points - kLanesOf<T> : 0;
  for (int64_t next = 0; next < table.points; next += kLanesOf<T>) {
    const int64_t point = next < last ? next : last;
    VecOf<T> sums = hn::Zero(tag);
    for (int64_t at = point; at < table.taps * table.pitch; at += table.pitch) {
      const auto with = [&](VecOf<T> values) SARDONYX_LAMBDA {
        return table.weights ? add_product(values, hn::LoadU(tag, table.weights + at), sums) : values;
      };
      if constexpr (kIsAscending) {
        sums = with(pick_ascending(plane, area, table.pixels + at));
      } else {
        const auto indices = load_indices<T>(table.pixels + at);
        const auto is_left_out = indices < hn::Zero(IndexTagOf<T>());
        const VecOf<T> values = hn::GatherIndex(tag, plane, hn::IfThenZeroElse(is_left_out, indices));
        sums = hn::IfThenElse(hn::RebindMask(tag, is_left_out), sums, with(values));
      }
    }
    if (HWY_LIKELY(table.points >= kLanesOf<T>)) {
      hn::StoreU(sums, tag, out + point);
    } else {
      T rest[kLanesOf<T>];
      hn::StoreU(sums, tag, rest);
      std::memcpy(out, rest, table.points * sizeof(T));
    }
  }
}

template <class T>
void sample_planes(const PointTaps<T>& table, const PlaneSampling<T>& job) {
  const auto sample = job.is_ascending ? sample_plane<T, true> : sample_plane<T, false>;
  for (int64_t channel = 0; channel < job.channels; ++channel)
    sample(table, job.planes + channel * job.area, job.area, job.out + channel * job.out_pitch);
}

/// On AVX2, a load for each lane is as fast as the best processors' gather, and several times faster than
/// others'.
HWY_INLINE Vec pick_apart(const float* line, const int32_t (&pixels)[kLanes]) {
#if HWY_ARCH_X86 && HWY_TARGET == HWY_AVX2
  const auto two = [&]<int kFirst>() SARDONYX_LAMBDA {
    return _mm256_blend_ps(_mm256_broadcast_ss(line + pixels[kFirst]),
                           _mm256_broadcast_ss(line + pixels[kFirst + 1]), 0xAA);
  };
  return Vec{_mm256_blend_ps(_mm256_blend_ps(two.operator()<0>(), two.operator()<2>(), 0xCC),
                             _mm256_blend_ps(two.operator()<4>(), two.operator()<6>(), 0xCC), 0xF0)};
#else
  return hn::GatherIndex(Tag(), line, load_indices<float>(pixels));
#endif
}

/// How a vector of points is picked is decided once for all the lines.
void sample_lines(const PointTaps<float>& given, const LineSampling& given_job) {
  const PointTaps<float> table = given;
  const LineSampling job = given_job;
  const IndexTagOf<float> index_tag;
  for (int64_t next = 0; next < table.points; next += kLanes) {
    // The last vector may overlap the one before it.
    const int64_t point = HWY_MIN(next, table.points - kLanes);
    for (int64_t at = point; at < table.taps * table.pitch; at += table.pitch) {
      const auto for_lines = [&](const auto& pick) SARDONYX_LAMBDA {
        float* out = job.out + point;
        const Vec weights = table.weights ? Whole::load(table.weights + at) : zero();
        for (int64_t line = 0; line < job.count; ++line, out += job.out_pitch) {
          const Vec values = pick(job.lines[line]);
          Whole::store(
              table.weights ? add_product(values, weights, at == point ? zero() : Whole::load(out)) : values,
              out);
        }
      };
      const auto indices = load_indices<float>(table.pixels + at);
      const int64_t first = HWY_MIN(table.pixels[at], job.length - kLanes);
      const int64_t second = table.pixels[at + kLanes - 1] + 1 - kLanes;
      const auto from = [&](int64_t start) SARDONYX_LAMBDA {
        const auto within = hn::And(indices - hn::Set(index_tag, static_cast<int32_t>(start)),
                                    hn::Set(index_tag, kLanes - 1));
        return [start, lanes = hn::IndicesFromVec(Tag(), within)](const float* line)
                   SARDONYX_LAMBDA { return hn::TableLookupLanes(Whole::load(line + start), lanes); };
      };
      if (first < 0 || second > first + kLanes) {
        int32_t pixels[kLanes];
        std::memcpy(pixels, table.pixels + at, sizeof(pixels));
        for_lines([&](const float* line) SARDONYX_LAMBDA { return pick_apart(line, pixels); });
      } else if (second <= first) {
        for_lines(from(first));
      } else {
        const auto is_early =
            hn::RebindMask(Tag(), indices < hn::Set(index_tag, static_cast<int32_t>(second)));
        for_lines([&, early = from(first), late = from(second)](const float* line)
                      SARDONYX_LAMBDA { return hn::IfThenElse(is_early, early(line), late(line)); });
      }
    }
  }
}

template <class T, int kVectors>
HWY_NOINLINE void sample_channels(const PointTaps<T> table, const PixelSampling<T> job, int64_t channel) {
  const TagOf<T> tag;
  const T* image = job.image + channel;
  for (int64_t point = 0; point < table.points; ++point) {
    VecOf<T> sums[kVectors];
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = hn::Zero(tag);
    for (int64_t at = point; at < table.taps * table.pitch; at += table.pitch) {
      if (table.pixels[at] < 0) continue;
      const T* pixel = image + table.pixels[at] * job.pixel_pitch;
      const VecOf<T> weight = hn::Set(tag, table.weights[at]);
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
          add_product(hn::LoadU(tag, pixel + v * kLanesOf<T>), weight, sums[v]);
    }
    if (job.factors) {
      SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] *= hn::Set(tag, job.factors[point]);
    }
    T* out = job.out + point * job.out_pitch + channel;
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], tag, out + v * kLanesOf<T>);
  }
}

template <class T>
void sample_pixels(const PointTaps<T>& table, const PixelSampling<T>& job) {
  constexpr int64_t kCount = kLanesOf<T>;
  if (job.channels < kCount) return sample_channels<T, 1>(table, job, 0);
  int64_t done = 0;
  for (; done + 4 * kCount <= job.channels; done += 4 * kCount) sample_channels<T, 4>(table, job, done);
  for (; done + 2 * kCount <= job.channels; done += 2 * kCount) sample_channels<T, 2>(table, job, done);
  // The last vector may overlap the one before it.
  for (; done < job.channels; done += kCount)
    sample_channels<T, 1>(table, job, done + kCount <= job.channels ? done : job.channels - kCount);
}

void max_of_pixels(const PointTaps<float>& given, const PixelSampling<float>& job, const float* floors) {
  const PointTaps<float> table = given;
  const int64_t last = job.channels > kLanes ? job.channels - kLanes : 0;
  for (int64_t next = 0; next < job.channels; next += kLanes) {
    const int64_t channel = next < last ? next : last;
    for (int64_t point = 0; point < table.points; ++point) {
      Vec greatest = splat(floors[point]);
      for (int64_t at = point; at < table.taps * table.pitch; at += table.pitch) {
        if (table.pixels[at] < 0) continue;
        const Vec term =
            Whole::load(job.image + table.pixels[at] * job.pixel_pitch + channel) * splat(table.weights[at]);
        greatest = hn::IfThenElse(term > greatest, term, greatest);
      }
      Whole::store(greatest, job.out + point * job.out_pitch + channel);
    }
  }
}

/// Flipping this bit turns a signed byte into an unsigned one that is greater by as much.
constexpr int32_t sign_bit(bool is_signed) { return is_signed ? 0x80 : 0; }

template <class T>
struct PlainLines {
  HWY_INLINE static VecOf<T> load(const void* line, int64_t at) {
    return hn::LoadU(TagOf<T>(), static_cast<const T*>(line) + at);
  }
  HWY_INLINE static T element(const void* line, int64_t at) { return static_cast<const T*>(line)[at]; }
};

struct ByteLines {
  HWY_INLINE VecOf<double> load(const void* line, int64_t at) const {
    const auto flips = hn::Set(WordTag(), flip);
    const auto bytes = hn::LoadU(ByteTag(), static_cast<const uint8_t*>(line) + at);
    return hn::PromoteTo(TagOf<double>(), hn::Xor(hn::PromoteTo(WordTag(), bytes), flips) - flips);
  }
  HWY_INLINE double element(const void* line, int64_t at) const {
    return (static_cast<const uint8_t*>(line)[at] ^ flip) - flip;
  }

  int32_t flip;
};

template <int kVectors, class T, class Lines>
HWY_INLINE void blend_vectors(const LineBlend<T>& job, Lines lines, int64_t at) {
  const TagOf<T> tag;
  VecOf<T> sums[kVectors];
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = hn::Zero(tag);
  for (int64_t line = 0; line < job.count; ++line) {
    const VecOf<T> weight = hn::Set(tag, job.weights[line]);
    SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] =
        add_product(lines.load(job.lines[line], at + v * kLanesOf<T>), weight, sums[v]);
  }
  SARDONYX_UNROLL for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[v], tag, job.out + at + v * kLanesOf<T>);
}

template <class T, class Lines>
HWY_INLINE void blend_any_lines(const LineBlend<T> job, Lines lines) {
  constexpr int64_t kCount = kLanesOf<T>;
  int64_t done = 0;
  for (; done + 4 * kCount <= job.length; done += 4 * kCount) blend_vectors<4>(job, lines, done);
  for (; job.length >= kCount && done < job.length; done += kCount)
    blend_vectors<1>(job, lines, done + kCount <= job.length ? done : job.length - kCount);
  for (; done < job.length; ++done) {
    T sum = 0;
    for (int64_t line = 0; line < job.count; ++line)
      sum += job.weights[line] * lines.element(job.lines[line], done);
    job.out[done] = sum;
  }
}

template <class T>
void blend_lines(const LineBlend<T>& job) {
  blend_any_lines(job, PlainLines<T>{});
}

void blend_bytes(const LineBlend<double>& job, bool is_signed) {
  blend_any_lines(job, ByteLines{sign_bit(is_signed)});
}

void round_to_bytes(const ByteRounding& given, const double* in, int64_t count, uint8_t* out) {
  constexpr int64_t kCount = kLanesOf<double>;
  const ByteRounding rounding = given;
  const TagOf<double> tag;
  const auto flip = hn::Set(WordTag(), sign_bit(rounding.is_signed));
  const auto lowest = hn::Set(tag, -sign_bit(rounding.is_signed));
  const auto highest = lowest + hn::Set(tag, UINT8_MAX);
  // Adding this rounds to an integer.
  const auto magic = hn::Set(tag, 0x1.8p52);
  const auto tolerance = hn::Set(tag, rounding.rounds ? 1 : rounding.tolerance);
  for (int64_t done = 0; done < count; done += kCount) {
    auto sums = hn::Min(hn::Max(hn::LoadU(tag, in + done), lowest), highest);
    const auto nearest = sums + magic - magic;
    sums = hn::IfThenElse(hn::Abs(sums - nearest) < tolerance, nearest, sums);
    const auto bytes = hn::DemoteTo(ByteTag(), hn::Xor(hn::DemoteTo(WordTag(), sums) + flip, flip));
    if (HWY_LIKELY(done + kCount <= count)) {
      hn::StoreU(bytes, ByteTag(), out + done);
    } else {
      uint8_t rest[kCount];
      hn::StoreU(bytes, ByteTag(), rest);
      std::memcpy(out + done, rest, count - done);
    }
  }
}

/// Mirrors coordinates at `low` and `low + span` until they lie between the two.
HWY_NOINLINE Vec reflect_fully(Vec coordinates, float low, float span) {
  float lanes[kLanes];
  Whole::store(coordinates, lanes);
  for (float& lane : lanes) {
    const double phase = __builtin_fmod(__builtin_fabs(double{lane} - low), 2.0 * span);
    lane = static_cast<float>(double{low} + span - __builtin_fabs(phase - span));
  }
  return Whole::load(lanes);
}

/// Moves coordinates from beyond the image's edges to where they take their value from.
HWY_INLINE Vec fold_in(const SampledAxis& axis, Vec coordinates) {
  if (axis.outside == SampledAxis::Outside::kZeros) return coordinates;
  const auto length = static_cast<float>(axis.length);
  const float low = axis.aligns_corners ? 0 : -0.5F;
  const float span = axis.aligns_corners ? length - 1 : length;
  if (axis.outside == SampledAxis::Outside::kBorder || span == 0)
    return clamp(coordinates, zero(), splat(length - 1));
  const Vec first = splat(low);
  const Vec last = splat(low + span);
  const Vec mirrored =
      hn::IfThenElse(coordinates < first, first + first - coordinates,
                     hn::IfThenElse(coordinates > last, last + last - coordinates, coordinates));
  const auto is_far = hn::Or(mirrored<first, mirrored> last);
  if (HWY_LIKELY(hn::AllFalse(Tag(), is_far))) return mirrored;
  return hn::IfThenElse(is_far, reflect_fully(coordinates, low, span), mirrored);
}

HWY_INLINE Vec center_of(const SampledAxis& axis, Vec coordinates) {
  if (axis.origins) return coordinates;
  const Vec one = splat(1);
  const Vec length = splat(static_cast<float>(axis.length));
  Vec center = axis.aligns_corners ? (coordinates + one) * splat(0.5F) * (length - one)
                                   : ((coordinates + one) * length - one) * splat(0.5F);
  if (axis.taps == 1) center = hn::Round(center);
  // Just beyond the border, a cubic filter still reaches pixels other than the border's own.
  return axis.outside == SampledAxis::Outside::kBorder ? clamp(center, splat(-1), length)
                                                       : fold_in(axis, center);
}

HWY_INLINE Vec filter_weights(const SampledAxis& axis, Vec position, Vec center) {
  const Vec one = splat(1);
  // A linear weight is the distance to the other tap. One less its own distance would round a small weight
  // away.
  if (axis.taps <= 2)
    return hn::IfThenElse(position > center, center - (position - one), position + one - center);
  const Vec distance = hn::Abs(position - center);
  const float a = axis.cubic_coefficient;
  const Vec rest = distance - splat(2);
  return hn::IfThenElse(distance <= one, (splat(a + 2) * distance - splat(a + 3)) * distance * distance + one,
                        splat(a) * (distance - one) * rest * rest);
}

void add_axis(const SampledAxis& given, PointTaps<float>& grown) {
  const IndexTagOf<float> index_tag;
  const SampledAxis axis = given;
  const PointTaps<float> table = grown;
  const int64_t old_taps = table.taps > 0 ? table.taps : 1;
  const Vec length = splat(static_cast<float>(axis.length));
  // Backwards, since tap 0 takes the place of the taps so far.
  for (int tap = axis.taps - 1; tap >= 0; --tap) {
    const Vec step = splat(static_cast<float>(axis.taps > 2 ? tap - 1 : tap));
    for (int64_t point = 0; point < table.points; point += kLanes) {
      const Vec center = center_of(axis, Whole::load(axis.coordinates + point));
      const Vec origin = axis.origins ? Whole::load(axis.origins + point) : zero();
      const Vec position = hn::Floor(center) + step;
      const Vec weights = filter_weights(axis, position, center);
      const Vec place = fold_in(axis, position + origin);
      const auto is_inside =
          hn::And(center > splat(-axis.margin) - origin, hn::And(place >= zero(), place < length));
      const auto indices = hn::ConvertTo(index_tag, hn::IfThenElse(is_inside, place, splat(-1)));
      for (int64_t old = 0; old < old_taps; ++old) {
        const int64_t from = old * table.pitch + point;
        const int64_t to = from + tap * old_taps * table.pitch;
        auto pixels = indices;
        Vec products = weights;
        if (table.taps > 0) {
          const auto outer = hn::LoadU(index_tag, table.pixels + from);
          pixels = hn::Or(outer * hn::Set(index_tag, static_cast<int32_t>(axis.length)) + indices,
                          hn::ShiftRight<31>(hn::Or(outer, indices)));
          products *= Whole::load(table.weights + from);
        }
        hn::StoreU(pixels, index_tag, table.pixels + to);
        Whole::store(products, table.weights + to);
      }
    }
  }
  grown.taps = old_taps * axis.taps;
}

}  // namespace

void add_sampling_kernels(ImageKernels& table) {
  table.add_axis = add_axis;
  table.max_of_pixels = max_of_pixels;
  table.floats = {.sample_planes = sample_planes<float>,
                  .sample_pixels = sample_pixels<float>,
                  .blend_lines = blend_lines<float>};
  table.doubles = {.sample_planes = sample_planes<double>,
                   .sample_pixels = sample_pixels<double>,
                   .blend_lines = blend_lines<double>};
  table.sample_lines = sample_lines;
  table.blend_bytes = blend_bytes;
  table.round_to_bytes = round_to_bytes;
}

}  // namespace sardonyx::cpu::SARDONYX_ISA
HWY_AFTER_NAMESPACE();
