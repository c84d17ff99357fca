// A depthwise IntegerProduct with enough channels to fill vectors of bytes. It takes its taps two at a time.

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/convert.h"
#include "cpu/conv/window_lines.h"
#include "cpu/quantized/integer_layer.h"
#include "cpu/quantized/integer_operands.h"

namespace sardonyx::cpu {
namespace {

using enum IntegerProduct::Input;

struct TapPairs {
  TapPairs(const Lowering& lowering, const IntegerProduct& product)
      : kernels(*lowering.kernels.int8), layer(lowering, product) {
    const Tensor codes = converted(*lowering.weights(kWeights), DType::kInt32);
    const int64_t channels = codes.dim(0);
    const int64_t taps = codes.size() / channels;
    const Ints zeros = weight_zeros_of(lowering, channels);
    const auto weight = [&](int64_t channel, int64_t tap) {
      return static_cast<int16_t>(tap < taps ? codes.data<int32_t>()[channel * taps + tap] - zeros[channel]
                                             : 0);
    };
    for (int64_t channel = 0; channel < channels; ++channel) {
      int64_t sum = 0;
      for (int64_t tap = 0; tap < taps; ++tap) sum += weight(channel, tap);
      sums.push_back(static_cast<int32_t>(sum));
    }
    count = ceil_div(taps, 2);
    const int64_t lanes = lowering.kernels.lanes;
    const int64_t block = CodeWindows::kBlockVectors * lanes;
    weights = lowering.memory.pack(round_up(channels, block) * count, [&](Word* out) {
      for (int64_t first = 0; first < channels; first += block) {
        for (int64_t tap = 0; tap < taps; tap += 2) {
          for (int64_t i = 0; i < block; ++i) {
            const int64_t channel =
                std::min(first, channels - block) + CodeWindows::channel_of(i / lanes, i % lanes);
            *out++ = std::bit_cast<Word>(std::array{weight(channel, tap), weight(channel, tap + 1)});
          }
        }
      }
    });
  }

  const Int8Kernels& kernels;
  IntegerLayer layer;
  int64_t count;
  PackedFloats weights;
  std::vector<int32_t> sums;
};

/// Takes each line in pieces, whose sums stay in the first-level cache.
class WindowPieces {
 public:
  WindowPieces(const TapPairs& pairs, const StepShapes& shapes)
      : pairs_(pairs),
        window_(window_of(*pairs.layer.product.conv(), shapes)),
        lines_(window_),
        epilogue_(pairs.layer.epilogue.bind(shapes)),
        channels_(shapes.input(kInput).back()),
        width_(window_.output.back()),
        stride_(window_.strides.back()) {
    constexpr int64_t kSumsOfPiece = 3072;
    constexpr int64_t kLeastPixels = 8;
    constexpr int64_t kLeastOutputsOfTask = 8192;
    pieces_ = ceil_div(width_, std::max(kSumsOfPiece / channels_, kLeastPixels));
    const int64_t pixels = ceil_div(width_, pieces_);
    // The kernel moves through padding as it does through a line of the image.
    padding_bytes_ = (std::min((pixels - 1) * stride_, window_.input.back()) + 1) * channels_;
    sums_words_ = in_whole_lines(pixels * channels_ + pairs.kernels.tiles.lanes);
    slice_ = sums_words_ + in_whole_lines(ceil_div(padding_bytes_, sizeof(Word)));
    count_ = shapes.input(kInput).front() * lines_.output_lines() * pieces_;
    tasks_ = std::min(
        {int64_t{shapes.threads}, count_, ceil_div(element_count(shapes.output()), kLeastOutputsOfTask)});

    const int64_t pad = window_.pads_begin.back();
    const int64_t room = pad + window_.input.back() - (window_.kernel.back() - 1) * window_.dilations.back();
    inner_ = {ceil_div(pad, stride_), room > 0 ? ceil_div(room, stride_) : 0};
  }

  Step step() const { return epilogue_.step("int8 depthwise", *this, tasks_ * slice_); }

