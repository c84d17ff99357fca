// These loops use the compiler's own vectors of 16 bytes, which every 64-bit processor has. They mostly wait
// for memory, so they are compiled once and not for each instruction set.
#include "base/moves/shuffles.h"

#include <array>
#include <bit>
#include <utility>

namespace sardonyx {
namespace {

constexpr int kVectorBytes = 16;

template <class T>
struct VectorType {
  using Type [[gnu::vector_size(kVectorBytes)]] = T;
};
template <class T>
using Vector = typename VectorType<T>::Type;

template <class T>
constexpr int kLanesOf = kVectorBytes / sizeof(T);

/// Lane i of the result is lane kPick(i) of `a` followed by `b`.
template <class T, auto kPick, size_t... kLane>
[[gnu::always_inline]] inline Vector<T> pick_lanes(Vector<T> a, Vector<T> b, std::index_sequence<kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, kPick(kLane)...);
#else
  return __builtin_shuffle(a, b, Vector<T>{static_cast<T>(kPick(kLane))...});
#endif
}

template <int kLanes, int kHalf>
constexpr int zipped_lane(int lane) {
  return kHalf * kLanes / 2 + lane / 2 + lane % 2 * kLanes;
}
template <int kParity>
constexpr int unzipped_lane(int lane) {
  return 2 * lane + kParity;
}
template <int kLanes>
constexpr int reversed_lane(int lane) {
  return kLanes - 1 - lane;
}

template <class T, auto kPick>
[[gnu::always_inline]] inline Vector<T> shuffled(Vector<T> a, Vector<T> b) {
  return pick_lanes<T, kPick>(a, b, std::make_index_sequence<kLanesOf<T>>());
}

/// An even number of vectors in registers, seen as one list of elements.
template <class T, int kCount>
struct Registers {
  static constexpr int kLanes = kLanesOf<T>;

  /// Takes the rows of a matrix, each of kCount / kRows vectors, from where start_of(row) points.
  template <int kRows, class Start>
  [[gnu::always_inline]] void load(const Start& start_of) {
    constexpr int kWidth = kCount / kRows;
#pragma GCC unroll 16
    for (int64_t i = 0; i < kCount; ++i)
      std::memcpy(&vectors[i], start_of(i / kWidth) + i % kWidth * kVectorBytes, kVectorBytes);
  }

  template <int kRows, int kStoredRows = kRows>
  [[gnu::always_inline]] void store(std::byte* to, int64_t pitch) const {
    constexpr int kWidth = kCount / kRows;
#pragma GCC unroll 16
    for (int64_t i = 0; i < kStoredRows * kWidth; ++i)
      std::memcpy(to + i / kWidth * pitch + i % kWidth * kVectorBytes, &vectors[i], kVectorBytes);
  }

  /// Interleaving the list's two halves doubles each position, modulo the last. So log2(rows) rounds of that
  /// transpose a matrix whose rows are a power of two, and the inverse rounds one whose columns are.
  template <int kRows>
  [[gnu::always_inline]] void transpose() {
    constexpr int kColumns = kCount * kLanes / kRows;
    constexpr bool kZips = std::has_single_bit(unsigned{kRows}) &&
                           (!std::has_single_bit(unsigned{kColumns}) || kRows <= kColumns);
    constexpr int kRounds = std::countr_zero(unsigned{kZips ? kRows : kColumns});
#pragma GCC unroll 8
    for (int round = 0; round < kRounds; ++round) {
      const Registers old = *this;
#pragma GCC unroll 8
      for (int i = 0; i < kCount / 2; ++i) {
        if constexpr (kZips) {
          const Vector<T> second = old.vectors[kCount / 2 + i];
          vectors[2 * i] = shuffled<T, zipped_lane<kLanes, 0>>(old.vectors[i], second);
          vectors[2 * i + 1] = shuffled<T, zipped_lane<kLanes, 1>>(old.vectors[i], second);
        } else {
          const Vector<T> second = old.vectors[2 * i + 1];
          vectors[i] = shuffled<T, unzipped_lane<0>>(old.vectors[2 * i], second);
          vectors[kCount / 2 + i] = shuffled<T, unzipped_lane<1>>(old.vectors[2 * i], second);
        }
      }
    }
  }

