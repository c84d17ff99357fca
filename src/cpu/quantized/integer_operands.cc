#include "cpu/quantized/integer_operands.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

namespace sardonyx::cpu {
namespace {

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

/// Whether the words of shorts of so many channels make whole words of bytes.
bool may_pair(const Kernels& kernels, int64_t channels) {
  return kernels.int8->byte_pairs && ceil_div(channels, 2) % 2 == 0;
}

}  // namespace

int32_t zero_point_of(const Tensor* tensor) {
  if (!tensor) return 0;
  return tensor->dtype() == DType::kInt8 ? int32_t{*tensor->data<int8_t>()}
                                         : int32_t{*tensor->data<uint8_t>()};
}

void append_ones(int64_t length, std::vector<Word>& words) {
  for (; length > 0; length -= sizeof(Word)) {
    std::array<int8_t, sizeof(Word)> ones{};
    std::fill_n(ones.begin(), std::min(length, std::ssize(ones)), 1);
    words.push_back(std::bit_cast<Word>(ones));
  }
}

InputWords::InputWords(const Kernels& kernels, IntegerWord word, DType dtype)
    : bytes_(kernels.bytes),
      word_(word),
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
  // The pixels of a grey or colour image, whole words of which can be read until near their end.
  for (const uint32_t masks = mask_ * 0x01010101U; length < 4 && rows * length >= 4;
       --rows, in += length, out += words) {
    uint32_t bits = 0;
    std::memcpy(&bits, in, sizeof(bits));
    bits ^= masks;
    const auto as_shorts = [](uint32_t two) {
      return std::bit_cast<Word>((two & 0xFF) | (two & 0xFF00) << 8);
    };
    out[0] = word_ == IntegerWord::kShorts ? as_shorts(bits) : std::bit_cast<Word>(bits);
    if (words == 2) out[1] = as_shorts(bits >> 16);
  }
  for (; rows > 0; --rows, in += length, out += words) {
    out[words - 1] = 0;
    write(in, length, out);
  }
}

// Shorts have room for weights less their zero points. Bytes are only made signed.
IntegerWeights::IntegerWeights(const Kernels& kernels, DType dtype, const Ints& zeros)
    : kernels_(&kernels), sums_(zeros.size()) {
  for (const int64_t zero : zeros)
    zeros_.push_back(static_cast<int32_t>(dtype == DType::kInt8 ? zero : zero - 128));
}

IntegerWeights IntegerWeights::of_convolution(const Kernels& kernels, const Tensor& codes, const Ints& zeros,
                                              const WindowAttributes& window, int64_t groups,
                                              ThreadPool& pool, WeightMemory& memory) {
  IntegerWeights result(kernels, codes.dtype(), zeros);
  const AxisSplit box = split_at_axis(codes.shape(), 1);
  Shape shape = codes.shape();
  shape[1] = ceil_div(shape[1], elements_of_word(kernels.int8->word));
  const std::shared_ptr<Word> words = allocate_floats(element_count(shape));
  const bool is_short = kernels.int8->word == IntegerWord::kShorts;
  const auto numbers = [&](int64_t filter) {
    return [bytes = reinterpret_cast<const uint8_t*>(codes.bytes()) + filter * box.length * box.inner,
            mask = codes.dtype() == DType::kInt8 ? 0x80 : 0,
            offset = 128 + (is_short ? result.zeros_[filter] : 0)](size_t i) {
      return (bytes[i] ^ mask) - offset;
    };
  };
  is_short ? fill_words<int16_t>(box, numbers, words.get(), result.sums_.data(), pool)
           : fill_words<int8_t>(box, numbers, words.get(), result.sums_.data(), pool);
  const auto pack = [&](WeightMemory* into) {
    return DirectWeights::of_convolution(kernels, kernels.int8->tiles, words.get(), shape, window, groups,
                                         pool, into);
  };
  if (may_pair(kernels, box.length)) {
    const DirectWeights shorts = pack(nullptr);
    const auto panels = [&](int64_t group, int64_t panel, std::vector<Word>& /*room*/) {
      return shorts.group(group) + panel * shorts.layout.panel_width() * shorts.layout.depth();
    };
    result.paired_ =
        PairedWeights::of(kernels, shorts, box.inner / shorts.taps_per_segment, panels, pool, memory);
  }
  if (!result.paired_) result.packed_ = pack(&memory);
  result.keep_zeros(box.length, box.inner);
  return result;
}

