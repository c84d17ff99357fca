#include "ops/signal/fft.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numbers>

#include "base/interruption.h"

namespace sardonyx {
namespace {

constexpr int kLargestRadix = 13;

/// Without the standard operator's slow recovery of infinities.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// exp(-2 pi i k / n)
Complex root_of_unity(int64_t k, int64_t n) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
}

/// The first `count` of the n-th roots. Most are the product of two others, which is much faster than a sine
/// and costs one more rounding.
std::vector<Complex> roots_of_unity(int64_t count, int64_t n) {
  constexpr int64_t kBlock = 256;
  std::vector<Complex> roots(count);
  for (int64_t k = 0; k < count; ++k) {
    const int64_t fine = k % kBlock;
    roots[k] = k < kBlock || fine == 0 ? root_of_unity(k, n) : times(roots[k - fine], roots[fine]);
  }
  return roots;
}

/// Appends the small factors of `length`, and returns what is left of it.
int64_t factorize(int64_t length, std::vector<int>& radices) {
  for (const int radix : {4, 2, 3, 5, 7, 11, kLargestRadix}) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length;
}

/// A complex number in a vector register.
using Packed = double __attribute__((vector_size(sizeof(Complex))));

Packed load_packed(const Complex* from) {
  Packed packed;
  std::memcpy(&packed, from, sizeof(packed));
  return packed;
}
void store_packed(Packed packed, Complex* to) {
  std::memcpy(static_cast<void*>(to), &packed, sizeof(packed));
}
Packed swapped(Packed x) { return Packed{x[1], x[0]}; }
Packed conjugate(Packed x) { return x * Packed{1, -1}; }
Packed times_minus_i(Packed x) { return conjugate(swapped(x)); }

/// A complex factor, arranged for multiplying by it.
struct Twiddle {
  Twiddle() = default;
  explicit Twiddle(const Complex& root)
      : real{root.real(), root.real()}, imaginary{-root.imag(), root.imag()} {}

  Packed operator()(Packed x) const { return x * real + swapped(x) * imaginary; }

  Packed real;
  Packed imaginary;
};

/// The transform of kRadix numbers, given the roots of unity of that length.
template <int kRadix>
[[gnu::always_inline]] inline void butterfly(Packed (&x)[kRadix], const std::array<Complex, kRadix>& roots) {
  if constexpr (kRadix == 2) {
    const Packed difference = x[0] - x[1];
    x[0] += x[1];
    x[1] = difference;
  } else if constexpr (kRadix == 4) {
    const Packed even_sum = x[0] + x[2];
    const Packed even_difference = x[0] - x[2];
    const Packed odd_sum = x[1] + x[3];
    const Packed odd_difference = times_minus_i(x[1] - x[3]);
    x[0] = even_sum + odd_sum;
    x[1] = even_difference + odd_difference;
    x[2] = even_sum - odd_sum;
    x[3] = even_difference - odd_difference;
  } else {
    // The terms j and kRadix - j have conjugate roots, and so have the results k and kRadix - k.
    constexpr int kPairs = kRadix / 2;
    const Packed first = x[0];
    Packed sums[kPairs];
    Packed differences[kPairs];
#pragma GCC unroll 6
    for (int j = 1; j <= kPairs; ++j) {
      sums[j - 1] = x[j] + x[kRadix - j];
      differences[j - 1] = times_minus_i(x[kRadix - j] - x[j]);
      x[0] += sums[j - 1];
    }
#pragma GCC unroll 6
    for (int k = 1; k <= kPairs; ++k) {
      Packed even = first + sums[0] * roots[k].real();
      Packed odd = differences[0] * roots[k].imag();
#pragma GCC unroll 6
      for (int j = 2; j <= kPairs; ++j) {
        even += sums[j - 1] * roots[j * k % kRadix].real();
        odd += differences[j - 1] * roots[j * k % kRadix].imag();
      }
      x[k] = even + odd;
      x[kRadix - k] = even - odd;
    }
  }
}

/// One pass of Stockham's algorithm, which needs no reordering: it splits each of `stride` interleaved
/// transforms into kRadix shorter ones.
template <int kRadix>
void split_transforms(const Complex* in, Complex* out, std::span<const Complex> roots, int64_t stride) {
  const int64_t part = std::ssize(roots) / kRadix;
  std::array<Complex, kRadix> own_roots;
  for (int k = 0; k < kRadix; ++k) own_roots[k] = roots[k * part];
  for (int64_t p = 0; p < part; p += stride) {
    Twiddle twiddles[kRadix];
#pragma GCC unroll 13
    for (int k = 1; k < kRadix; ++k) twiddles[k] = Twiddle(roots[k * p]);
    for (int64_t q = 0; q < stride; ++q) {
      Packed x[kRadix];
#pragma GCC unroll 13
      for (int k = 0; k < kRadix; ++k) x[k] = load_packed(in + p + q + k * part);
      butterfly<kRadix>(x, own_roots);
      if (p > 0) {
#pragma GCC unroll 13
        for (int k = 1; k < kRadix; ++k) x[k] = twiddles[k](x[k]);
      }
#pragma GCC unroll 13
      for (int k = 0; k < kRadix; ++k) store_packed(x[k], out + p * kRadix + q + k * stride);
    }
  }
}

auto pass_of(int radix) {
  switch (radix) {
    case 2: return &split_transforms<2>;
    case 3: return &split_transforms<3>;
    case 4: return &split_transforms<4>;
    case 5: return &split_transforms<5>;
    case 7: return &split_transforms<7>;
    case 11: return &split_transforms<11>;
    default: return &split_transforms<kLargestRadix>;
  }
}

}  // namespace