  Vector<T> vectors[kCount];
};

/// Calls body(first) for blocks that cover [0, length). The last overlaps the one before it.
template <class Body>
[[gnu::always_inline]] inline void for_blocks(int64_t length, int64_t block, const Body& body) {
  for (int64_t next = 0; next < length; next += block) body(std::min(next, length - block));
}

/// Both lengths are multiples of a vector's lanes.
template <class T>
[[gnu::noinline]] void transpose_squares(const Plane plane) {
  constexpr int64_t kLanes = kLanesOf<T>;
  // A band of this many columns fills whole cache lines of the target.
  constexpr int64_t kBand = 4 * kLanes;
  const int64_t from_pitch = plane.columns.from_stride;
  const int64_t to_pitch = plane.rows.to_stride;
  for (int64_t first = 0; first < plane.columns.length; first += kBand) {
    const int64_t width = std::min(kBand, plane.columns.length - first);
    for (int64_t row = 0; row < plane.rows.length; row += kLanes) {
      const std::byte* from = plane.from + first * from_pitch + row * sizeof(T);
      std::byte* to = plane.to + row * to_pitch + first * sizeof(T);
      for (int64_t column = 0; column < width; column += kLanes) {
        Registers<T, kLanes> square;
        square.template load<kLanes>([=](int64_t i) { return from + (column + i) * from_pitch; });
        square.template transpose<kLanes>();
        square.template store<kLanes>(to + column * sizeof(T), to_pitch);
      }
    }
  }
}

/// What whole squares leave of an axis is covered by a strip of them that overlaps the others.
template <class T>
void transpose_with_edges(Plane plane) {
  constexpr int64_t kLanes = kLanesOf<T>;
  for (const auto axis : {&Plane::rows, &Plane::columns}) {
    const int64_t length = (plane.*axis).length;
    if (length % kLanes == 0) continue;
    Plane strip = plane;
    strip.keep(strip.*axis, length - kLanes, kLanes);
    (plane.*axis).length -= length % kLanes;
    transpose_with_edges<T>(plane);
    return transpose_with_edges<T>(strip);
  }
  transpose_squares<T>(plane);
}

/// For dense pixels with fewer channels than a vector has lanes, and than Pixels handles. A vector for a
/// pixel then spills into the next pixels, so the last few are copied plainly.
template <class T, bool kInterleaves>
void transpose_narrow(const Plane plane) {
  constexpr int64_t kLanes = kLanesOf<T>;
  const Plane::Axis pixels = kInterleaves ? plane.rows : plane.columns;
  const Plane::Axis channels = kInterleaves ? plane.columns : plane.rows;
  int64_t pixel = 0;
  for (; (pixels.length - pixel - (kLanes - 1)) * channels.length >= kLanes; pixel += kLanes) {
    const std::byte* from = plane.from + pixel * pixels.from_stride;
    std::byte* to = plane.to + pixel * pixels.to_stride;
    Registers<T, kLanes> square;
    square.template load<kLanes>([=](int64_t i) {
      return from + (kInterleaves ? std::min(i, channels.length - 1) * channels.from_stride
                                  : i * pixels.from_stride);
    });
    square.template transpose<kLanes>();
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) {
      if (kInterleaves || i < channels.length)
        std::memcpy(to + i * plane.rows.to_stride, &square.vectors[i], kVectorBytes);
    }
  }
  for (int64_t channel = 0; channel < channels.length; ++channel) {
    for (int64_t i = pixel; i < pixels.length; ++i) {
      std::memcpy(plane.to + i * pixels.to_stride + channel * channels.to_stride,
                  plane.from + i * pixels.from_stride + channel * channels.from_stride, sizeof(T));
    }
  }
}

/// Loops over pixels of a few channels, which are adjacent on one side and in planes on the other.
template <class T, int kChannels>
struct Pixels {
  static constexpr int kVectors = kChannels % 2 == 0 ? kChannels : 2 * kChannels;
  static constexpr int kBlock = kVectors * kLanesOf<T> / kChannels;
  static constexpr int64_t kPixelBytes = kChannels * sizeof(T);

