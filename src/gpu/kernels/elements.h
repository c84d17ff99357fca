#pragma once

#include <type_traits>

#include "gpu/kernels/threads.h"

// Reading and writing elements whose type is known only when the kernel runs. Every thread takes the same
// branch, which costs little beside the memory access, and one instance of a kernel serves every type.
namespace sardonyx::gpu {

inline constexpr float kInfinity = INFINITY;

template <class T>
inline constexpr bool kIsNarrow = std::is_same_v<T, Half> || std::is_same_v<T, Brain>;

/// As Cast does it. A float beyond an integer's range gives an unspecified value.
template <class To, class From>
SARDONYX_DEVICE To cast_to(From value) {
  if constexpr (kIsNarrow<From>) {
    return cast_to<To>(to_float(value));
  } else if constexpr (kIsNarrow<To>) {
    To result;
    assign(result, static_cast<float>(value));
    return result;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    return static_cast<To>(static_cast<int64_t>(fabsf(value) < 0x1p63F ? value : -0x1p63F));
  } else {
    return static_cast<To>(value);
  }
}

/// Calls body(pointer to the elements).
template <class Body>
SARDONYX_DEVICE void with_elements(const Memory& memory, const Body& body) {
  switch (memory.type) {
    case Type::kFloat32: return body(static_cast<float*>(memory.data));
    case Type::kFloat16: return body(static_cast<Half*>(memory.data));
    case Type::kBFloat16: return body(static_cast<Brain*>(memory.data));
    case Type::kInt64: return body(static_cast<int64_t*>(memory.data));
    case Type::kInt32: return body(static_cast<int32_t*>(memory.data));
    case Type::kBool: return body(static_cast<bool*>(memory.data));
  }
}

template <class T = float>
SARDONYX_DEVICE T load(const Memory& memory, int64_t offset) {
  T value = 0;
  with_elements(memory, [&](const auto* data) { value = cast_to<T>(data[offset]); });
  return value;
}

SARDONYX_DEVICE void store(const Memory& memory, int64_t offset, float value) {
  with_elements(memory, [&]<class Stored>(Stored* data) { data[offset] = cast_to<Stored>(value); });
}

/// Its alignment lets the compiler move it with the widest instructions.
template <class T, int kCount = kPack>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Pack {
  T items[kCount];
};

template <class To, class From, int kCount>
SARDONYX_DEVICE Pack<To, kCount> cast_pack(const Pack<From, kCount>& values) {
  Pack<To, kCount> result;
  SARDONYX_UNROLLED for (int i = 0; i < kCount; ++i) result.items[i] = cast_to<To>(values.items[i]);
  return result;
}

/// Where a pack lies. If it is packed, it is whole, adjacent and aligned.
struct Span {
  int64_t offset;
  int64_t stride;
  int count;
  bool is_packed;
};

/// Pack `index` of a dense row.
SARDONYX_DEVICE Span span_of(int64_t row_offset, int64_t index, int64_t length, bool is_packed) {
  const int64_t rest = length - index * kPack;
  return {row_offset + index * kPack, 1, static_cast<int>(rest < kPack ? rest : kPack), is_packed};
}

/// Items beyond the count are unspecified.
template <class T = float>
SARDONYX_DEVICE Pack<T> load_pack(const Memory& memory, const Span& span) {
  Pack<T> values{};
  with_elements(memory, [&]<class Stored>(const Stored* data) {
    if (span.is_packed) {
      const Pack<Stored> stored = *reinterpret_cast<const Pack<Stored>*>(data + span.offset);
      values = cast_pack<T>(stored);
    } else if (span.stride == 0) {
      const T value = cast_to<T>(data[span.offset]);
      SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) values.items[i] = value;
    } else {
      SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) {
        if (i < span.count) values.items[i] = cast_to<T>(data[span.offset + i * span.stride]);
      }
    }
  });
  return values;
}

template <class T>
SARDONYX_DEVICE void store_pack(const Memory& memory, const Span& span, const Pack<T>& values) {
  with_elements(memory, [&]<class Stored>(Stored* data) {
    const Pack<Stored> stored = cast_pack<Stored>(values);
    if (span.is_packed) {
      *reinterpret_cast<Pack<Stored>*>(data + span.offset) = stored;
      return;
    }
    SARDONYX_UNROLLED for (int i = 0; i < kPack; ++i) {
      if (i < span.count) data[span.offset + i * span.stride] = stored.items[i];
    }
  });
}

/// Splits off an index's position along its last axis.
SARDONYX_DEVICE int64_t take_digit(int64_t& index, int64_t length) {
  const int64_t outer = index / length;
  const int64_t digit = index - outer * length;
  index = outer;
  return digit;
}

// An index is never negative.
SARDONYX_DEVICE int quotient(int index, const Divisor& length) {
  const auto bits = static_cast<uint32_t>(index);
  return static_cast<int>((high_product(bits, length.multiplier) + bits) >> length.shift);
}
SARDONYX_DEVICE int64_t quotient(int64_t index, const Divisor& length) {
  return index < Divisor::kLimit ? quotient(static_cast<int>(index), length) : index / length.value;
}

template <class Index>
SARDONYX_DEVICE Index take_digit(Index& index, const Divisor& length) {
  const Index outer = quotient(index, length);
  const Index digit = index - outer * static_cast<Index>(length.value);
  index = outer;
  return digit;
}

/// The offset of the element that is number `index` in the first `rank` axes.
SARDONYX_DEVICE int64_t offset_at(int64_t index, const Axes& axes, int rank, const Strides& strides) {
  int64_t offset = 0;
  SARDONYX_ROLLED for (int axis = rank - 1; axis > 0; --axis) offset +=
      take_digit(index, axes.lengths[axis]) * strides.along[axis];
  return rank > 0 ? offset + index * strides.along[0] : 0;
}

SARDONYX_DEVICE int64_t offset_at(int64_t index, const Axes& axes, const Strides& strides) {
  return offset_at(index, axes, axes.rank, strides);
}

template <class T>
SARDONYX_DEVICE bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}

/// NaN if either is.
template <class T>
SARDONYX_DEVICE T greater_of(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}
template <class T>
SARDONYX_DEVICE T lesser_of(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}
/// A NaN in x stays, and a bound that is NaN has no effect.
template <class T>
SARDONYX_DEVICE T clamped(T x, T lowest, T highest) {
  x = x < lowest ? lowest : x;
  return x > highest ? highest : x;
}

}  // namespace sardonyx::gpu
