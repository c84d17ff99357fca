#include "ops/signal/fft.h"

#include <algorithm>
#include <bit>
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

/// Appends the small factors of `length`, and returns what is left of it.
int64_t factorize(int64_t length, std::vector<int>& radices) {
  for (const int radix : {4, 2, 3, 5, 7, 11, kLargestRadix}) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return length;
}

/// One pass of Stockham's algorithm, which needs no reordering: it splits each of `stride` interleaved
/// transforms into `radix` shorter ones.
void split_transforms(const Complex* in, Complex* out, std::span<const Complex> roots, int radix,
                      int64_t stride) {
  const int64_t part = std::ssize(roots) / radix;
  for (int64_t p = 0; p < part; p += stride) {
    for (int64_t q = 0; q < stride; ++q) {
      const Complex* x = in + p + q;
      Complex* y = out + p * radix + q;
      if (radix == 4) {
        const Complex even_sum = x[0] + x[2 * part];
        const Complex even_difference = x[0] - x[2 * part];
        const Complex odd_sum = x[part] + x[3 * part];
        const Complex odd_difference = x[part] - x[3 * part];
        const Complex turned{odd_difference.imag(), -odd_difference.real()};
        y[0] = even_sum + odd_sum;
        y[stride] = times(even_difference + turned, roots[p]);
        y[2 * stride] = times(even_sum - odd_sum, roots[2 * p]);
        y[3 * stride] = times(even_difference - turned, roots[3 * p]);
        continue;
      }
      for (int k = 0; k < radix; ++k) {
        Complex sum = x[0];
        for (int j = 1, turn = k; j < radix; ++j, turn += turn + k < radix ? k : k - radix) {
          sum += times(x[j * part], roots[turn * part]);
        }
        y[k * stride] = times(sum, roots[k * p]);
      }
    }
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
  roots_.resize(smooth);
  for (int64_t k = 0; k < smooth; ++k) roots_[k] = root_of_unity(k, smooth);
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
    split_transforms(data, spare, roots_, radix, stride);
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

}  // namespace sardonyx
