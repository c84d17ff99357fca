#include "cpu/quantized/integer_operands.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/platform/memory.h"

namespace sardonyx::cpu {
namespace {

int64_t elements_of_word(IntegerWord word) { return word == IntegerWord::kShorts ? 2 : 4; }

/// Puts numbers that are [filters, channels, taps] into words that are [filters, channel words, taps], and
/// sums each filter's. `numbers` is given a filter, and returns a function of the index within it.
template <class Element, class Numbers>
void fill_words(const AxisSplit& box, const Numbers& numbers, Word* words, int32_t* sums, ThreadPool& pool) {
  static constexpr int64_t kElements = sizeof(Word) / sizeof(Element);
  const int64_t channel_words = ceil_div(box.length, kElements);
  pool.for_ranges(box.outer, box.length * box.inner, [&](int64_t begin, int64_t end) {
    const auto [filters, channels, taps] = box;
    for (int64_t filter = begin; filter < end; ++filter) {
      const auto number = numbers(filter);
      Word* out = words + filter * channel_words * taps;
      std::fill_n(out + (channel_words - 1) * taps, taps, Word{});
      uint32_t sum = 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        auto* first = reinterpret_cast<std::byte*>(out + tap);
        for (size_t channel = 0; channel < static_cast<size_t>(channels); ++channel) {
          const auto element = static_cast<Element>(number(channel * taps + tap));
          std::memcpy(
              first + channel / kElements * taps * sizeof(Word) + channel % kElements * sizeof(Element),
              &element, sizeof(Element));
          sum += static_cast<uint32_t>(element);
        }
      }
      sums[filter] = static_cast<int32_t>(sum);
    }
  });
}

}  // namespace

int32_t zero_point_of(const Tensor* tensor) {
  if (!tensor) return 0;
  return tensor->dtype() == DType::kInt8 ? int32_t{*tensor->data<int8_t>()}
                                         : int32_t{*tensor->data<uint8_t>()};
}

InputWords::InputWords(const Kernels& kernels, DType dtype)
    : bytes_(kernels.bytes),
      word_(kernels.int8->word),
      mask_((dtype == DType::kInt8) == (word_ == IntegerWord::kSignedBytes) ? 0 : 0x80),
      shift_(dtype == DType::kInt8 ? mask_ : -mask_) {}

Word InputWords::repeated(int32_t shifted_code) const {
  const uint32_t ones = word_ == IntegerWord::kShorts ? 0x00010001 : 0x01010101;
  return std::bit_cast<Word>(ones * static_cast<uint8_t>(shifted_code));
}

PixelFormat InputWords::format(int64_t groups, int64_t length) const {
  const int64_t words = ceil_div(length, elements_of_word(word_));
  PixelFormat format{groups * length, groups * words, {}};
  if (mask_ == 0 && length == words * 4) return format;
  format.convert = [*this, groups, length](const std::byte* input, int64_t pixels, Word* out) {
    const auto* in = reinterpret_cast<const uint8_t*>(input);
    length % elements_of_word(word_) == 0 ? write(in, pixels * groups * length, out)
                                          : write_rows(in, pixels * groups, length, out);
  };
  return format;
}

void InputWords::write(const uint8_t* in, int64_t count, Word* out) const {
  word_ == IntegerWord::kShorts ? bytes_->widen(in, count, mask_, reinterpret_cast<int16_t*>(out))
                                : bytes_->flip(in, count, mask_, reinterpret_cast<uint8_t*>(out));
}

// What fills the last word of a row meets weights of zero.
void InputWords::write_rows(const uint8_t* in, int64_t rows, int64_t length, Word* out) const {
  const int64_t words = ceil_div(length, elements_of_word(word_));
  if (length < 4 && word_ != IntegerWord::kShorts) {
    // The pixels of a colour image, whole words of which can be read until near their end.
    for (const uint32_t masks = mask_ * 0x01010101U; rows * length >= 4; --rows, in += length) {
      uint32_t bits = 0;
      std::memcpy(&bits, in, sizeof(bits));
      *out++ = std::bit_cast<Word>(bits ^ masks);
    }
  }
  for (; rows > 0; --rows, in += length, out += words) {
    out[words - 1] = 0;
    write(in, length, out);
  }
}

IntegerWeights::IntegerWeights(const Kernels& kernels, DType dtype, Ints& zeros)
    : kernels_(kernels.int8), sums_(zeros.size()) {
  if (dtype != DType::kInt8) std::ranges::for_each(zeros, [](int64_t& zero) { zero -= 128; });
}

IntegerWeights::IntegerWeights(const Kernels& kernels, const Tensor& codes, Ints zeros,
                               const WindowAttributes& window, int64_t groups, ThreadPool& pool,
                               WeightMemory* memory)
    : IntegerWeights(kernels, codes.dtype(), zeros) {
  Shape shape = codes.shape();
  shape[1] = ceil_div(shape[1], elements_of_word(kernels_->word));
  const std::shared_ptr<Word> words = allocate_floats(element_count(shape));
  write_words(codes, 0, zeros, words.get(), pool);
  packed_ = DirectWeights::of_convolution(kernels, kernels_->tiles, words.get(), shape, window, groups, pool,
                                          memory);
  keep_zeros(zeros, codes.dim(1), element_count(spatial_axes(shape)));
}