Fft::Fft(int64_t length) : length_(length) {
  int64_t smooth = length;
  if (factorize(length, radices_) > 1) {
    smooth = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length - 1)));
    radices_.clear();
    factorize(smooth, radices_);
  }
  // Its tables take about as long as this.
  WorkLimit::spend(512 * static_cast<double>(smooth));
  roots_ = roots_of_unity(smooth, smooth);
  if (smooth == length) return;

  chirp_spectrum_.resize(buffer_size());
  for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), ++k) {
    chirp_.push_back(root_of_unity(square, 2 * length));
    chirp_spectrum_[k] = chirp_spectrum_[(smooth - k) % smooth] =
        std::conj(chirp_[k]) / static_cast<double>(smooth);
  }
  transform_smooth(chirp_spectrum_.data(), &chirp_spectrum_[smooth]);
  chirp_spectrum_.resize(smooth);
}

void Fft::transform_smooth(Complex* data, Complex* spare) const {
  int64_t stride = 1;
  for (const int radix : radices_) {
    pass_of(radix)(data, spare, roots_, stride);
    std::swap(data, spare);
    stride *= radix;
  }
  if (radices_.size() % 2 == 1) std::copy_n(data, roots_.size(), spare);
}

void Fft::transform(std::span<Complex> buffer) const {
  Complex* data = buffer.data();
  Complex* spare = data + roots_.size();
  if (chirp_.empty()) return transform_smooth(data, spare);

  for (int64_t k = 0; k < length_; ++k) data[k] = times(data[k], chirp_[k]);
  std::fill(data + length_, spare, 0);
  transform_smooth(data, spare);
  // Between two conjugations, the forward transform is the inverse one.
  for (size_t k = 0; k < roots_.size(); ++k) data[k] = std::conj(times(data[k], chirp_spectrum_[k]));
  transform_smooth(data, spare);
  for (int64_t k = 0; k < length_; ++k) data[k] = times(std::conj(data[k]), chirp_[k]);
}

RealFft::RealFft(int64_t length) : half_(length / 2), roots_(roots_of_unity(length / 4 + 1, length)) {}

void RealFft::transform(std::span<Complex> buffer, int64_t bins) const {
  half_.transform(buffer);
  Complex* data = buffer.data();
  const int64_t half = half_.length();
  data[half] = data[0].real() - data[0].imag();
  data[0] = data[0].real() + data[0].imag();
  // The spectra of the even and of the odd samples are the symmetric and the antisymmetric part.
  for (int64_t k = 1; 2 * k <= half; ++k) {
    const Packed low = load_packed(data + k) * 0.5;
    const Packed high = load_packed(data + half - k) * Packed{0.5, -0.5};
    const Packed even = low + high;
    const Packed odd = Twiddle(roots_[k])(times_minus_i(low - high));
    store_packed(conjugate(even - odd), data + half - k);
    store_packed(even + odd, data + k);
  }
  for (int64_t k = half + 1; k < bins; ++k) data[k] = std::conj(data[2 * half - k]);
}

}  // namespace sardonyx
