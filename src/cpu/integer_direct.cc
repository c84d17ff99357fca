// An IntegerProduct as a direct product of words.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/copy.h"
#include "cpu/direct_product.h"
#include "cpu/integer_layer.h"
#include "ops/fused/channels_last.h"

namespace sardonyx::cpu {
namespace {

using enum IntegerProduct::Input;

int64_t elements_of_word(IntegerWord word) { return word == IntegerWord::kShorts ? 2 : 4; }

/// Writes the rows of an input as words. Each row is one group's channels, and starts a word.
class InputWords {
 public:
  InputWords(const Kernels& kernels, bool is_signed)
      : bytes_(kernels.bytes),
        word_(kernels.int8->word),
        mask_(is_signed == (word_ == IntegerWord::kSignedBytes) ? 0 : 0x80),
        shift_(mask_ == 0  ? 0
               : is_signed ? 128
                           : -128) {}

  /// What a code of the input becomes.
  int32_t shifted(int32_t code) const { return code + shift_; }
  Word repeated(int32_t shifted_code) const {
    const uint32_t ones = word_ == IntegerWord::kShorts ? 0x00010001 : 0x01010101;
    return std::bit_cast<Word>(ones * static_cast<uint8_t>(shifted_code));
  }

  PixelFormat format(int64_t groups, int64_t length) const {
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

 private:
  void write(const uint8_t* in, int64_t count, Word* out) const {
    word_ == IntegerWord::kShorts ? bytes_->widen(in, count, mask_, reinterpret_cast<int16_t*>(out))
                                  : bytes_->flip(in, count, mask_, reinterpret_cast<uint8_t*>(out));
  }

  /// What fills the last word of a row meets weights of zero.
  void write_rows(const uint8_t* in, int64_t rows, int64_t length, Word* out) const {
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

  const ByteKernels* bytes_;
  IntegerWord word_;
  uint8_t mask_;
  int32_t shift_;
};

/// Puts numbers that are [filters, channels, taps] into words that are [filters, channel words, taps], and
/// sums each filter's. `number` is given a filter and an index into all of them.
template <class Element, class Number>
void fill_words(const AxisSplit& box, const Number& number, Word* words, int32_t* sums, ThreadPool& pool) {
  constexpr int64_t kElements = sizeof(Word) / sizeof(Element);
  const int64_t channel_words = ceil_div(box.length, kElements);
  pool.for_ranges(box.outer, box.length * box.inner, [&](int64_t begin, int64_t end) {
    for (int64_t filter = begin; filter < end; ++filter) {
      Word* out = words + filter * channel_words * box.inner;
      uint32_t sum = 0;
      for (int64_t channel = 0; channel < box.length; channel += kElements) {
        for (int64_t tap = 0; tap < box.inner; ++tap) {
          std::array<Element, kElements> elements{};
          for (int64_t i = 0; i < std::min(kElements, box.length - channel); ++i) {
            const int32_t value = number(filter, (filter * box.length + channel + i) * box.inner + tap);
            elements[i] = static_cast<Element>(value);
            sum += static_cast<uint32_t>(value);
          }
          *out++ = std::bit_cast<Word>(elements);
        }
      }
      sums[filter] = static_cast<int32_t>(sum);
    }
  });
}

class DirectLayer {
 public:
  DirectLayer(const Lowering& lowering, const IntegerProduct& product)
      : kernels_(lowering.kernels),
        layer_(lowering, product),
        input_(kernels_, layer_.is_input_signed),
        groups_(product.conv() ? product.conv()->groups : 1) {
    const Tensor& given = *lowering.weights(kWeights);
    // A matrix is the weights of a pointwise convolution.
    const Tensor weights =
        product.conv() ? given : transposed(given, Ints{1, 0}).reshaped({given.dim(1), given.dim(0), 1});
    group_channels_ = weights.dim(1);
    pack(lowering, weights);
  }

  Step plan(const StepShapes& shapes) const {
    const Epilogue::Bound epilogue = layer_.epilogue.bind(shapes);
    const PixelFormat format = input_.format(groups_, group_channels_);
    const Conv* conv = layer_.product.conv();
    const DirectProduct product = conv ? DirectProduct(*weights_, format, shapes.input(kInput).front(),
                                                       window_of(*conv, shapes), shapes.threads)
                                       : DirectProduct(*weights_, format, epilogue.rows(), shapes.threads);
    const auto run = [this, product, epilogue](KernelContext& context) {
      const int32_t zero = input_.shifted(IntegerLayer::input_zero(context));
      const Requantization job = layer_.requantization(context, epilogue, zero);
      product.run(context.input(kInput).bytes(), input_.repeated(zero), scratch_floats(context),
                  context.pool(), [&](const DirectProduct::Task& task) {
                    multiply(task, job);
                    epilogue.finish(context, task.rows, task.filters());
                  });
    };
    return epilogue.step(!conv                                                ? "int8 gemm"
                         : weights_->layout.depth() * groups_ == format.words ? "int8 pointwise"
                                                                              : "int8 direct",
                         run, product.scratch_words());
  }

 private:
  /// Shorts have room for weights less their zero points. Bytes are only made signed.
  void pack(const Lowering& lowering, const Tensor& weights) {
    const bool is_short = kernels_.int8->word == IntegerWord::kShorts;
    const bool is_signed = weights.dtype() == DType::kInt8;
    const auto* bytes = reinterpret_cast<const uint8_t*>(weights.bytes());
    Ints zeros = weight_zeros_of(lowering, weights.dim(0));
    if (!is_signed) std::ranges::for_each(zeros, [](int64_t& zero) { zero -= 128; });
    const auto as_signed = [bytes, mask = is_signed ? 0x80 : 0](int64_t /*filter*/, int64_t i) {
      return (bytes[i] ^ mask) - 128;
    };
    const auto centred = [&](int64_t filter, int64_t i) {
      return as_signed(filter, i) - static_cast<int32_t>(zeros[filter]);
    };

    AxisSplit box = split_at_axis(weights.shape(), 1);
    Shape shape = weights.shape();
    shape[1] = ceil_div(shape[1], elements_of_word(kernels_.int8->word));
    const std::shared_ptr<Word> words = allocate_floats(element_count(shape));
    const auto packed = [&] {
      const Conv* conv = layer_.product.conv();
      return DirectWeights::of_convolution(kernels_, kernels_.int8->tiles, words.get(), shape,
                                           conv ? conv->window : WindowAttributes(), groups_, lowering.pool,
                                           &lowering.memory);
    };
    is_short ? fill_words<int16_t>(box, centred, words.get(), layer_.weight_sums.data(), lowering.pool)
             : fill_words<int8_t>(box, as_signed, words.get(), layer_.weight_sums.data(), lowering.pool);
    weights_ = packed();
    if (is_short || std::ranges::none_of(zeros, std::identity())) return;

    for (size_t filter = 0; filter < zeros.size(); ++filter) {
      layer_.weight_zeros.push_back(static_cast<int32_t>(zeros[filter]));
      layer_.weight_sums[filter] =
          static_cast<int32_t>(layer_.weight_sums[filter] - zeros[filter] * box.length * box.inner);
    }
    shape[0] = box.outer = groups_;
    std::vector<int32_t> unused(groups_);
    fill_words<int8_t>(
        box, [](int64_t /*filter*/, int64_t /*index*/) { return 1; }, words.get(), unused.data(),
        lowering.pool);
    ones_ = packed();
  }

  void multiply(const LeftRows& left, const PanelLayout& layout, const Word* weights, Range columns,
                const Requantization& job, PanelPlace place) const {
    const int64_t first_filter = place.column;
    layout.for_panels(left, weights, columns,
                      [&](const PanelOperands& operands, const PanelLayout::Stage& stage) {
                        place.column = first_filter + stage.first_column;
                        (stage.joins ? kernels_.int8->multiply_panels : kernels_.int8->multiply_panel)(
                            operands, job, place);
                      });
  }

  void multiply(const DirectProduct::Task& task, const Requantization& job) const {
    std::array<int32_t, PanelLayout::kMostRows> row_sums;
    if (ones_) {
      static constexpr int32_t kNoOffset = 0;
      const Requantization plain{.offsets = &kNoOffset,
                                 .weight_sums = &kNoOffset,
                                 .reals = {.data = reinterpret_cast<float*>(row_sums.data()), .pitch = 1}};
      multiply(task.left, ones_->layout, ones_->group(0), {0, 1}, plain, {});
    }
    multiply(task.left, weights_->layout, task.weights, task.columns, job,
             {task.rows.begin, task.first_filter, ones_ ? row_sums.data() : nullptr});
  }

  const Kernels& kernels_;
  IntegerLayer layer_;
  InputWords input_;
  int64_t groups_;
  int64_t group_channels_;
  std::optional<DirectWeights> weights_;
  /// A filter that sums each window, for weights that still have zero points.
  std::optional<DirectWeights> ones_;
};

std::unique_ptr<Kernel> lower_integer_product(const Lowering& lowering) {
  const IntegerProduct* product = as_integer_product(lowering.op());
  if (!product || (product->conv() && !lowering.as<ChannelsLast>())) return nullptr;
  if (product->conv() && lowering.weights(kWeights)->dim(0) % product->conv()->groups != 0) return nullptr;
  IntegerPlanner planner = integer_depthwise(lowering, *product);
  if (!planner) {
    planner = [layer = std::make_shared<const DirectLayer>(lowering, *product)](const StepShapes& shapes) {
      return layer->plan(shapes);
    };
  }
  return make_kernel(std::move(planner), {kWeights});
}

const ByteKernelRegistration kRegistration{lower_integer_product};

}  // namespace
}  // namespace sardonyx::cpu
