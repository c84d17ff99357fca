#include "base/convert.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/blocked_loop.h"
#include "base/copy.h"
#include "base/dtype.h"
#include "base/narrow_float.h"

// Every type widens exactly to one of four: float32, float64, int64 or uint64. Those four convert to every
// type, so a conversion is at most two loops and rounds only once.
namespace sardonyx {
namespace {

template <class Body>
void dispatch_native(DType dtype, const Body& body) {
  dispatch<float, int64_t, int32_t, bool, double, uint8_t, int8_t, int16_t, uint16_t, uint32_t, uint64_t>(
      dtype, body);
}

bool is_narrow_float(DType dtype) { return is_float(dtype) && bit_width(dtype) < 32; }
bool is_narrow_integer(DType dtype) { return is_integer(dtype) && bit_width(dtype) < 8; }

DType wide_type(DType dtype) {
  if (bit_width(dtype) == 64) return dtype;
  return is_float(dtype) ? DType::kFloat32 : DType::kInt64;
}

template <class To, class From>
To cast_native(From value) {
  if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if constexpr (std::is_same_v<To, uint64_t>) {
      if (value >= 0 && value < From{0x1p64}) return static_cast<To>(value);
    }
    using Signed = std::conditional_t<sizeof(To) < 4 || std::is_same_v<To, int32_t>, int32_t, int64_t>;
    constexpr auto kLowest = static_cast<From>(std::numeric_limits<Signed>::lowest());
    return static_cast<To>(static_cast<Signed>(std::fabs(value) < -kLowest ? value : kLowest));
  } else {
    return static_cast<To>(value);
  }
}

/// A double that a narrow float rounds as it would `value`: bits that do not fit leave a mark in the last
/// one.
template <class T>
double sticky_double(T value) {
  if constexpr (std::is_integral_v<T>) {
    constexpr T kExactLimit = T{1} << 53;
    constexpr T kDropped = (T{1} << 11) - 1;
    const bool is_exact = value <= kExactLimit && (std::is_unsigned_v<T> || value >= -kExactLimit);
    if (!is_exact && (value & kDropped) != 0) value = (value & ~kDropped) | (kDropped + 1);
  }
  return static_cast<double>(value);
}

template <class From, class To, class Convert>
void convert_each(const void* from, void* to, int64_t count, Convert convert) {
  const From* in = static_cast<const From*>(from);
  generate_blocked(static_cast<To*>(to), count, [=](int64_t i) { return convert(in[i]); });
}

template <class From, class To>
void convert_native(const void* from, void* to, int64_t count) {
  // Compilers do not vectorise loads of bool.
  using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
  convert_each<Stored, To>(from, to, count, [](Stored value) { return cast_native<To>(value); });
}

/// From any type to its wide type. An integer may become a float or a double instead.
template <class Wide>
void widen(DType dtype, const void* from, void* to, int64_t count) {
  if (dtype == DType::kFloat16) {
    convert_each<uint16_t, float>(from, to, count, [](uint16_t bits) { return from_float16(bits); });
  } else if (dtype == DType::kBFloat16) {
    convert_each<uint16_t, float>(from, to, count, [](uint16_t bits) { return from_bfloat16(bits); });
  } else if (is_narrow_float(dtype)) {
    const float* values = byte_float_values(dtype).data();
    convert_each<uint8_t, float>(from, to, count, [=](uint8_t bits) { return values[bits]; });
  } else if (is_narrow_integer(dtype)) {
    const int mask = (1 << bit_width(dtype)) - 1;
    const int sign = is_signed_integer(dtype) ? (mask + 1) / 2 : 0;
    convert_each<uint8_t, Wide>(
        from, to, count, [=](uint8_t bits) { return static_cast<Wide>(((bits & mask) ^ sign) - sign); });
  } else {
    dispatch_native(dtype, [&]<class T>() { convert_native<T, Wide>(from, to, count); });
  }
}

/// For many floats, through a table. No byte has more than three bits of fraction, so the first four and a
/// mark for the rest decide the rounding.
void narrow_to_bytes(const float* from, DType dtype, uint8_t* to, int64_t count, const Rounding& rounding) {
  constexpr int kDropped = 18;
  std::vector<uint8_t> table(size_t{1} << (32 - kDropped));
  for (uint32_t key = 0; key < table.size(); ++key)
    table[key] = encode_narrow_float(dtype, std::bit_cast<float>(key << kDropped), rounding);
  const uint8_t* codes = table.data();
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<uint32_t>(from[i]);
    to[i] = codes[bits >> kDropped | uint32_t{bits << (32 - kDropped) != 0}];
  }
}

