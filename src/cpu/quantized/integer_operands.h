#pragma once

#include <optional>
#include <vector>

#include "cpu/kernels/bytes/bytes.h"
#include "cpu/product/direct_product.h"
#include "cpu/quantized/paired_weights.h"

// The operands of a product of 8-bit integers, in the words that the processor multiplies.
namespace sardonyx::cpu {

/// The value of a zero point with one element, or 0 for null.
int32_t zero_point_of(const Tensor* tensor);

constexpr int64_t elements_of_word(IntegerWord word) { return word == IntegerWord::kShorts ? 2 : 4; }

/// Appends the words of bytes that sum `length` codes.
void append_ones(int64_t length, std::vector<Word>& words);

/// Writes the rows of an input as words. Each row is one group's channels, and starts a word.
class InputWords {
 public:
  InputWords(const Kernels& kernels, IntegerWord word, DType dtype);

  /// What a code of the input becomes.
  int32_t shifted(int32_t code) const { return code + shift_; }
  Word repeated(int32_t shifted_code) const;
  PixelFormat format(int64_t groups, int64_t length) const;

 private:
  void write(const uint8_t* in, int64_t count, Word* out) const;
  void write_rows(const uint8_t* in, int64_t rows, int64_t length, Word* out) const;

  const ByteKernels* bytes_;
  IntegerWord word_;
  uint8_t mask_;
  int32_t shift_;
};

class IntegerWeights {
 public:
  /// `codes` are [filters, channels of a group, kernel...], and `zeros` has an element for each filter.
  static IntegerWeights of_convolution(const Kernels& kernels, const Tensor& codes, const Ints& zeros,
                                       const WindowAttributes& window, int64_t groups, ThreadPool& pool,
                                       WeightMemory& memory);
  /// The same for a matrix of [depth, filters].
  static IntegerWeights of_matrix(const Kernels& kernels, const Tensor& codes, const Ints& zeros,
                                  ThreadPool& pool, WeightMemory& memory);

  const DirectWeights& packed() const { return paired_ ? paired_->bytes() : *packed_; }
  bool is_paired() const { return paired_.has_value(); }
  /// That of the input.
  IntegerWord word() const { return paired_ ? IntegerWord::kUnsignedBytes : kernels_->int8->word; }
  /// Gives a job what it must know of the weights, and the zero point of the input as InputWords shifts it.
  Requantization completed(Requantization job, int32_t input_zero) const;
  void multiply(const DirectProduct::Task& task, const Requantization& job) const;

 private:
  IntegerWeights(const Kernels& kernels, DType dtype, const Ints& zeros);
  /// A filter has `taps` runs of `channels` weights.
  void keep_zeros(int64_t channels, int64_t taps);

  const Kernels* kernels_;
  /// Only one of these two is there.
  std::optional<DirectWeights> packed_;
  std::optional<PairedWeights> paired_;
  std::vector<int32_t> sums_;
  /// For weights that still have zero points: those, and a filter that sums each window.
  std::vector<int32_t> zeros_;
  std::vector<Word> ones_;
};

}  // namespace sardonyx::cpu