// It goes a panel at a time, so that a large matrix is never held in a form between.
IntegerWeights IntegerWeights::of_matrix(const Kernels& kernels, const Tensor& codes, const Ints& zeros,
                                         ThreadPool& pool, WeightMemory& memory) {
  IntegerWeights result(kernels, codes.dtype(), zeros);
  const int64_t depth = codes.dim(0);
  const int64_t filters = codes.dim(1);
  const PanelLayout layout(kernels, kernels.int8->tiles,
                           ceil_div(depth, elements_of_word(kernels.int8->word)), filters);
  const int64_t panel_size = layout.depth() * layout.panel_width();
  const auto* bytes = reinterpret_cast<const uint8_t*>(codes.bytes());
  const auto fill = [&](int64_t panel, Word* out) {
    const int64_t column = panel * layout.panel_width();
    kernels.int8->pack_panel({.codes = bytes + column,
                              .pitch = filters,
                              .end = bytes + codes.size(),
                              .depth = depth,
                              .columns = std::min(layout.panel_width(), filters - column),
                              .is_signed = codes.dtype() == DType::kInt8,
                              .zeros = &result.zeros_[column],
                              .panel = out,
                              .sums = &result.sums_[column]});
  };
  DirectWeights packed{.layout = layout, .taps_per_segment = 1, .groups = 1};
  if (may_pair(kernels, depth)) {
    const auto panels = [&](int64_t /*group*/, int64_t panel, std::vector<Word>& room) -> const Word* {
      room.resize(panel_size);
      fill(panel, room.data());
      return room.data();
    };
    result.paired_ = PairedWeights::of(kernels, packed, 1, panels, pool, memory);
  }
  if (!result.paired_) {
    packed.data = pack_into(&memory, {.count = layout.size(), .length = panel_size, .fill = fill}, pool);
    result.packed_ = std::move(packed);
  }
  result.keep_zeros(depth, 1);
  return result;
}

void IntegerWeights::keep_zeros(int64_t channels, int64_t taps) {
  if (kernels_->int8->word == IntegerWord::kShorts || std::ranges::none_of(zeros_, std::identity())) {
    zeros_ = std::vector<int32_t>();
    return;
  }
  for (size_t filter = 0; filter < zeros_.size(); ++filter)
    sums_[filter] = static_cast<int32_t>(sums_[filter] - zeros_[filter] * channels * taps);
  // Each tap's channels end with a word that may be partly idle.
  for (int64_t tap = 0; tap < taps; ++tap) append_ones(channels, ones_);
}

Requantization IntegerWeights::completed(Requantization job, int32_t input_zero) const {
  job.weight_sums = sums_.data();
  job.input_zero = input_zero;
  job.weight_zeros = zeros_.empty() ? nullptr : zeros_.data();
  return job;
}

void IntegerWeights::multiply(const DirectProduct::Task& task, const Requantization& job) const {
  if (paired_) return paired_->multiply(task, job);
  const Int8Kernels& kernels = *kernels_->int8;
  std::array<int32_t, PanelLayout::kMostRows> row_sums;
  PanelPlace place{.row = task.rows.begin};
  const auto multiply_stage = [&](const PanelOperands& operands, const PanelLayout::Stage& stage) {
    if (!ones_.empty() && !place.row_sums) {
      kernels.sum_rows(operands, ones_.data(), row_sums.data());
      place.row_sums = row_sums.data();
    }
    place.column = task.first_filter + stage.first_column;
    if (stage.joins) {
      kernels.multiply_panels(operands, job, place);
    } else {
      kernels.multiply_panel(operands, job, place);
    }
  };
  packed_->layout.for_panels(task.left, task.weights, task.columns, multiply_stage);
}

}  // namespace sardonyx::cpu