  static void interleave(const std::array<const std::byte*, kChannels> from, int64_t count, std::byte* to) {
    for_blocks(count, kBlock, [&](int64_t pixel) {
      Registers<T, kVectors> block;
      block.template load<kChannels>([&](int64_t channel) { return from[channel] + pixel * sizeof(T); });
      block.template transpose<kChannels>();
      block.template store<1>(to + pixel * kPixelBytes, 0);
    });
  }

  template <int kKeptChannels>
  static void separate(const std::byte* from, int64_t count, std::byte* to, int64_t pitch) {
    for_blocks(count, kBlock, [=](int64_t pixel) {
      Registers<T, kVectors> block;
      block.template load<1>([=](int64_t) { return from + pixel * kPixelBytes; });
      block.template transpose<kBlock>();
      block.template store<kChannels, kKeptChannels>(to + pixel * sizeof(T), pitch);
    });
  }

  static bool stack(std::span<const Plane> planes, int64_t first, int64_t count) {
    if (count < kBlock) return false;
    std::array<const std::byte*, kChannels> from{};
    for (int64_t i = 0; i < kChannels; ++i) from[i] = planes[i].from + first * sizeof(T);
    interleave(from, count, planes.front().to + first * kPixelBytes);
    return true;
  }

  static bool copy(const Plane& plane) {
    const Plane::Axis rows = plane.rows;
    const Plane::Axis columns = plane.columns;
    const bool transposes = rows.from_stride == sizeof(T);
    if (transposes && columns.length == kChannels && rows.to_stride == kPixelBytes && rows.length >= kBlock) {
      std::array<const std::byte*, kChannels> from{};
      for (int64_t i = 0; i < kChannels; ++i) from[i] = plane.from + i * columns.from_stride;
      interleave(from, rows.length, plane.to);
      return true;
    }
    if (columns.from_stride != kPixelBytes || columns.length <= kBlock) return false;
    if (transposes && rows.length == kChannels) {
      separate<kChannels>(plane.from, columns.length, plane.to, rows.to_stride);
      return true;
    }
    // The source may end with the first channel of its last pixel.
    const int64_t last = columns.length - 1;
    for (int64_t row = 0; row < rows.length; ++row) {
      const std::byte* from = plane.from + row * rows.from_stride;
      std::byte* to = plane.to + row * rows.to_stride;
      separate<1>(from, last, to, 0);
      std::memcpy(to + last * sizeof(T), from + last * kPixelBytes, sizeof(T));
    }
    return true;
  }
};

/// The oldest x86 vectors cannot shuffle narrow lanes freely, so those swap places within wider ones.
template <class T>
[[gnu::always_inline]] inline Vector<T> reversed(Vector<T> lanes) {
  if constexpr (sizeof(T) >= 4) {
    return shuffled<T, reversed_lane<kLanesOf<T>>>(lanes, lanes);
  } else {
    using Pair = std::conditional_t<sizeof(T) == 1, uint16_t, uint32_t>;
    constexpr int kBits = 8 * sizeof(T);
    const Vector<Pair> pairs = reversed<Pair>(reinterpret_cast<Vector<Pair>>(lanes));
    return reinterpret_cast<Vector<T>>(pairs << kBits | pairs >> kBits);
  }
}

template <class T>
void reverse_rows(const Plane plane) {
  for (int64_t row = 0; row < plane.rows.length; ++row) {
    const std::byte* from = plane.from + row * plane.rows.from_stride + sizeof(T) - kVectorBytes;
    std::byte* to = plane.to + row * plane.rows.to_stride;
    for_blocks(plane.columns.length * sizeof(T), kVectorBytes, [=](int64_t offset) {
      Vector<T> lanes;
      std::memcpy(&lanes, from - offset, kVectorBytes);
      lanes = reversed<T>(lanes);
      std::memcpy(to + offset, &lanes, kVectorBytes);
    });
  }
}

