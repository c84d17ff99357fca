#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <vector>

namespace sardonyx {

using Complex = std::complex<double>;

/// The forward Fourier transform of one length, in O(n log n) whatever the length.
class Fft {
 public:
  explicit Fft(int64_t length);

  int64_t length() const { return length_; }
  /// The size of the buffer that transform() works in.
  int64_t buffer_size() const { return 2 * std::ssize(roots_); }
  /// Transforms the first length() elements of the buffer, and overwrites the others.
  void transform(std::span<Complex> buffer) const;

 private:
  /// The transform whose length is that of `roots_`.
  void transform_smooth(Complex* data, Complex* spare) const;

  int64_t length_;
  /// The factors of the length that is really transformed, and its roots of unity.
  std::vector<int> radices_;
  std::vector<Complex> roots_;
  /// Empty unless the length has a large prime factor. Then the transform is Bluestein's convolution with a
  /// chirp, padded to a power of two.
  std::vector<Complex> chirp_;
  std::vector<Complex> chirp_spectrum_;
};

/// The same for a real signal of even length, in half the time: each two samples count as one complex number.
class RealFft {
 public:
  explicit RealFft(int64_t length);

  int64_t buffer_size() const { return half_.buffer_size(); }
  /// The buffer starts with the samples, one double each. It ends up with at least `bins` of the spectrum.
  void transform(std::span<Complex> buffer, int64_t bins) const;

 private:
  Fft half_;
  /// The first quarter of the whole length's.
  std::vector<Complex> roots_;
};

}  // namespace sardonyx