/// From a wide type to any type.
template <class Wide>
void narrow(const Wide* from, DType dtype, void* to, int64_t count, const Rounding& rounding) {
  if constexpr (std::is_same_v<Wide, float>) {
    if (dtype == DType::kFloat16)
      return convert_each<float, uint16_t>(from, to, count, [](float value) { return to_float16(value); });
    if (dtype == DType::kBFloat16)
      return convert_each<float, uint16_t>(from, to, count, [](float value) { return to_bfloat16(value); });
    constexpr int64_t kRepaysTable = 1 << 15;
    if (is_narrow_float(dtype) && dtype != DType::kFloat8E8M0 && count >= kRepaysTable)
      return narrow_to_bytes(from, dtype, static_cast<uint8_t*>(to), count, rounding);
  }
  if (is_narrow_float(dtype)) {
    const bool is_byte = element_size(dtype) == 1;
    for (int64_t i = 0; i < count; ++i) {
      const uint16_t bits = encode_narrow_float(dtype, sticky_double(from[i]), rounding);
      if (is_byte) {
        static_cast<uint8_t*>(to)[i] = bits;
      } else {
        static_cast<uint16_t*>(to)[i] = bits;
      }
    }
  } else if (is_narrow_integer(dtype)) {
    const int mask = (1 << bit_width(dtype)) - 1;
    const int lowest = is_signed_integer(dtype) ? -(mask + 1) / 2 : 0;
    for (int64_t i = 0; i < count; ++i) {
      // Integers wrap, but floats beyond the range give zero, as in ml_dtypes.
      const auto value = static_cast<double>(from[i]);
      const bool is_kept = std::is_integral_v<Wide> || (value >= lowest && value <= lowest + mask);
      static_cast<uint8_t*>(to)[i] = is_kept ? cast_native<uint8_t>(from[i]) & mask : 0;
    }
  } else {
    dispatch_native(dtype, [&]<class T>() { convert_native<Wide, T>(from, to, count); });
  }
}

template <class Wide>
void convert_through(const Tensor& from, Tensor& to, const Rounding& rounding) {
  constexpr int64_t kChunk = 512;
  std::array<Wide, kChunk> wide;  // NOLINT(*-member-init): written before it is read.
  const size_t from_size = element_size(from.dtype());
  const size_t to_size = element_size(to.dtype());
  for (int64_t first = 0; first < from.size(); first += kChunk) {
    const int64_t count = std::min(kChunk, from.size() - first);
    widen<Wide>(from.dtype(), from.bytes() + first * from_size, wide.data(), count);
    narrow(wide.data(), to.dtype(), to.bytes() + first * to_size, count, rounding);
  }
}

bool is_real_number(DType dtype) { return is_float(dtype) || is_integer(dtype) || dtype == DType::kBool; }

template <class T>
void convert_to_memory(const Tensor& tensor, T* out) {
  Tensor view(kDTypeOf<T>, {tensor.size()}, out);
  convert_into(tensor, view);
}

template <class T>
std::vector<T> to_vector(const Tensor& tensor) {
  if (tensor.dtype() == kDTypeOf<T>) return {tensor.data<T>(), tensor.data<T>() + tensor.size()};
  std::vector<T> values(tensor.size());
  if (!values.empty()) convert_to_memory(tensor, values.data());
  return values;
}

template <class T>
T to_single(const Tensor& tensor) {
  require(tensor.size() == 1, "a single value is needed, but the tensor has the shape {}", tensor.shape());
  if (tensor.dtype() == kDTypeOf<T>) return *tensor.data<T>();
  T value{};
  convert_to_memory(tensor, &value);
  return value;
}

}  // namespace

void convert_into(const Tensor& from, Tensor& to, const Rounding& rounding) {
  require(from.size() == to.size(), "cannot convert {} elements into {}", from.size(), to.size());
  if (from.dtype() == to.dtype()) return copy_elements(from, 0, to, 0, from.size());
  require(is_real_number(from.dtype()) && is_real_number(to.dtype()), "cannot convert {} to {}", from.dtype(),
          to.dtype());
  const DType wide = wide_type(from.dtype());
  const bool is_plain_integer = !is_float(from.dtype()) && !is_narrow_integer(from.dtype());
  // An integer that a float32 would round is beyond float16.
  const bool passes_float =
      to.dtype() == DType::kFloat16 || (to.dtype() == DType::kBFloat16 && bit_width(from.dtype()) <= 16);
  if (is_plain_integer && passes_float) {
    convert_through<float>(from, to, rounding);
  } else if (from.dtype() == wide) {
    dispatch_numeric(wide,
                     [&]<class T>() { narrow(from.data<T>(), to.dtype(), to.bytes(), to.size(), rounding); });
  } else if (to.dtype() == DType::kFloat32) {
    widen<float>(from.dtype(), from.bytes(), to.bytes(), to.size());
  } else if (to.dtype() == DType::kFloat64 && is_plain_integer) {
    widen<double>(from.dtype(), from.bytes(), to.bytes(), to.size());
  } else if (to.dtype() == wide) {
    widen<int64_t>(from.dtype(), from.bytes(), to.bytes(), to.size());
  } else if (wide == DType::kFloat32) {
    convert_through<float>(from, to, rounding);
  } else {
    convert_through<int64_t>(from, to, rounding);
  }
}

Tensor converted(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor result(dtype, tensor.shape());
  convert_into(tensor, result);
  return result;
}

Ints to_ints(const Tensor& tensor) { return to_vector<int64_t>(tensor); }
std::vector<double> to_doubles(const Tensor& tensor) { return to_vector<double>(tensor); }
int64_t to_int(const Tensor& tensor) { return to_single<int64_t>(tensor); }
double to_double(const Tensor& tensor) { return to_single<double>(tensor); }

Tensor scalar_tensor(DType dtype, double value) { return converted(Tensor::of<double>({}, {value}), dtype); }

Tensor ints_tensor(const Ints& values) { return Tensor::of({std::ssize(values)}, values); }

}  // namespace sardonyx