template <class T>
void fill_rows(const Plane plane) {
  constexpr int64_t kLine = 4 * kVectorBytes;
  // From here on, the C library's wider stores repay the call.
  constexpr int64_t kLeastSetBytes = 512;
  const int64_t bytes = plane.columns.length * sizeof(T);
  for (int64_t row = 0; row < plane.rows.length; ++row) {
    T value;
    std::memcpy(&value, plane.from + row * plane.rows.from_stride, sizeof(T));
    std::byte* to = plane.to + row * plane.rows.to_stride;
    if (bytes >= kLeastSetBytes && value == std::rotl(value, 8)) {
      std::memset(to, static_cast<uint8_t>(value), bytes);
      continue;
    }
    const Vector<T> lanes = Vector<T>{} + value;
    int64_t done = 0;
    for (; done + kLine <= bytes; done += kLine) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < kLine; i += kVectorBytes) std::memcpy(to + done + i, &lanes, kVectorBytes);
    }
    for (; done < bytes; done += kVectorBytes)
      std::memcpy(to + std::min(done, bytes - kVectorBytes), &lanes, kVectorBytes);
  }
}

/// Only narrow elements have room in a vector for more than four channels.
template <class T>
bool copy_more_channels(const Plane& plane) {
  constexpr int64_t kLanes = kLanesOf<T>;
  constexpr int64_t kSize = sizeof(T);
  const Plane::Axis rows = plane.rows;
  const Plane::Axis columns = plane.columns;
  const int64_t channels = std::min(rows.length, columns.length);
  if (rows.from_stride != kSize || channels <= 4 || channels >= kLanes) return false;
  if constexpr (kLanes > 8) {
    if (channels == 8 && Pixels<T, 8>::copy(plane)) return true;
  }
  if (columns.length == channels && rows.to_stride == channels * kSize) {
    transpose_narrow<T, true>(plane);
  } else if (rows.length == channels && columns.from_stride == channels * kSize) {
    transpose_narrow<T, false>(plane);
  } else {
    return false;
  }
  return true;
}

template <class T>
bool copy_lanes(const Plane& plane) {
  constexpr int64_t kSize = sizeof(T);
  if (Pixels<T, 2>::copy(plane) || Pixels<T, 3>::copy(plane) || Pixels<T, 4>::copy(plane)) return true;
  if constexpr (kLanesOf<T> > 4) {
    if (copy_more_channels<T>(plane)) return true;
  }
  if (plane.columns.length < kLanesOf<T>) return false;
  if (plane.columns.from_stride == 0) {
    fill_rows<T>(plane);
  } else if (plane.columns.from_stride == -kSize) {
    reverse_rows<T>(plane);
  } else if (plane.rows.from_stride == kSize && plane.rows.length >= kLanesOf<T>) {
    transpose_with_edges<T>(plane);
  } else {
    return false;
  }
  return true;
}

/// Returns body<T>() for the unsigned type of this size, or false if there is none.
template <class Body>
bool with_lane_type(int64_t bytes, const Body& body) {
  switch (bytes) {
    case 1: return body.template operator()<uint8_t>();
    case 2: return body.template operator()<uint16_t>();
    case 4: return body.template operator()<uint32_t>();
    case 8: return body.template operator()<uint64_t>();
    default: return false;
  }
}

}  // namespace

bool copy_with_vectors(const Plane& plane) {
  return with_lane_type(plane.unit.bytes, [&]<class T>() { return copy_lanes<T>(plane); });
}

bool stack_with_vectors(std::span<const Plane> planes, int64_t first, int64_t count) {
  const int64_t bytes = planes.front().columns.length * planes.front().unit.bytes;
  for (int64_t i = 0; i < std::ssize(planes); ++i) {
    const Plane& plane = planes[i];
    const bool is_channel =
        plane.columns.length * plane.unit.bytes == bytes && plane.rows.from_stride == bytes &&
        plane.rows.to_stride == bytes * std::ssize(planes) && plane.to == planes.front().to + i * bytes;
    if (!is_channel || plane.unit.holds_strings) return false;
  }
  return with_lane_type(bytes, [&]<class T>() {
    switch (planes.size()) {
      case 2: return Pixels<T, 2>::stack(planes, first, count);
      case 3: return Pixels<T, 3>::stack(planes, first, count);
      case 4: return Pixels<T, 4>::stack(planes, first, count);
      default: return false;
    }
  });
}

}  // namespace sardonyx