  void operator()(KernelContext& context) const {
    const bool is_signed = context.input(kInput).dtype() == DType::kInt8;
    const int32_t zero = zero_point_of(context.optional_input(kInputZero));
    Requantization out = pairs_.layer.requantization(context, epilogue_);
    out.weight_sums = pairs_.sums.data();
    out.input_zero = is_signed ? zero + 128 : zero;
    context.pool().for_each(tasks_, [&](int64_t task, int /*thread*/) {
      auto* sums = reinterpret_cast<int32_t*>(scratch_floats(context) + task * slice_);
      auto* padding = reinterpret_cast<uint8_t*>(sums + sums_words_);
      std::memset(padding, zero, padding_bytes_);
      std::vector<const uint8_t*> taps(2 * pairs_.count);
      CodeWindows job{.taps = taps.data(),
                      .tap_pairs = pairs_.count,
                      .input_step = stride_ * channels_,
                      .channels = channels_,
                      .is_signed = is_signed,
                      .weights = pairs_.weights.get()};
      const Range share = share_of(count_, tasks_, task);
      for (int64_t index = share.begin; index < share.end; ++index) {
        const int64_t line = index / pieces_;
        const Range pixels = share_of(width_, pieces_, index % pieces_);
        for (int64_t x = pixels.begin; x < pixels.end; x += job.pixels) {
          std::ranges::fill(taps, padding);
          point_into_image(context.input(kInput), line, x, taps.data());
          job.pixels = x >= inner_.begin && x < inner_.end ? std::min(inner_.end, pixels.end) - x : 1;
          job.sums = sums + (x - pixels.begin) * channels_;
          pairs_.kernels.depthwise_windows(job);
        }
        const int64_t row = line * width_ + pixels.begin;
        pairs_.kernels.requantize(out, {.sums = sums,
                                        .pitch = channels_,
                                        .row = row,
                                        .column = 0,
                                        .rows = pixels.size(),
                                        .columns = channels_});
        epilogue_.finish(context, {row, row + pixels.size()}, {0, channels_});
      }
    });
  }

 private:
  /// Sets those taps of an output pixel that are not padding. Lines are numbered through the whole batch.
  void point_into_image(const Tensor& images, int64_t line, int64_t x, const uint8_t** taps) const {
    const int64_t input_width = window_.input.back();
    const int64_t kernel_width = window_.kernel.back();
    const int64_t dilation = window_.dilations.back();
    const int64_t first_column = x * stride_ - window_.pads_begin.back();
    const int64_t first_line = line / lines_.output_lines() * lines_.input_lines();
    for (const WindowLines::Source& source : lines_.sources(line % lines_.output_lines())) {
      const uint8_t* codes = reinterpret_cast<const uint8_t*>(images.bytes()) +
                             (first_line + source.input_line) * input_width * channels_;
      for (int64_t tap = 0, column = first_column; tap < kernel_width; ++tap, column += dilation) {
        if (column >= 0 && column < input_width)
          taps[source.kernel_line * kernel_width + tap] = codes + column * channels_;
      }
    }
  }

  const TapPairs& pairs_;
  Window window_;
  WindowLines lines_;
  Epilogue::Bound epilogue_;
  int64_t channels_;
  int64_t width_;
  int64_t stride_;
  /// The pixels of a line whose windows reach neither of its ends.
  Range inner_;
  /// Of one line, and of all.
  int64_t pieces_;
  int64_t count_;
  int64_t tasks_;
  int64_t padding_bytes_;
  int64_t sums_words_;
  int64_t slice_;
};

}  // namespace

IntegerPlanner depthwise_windows(const Lowering& lowering, const IntegerProduct& product) {
  const Tensor& codes = *lowering.weights(kWeights);
  if (!lowering.kernels.int8->depthwise_windows || !product.conv() || codes.dim(1) != 1 ||
      codes.dim(0) != product.conv()->groups ||
      codes.dim(0) < int64_t{CodeWindows::kBlockVectors} * lowering.kernels.lanes)
    return {};
  return [pairs = std::make_shared<const TapPairs>(lowering, product)](const StepShapes& shapes) {
    return WindowPieces(*pairs, shapes).step();
  };
}

}  // namespace sardonyx::cpu