// A few panels go through all the stages at a time, so that a large matrix is never held in a form between.
IntegerWeights IntegerWeights::of_matrix(const Kernels& kernels, const Tensor& codes, Ints zeros,
                                         ThreadPool& pool, WeightMemory* memory) {
  constexpr int64_t kWordsOfPiece = 16384;
  const int64_t depth = codes.dim(0);
  const int64_t filters = codes.dim(1);
  IntegerWeights weights(kernels, codes.dtype(), zeros);
  const PanelLayout layout(kernels, kernels.int8->tiles,
                           ceil_div(depth, elements_of_word(kernels.int8->word)), filters);
  // Integer sums are not cut into blocks, so each panel is one stretch of the packed words.
  const int64_t width =
      round_up(std::max<int64_t>(kWordsOfPiece / layout.depth(), kCacheLine), layout.panel_width());
  const auto fill = [&](int64_t index, Word* piece) {
    const int64_t first = index * width;
    const int64_t count = std::min(width, filters - first);
    Tensor pointwise(codes.dtype(), {count, depth, 1});
    kernels.bytes->transpose(reinterpret_cast<const uint8_t*>(codes.bytes()) + first, filters, depth, count,
                             reinterpret_cast<uint8_t*>(pointwise.bytes()), depth);
    const std::shared_ptr<Word> words = allocate_floats(count * layout.depth());
    weights.write_words(pointwise, first, zeros, words.get(), ThreadPool::serial());
    layout.with_columns(count).pack({words.get(), 1, layout.depth()}, piece);
  };
  weights.packed_ = {.layout = layout,
                     .taps_per_segment = 1,
                     .groups = 1,
                     .data = pack_into(memory, {layout.size(), width * layout.depth(), fill}, pool)};
  weights.keep_zeros(zeros, depth, 1);
  return weights;
}

void IntegerWeights::write_words(const Tensor& codes, int64_t first, const Ints& zeros, Word* words,
                                 ThreadPool& pool) {
  const AxisSplit box = split_at_axis(codes.shape(), 1);
  // Shorts have room for weights less their zero points. Bytes are only made signed.
  const bool is_short = kernels_->word == IntegerWord::kShorts;
  const auto numbers = [&](int64_t filter) {
    return [bytes = reinterpret_cast<const uint8_t*>(codes.bytes()) + filter * box.length * box.inner,
            mask = codes.dtype() == DType::kInt8 ? 0x80 : 0,
            offset = 128 + (is_short ? zeros[first + filter] : 0)](size_t i) {
      return (bytes[i] ^ mask) - offset;
    };
  };
  is_short ? fill_words<int16_t>(box, numbers, words, sums_.data() + first, pool)
           : fill_words<int8_t>(box, numbers, words, sums_.data() + first, pool);
}

void IntegerWeights::keep_zeros(const Ints& zeros, int64_t channels, int64_t taps) {
  if (kernels_->word == IntegerWord::kShorts || std::ranges::none_of(zeros, std::identity())) return;
  for (size_t filter = 0; filter < zeros.size(); ++filter) {
    zeros_.push_back(static_cast<int32_t>(zeros[filter]));
    sums_[filter] = static_cast<int32_t>(sums_[filter] - zeros[filter] * channels * taps);
  }
  // Each tap's channels end with a word that may be partly idle.
  for (int64_t tap = 0; tap < taps; ++tap) {
    for (int64_t channel = 0; channel < channels; channel += sizeof(Word)) {
      std::array<int8_t, sizeof(Word)> ones{};
      std::fill_n(ones.begin(), std::min(channels - channel, std::ssize(ones)), 1);
      ones_.push_back(std::bit_cast<Word>(ones));
    }
  }
}

Requantization IntegerWeights::completed(Requantization job, int32_t input_zero) const {
  job.weight_sums = sums_.data();
  job.input_zero = input_zero;
  job.weight_zeros = zeros_.empty() ? nullptr : zeros_.data();
  return job;
}

void IntegerWeights::multiply(const DirectProduct::Task& task, const Requantization& job) const {
  std::array<int32_t, PanelLayout::kMostRows> row_sums;
  PanelPlace place{.row = task.rows.begin};
  const auto multiply_stage = [&](const PanelOperands& operands, const PanelLayout::Stage& stage) {
    if (!ones_.empty() && !place.row_sums) {
      kernels_->sum_rows(operands, ones_.data(), row_sums.data());
      place.row_sums = row_sums.data();
    }
    place.column = task.first_filter + stage.first_column;
    if (stage.joins) {
      kernels_->multiply_panels(operands, job, place);
    } else {
      kernels_->multiply_panel(operands, job, place);
    }
  };
  packed_->layout.for_panels(task.left, task.weights, task.columns, multiply_stage);
}

}  // namespace sardonyx::cpu
