#pragma once

#include <span>
#include <string>

#include "base/dtype.h"
#include "sardonyx/tensor.h"

// Files store the types narrower than a byte as a stream of bits, lowest first. A Tensor gives each element a
// byte.
namespace sardonyx {

/// The bytes that `count` numbers take in a file.
inline size_t packed_size(DType dtype, size_t count) {
  const size_t bits = bit_width(dtype);
  return bits < 8 ? (count * bits + 7) / 8 : count * (bits / 8);
}

/// Spreads the packed bytes at the start of a tensor over its elements.
inline void unpack_in_place(Tensor& tensor) {
  const size_t bits = bit_width(tensor.dtype());
  if (bits >= 8) return;
  auto* bytes = reinterpret_cast<uint8_t*>(tensor.bytes());
  const unsigned mask = (1U << bits) - 1;
  // Backwards, so that no byte is overwritten before it is read.
  for (size_t i = tensor.size(); i-- > 0;) {
    const size_t first = i * bits / 8;
    const size_t shift = i * bits % 8;
    const unsigned window = bytes[first] | (shift + bits > 8 ? bytes[first + 1] << 8 : 0);
    bytes[i] = window >> shift & mask;
  }
}

/// For the types narrower than a byte.
inline std::string packed(const Tensor& tensor) {
  const size_t bits = bit_width(tensor.dtype());
  std::string stream(packed_size(tensor.dtype(), tensor.size()), '\0');
  auto* bytes = reinterpret_cast<uint8_t*>(stream.data());
  const unsigned mask = (1U << bits) - 1;
  for (size_t i = 0; i < tensor.byte_size(); ++i) {
    const size_t first = i * bits / 8;
    const unsigned window = (std::to_integer<unsigned>(tensor.bytes()[i]) & mask) << (i * bits % 8);
    bytes[first] |= window & 0xff;
    if (window > 0xff) bytes[first + 1] |= window >> 8;
  }
  return stream;
}

}  // namespace sardonyx
