// A 3x3 IntegerProduct as one product for each position of a transformed tile. Without byte dot products, the
// direct algorithm would be slower than float32's, which has Winograd's too. Both give the same sums.

#include <algorithm>
#include <array>
#include <cstring>

#include "base/blocked_loop.h"
#include "cpu/kernels/integer/winograd.h"
#include "cpu/quantized/integer_layer.h"
#include "cpu/quantized/integer_operands.h"

namespace sardonyx::cpu {
namespace {

using enum IntegerProduct::Input;

constexpr int64_t kWindowSide = 3;
constexpr int64_t kWindowTaps = kWindowSide * kWindowSide;
constexpr int64_t kShortsOfWord = 2;

int64_t side_of(const IntegerTransforms& transforms) { return transforms.tile + kWindowSide - 1; }
int64_t positions_of(const IntegerTransforms& transforms) {
  return side_of(transforms) * side_of(transforms);
}

/// One filter's weights less their zero point, as [taps, channels].
void centre_filter(const Tensor& codes, int64_t filter, int64_t zero, std::vector<int16_t>& out) {
  const int64_t channels = codes.dim(1);
  const auto* bytes = reinterpret_cast<const uint8_t*>(codes.bytes()) + filter * channels * kWindowTaps;
  const int flip = codes.dtype() == DType::kInt8 ? 0x80 : 0;
  out.resize(kWindowTaps * channels);
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t tap = 0; tap < kWindowTaps; ++tap)
      out[tap * channels + channel] = static_cast<int16_t>((*bytes++ ^ flip) - flip - zero);
  }
}

/// No input gives a sum beyond this, since codes less their zero point span 255 steps that include zero.
int64_t greatest_sum(const Tensor& codes, const Ints& zeros) {
  int64_t greatest = 0;
  std::vector<int16_t> weights;
  for (int64_t filter = 0; filter < codes.dim(0); ++filter) {
    centre_filter(codes, filter, zeros[filter], weights);
    int64_t positive = 0;
    int64_t total = 0;
    for (const int16_t weight : weights) {
      positive += std::max<int16_t>(weight, 0);
      total += weight;
    }
    greatest = std::max({greatest, positive, positive - total});
  }
  return greatest * UINT8_MAX;
}

/// Null if the direct algorithm is nearly as fast, since its weights take the least memory.
const IntegerTransforms* choose_transforms(const Lowering& lowering, const Tensor& codes, const Ints& zeros) {
  const auto length = [&](size_t axis) {
    constexpr int64_t kUsualLength = 28;
    const std::optional<Dims>& shape = lowering.node.output()->fact.shape;
    return shape && (*shape)[axis].is_known() ? (*shape)[axis].value() : kUsualLength;
  };
  // Costs count multiplications, for each pair of a channel and a filter.
  constexpr double kCostOfReadingWeight = 10;
  constexpr double kCostOfInput = 8;
  constexpr double kCostOfSum = 20;
  constexpr double kLeastGain = 1.25;
  const double transforming =
      kCostOfInput / static_cast<double>(codes.dim(0)) + kCostOfSum / static_cast<double>(codes.dim(1));
  const double pixels = static_cast<double>(length(1)) * static_cast<double>(length(2));
  double least = kWindowTaps * std::max(pixels, kCostOfReadingWeight);
  const IntegerWinogradKernels& kernels = *lowering.kernels.int8->winograd;
  const IntegerTransforms* best = nullptr;
  std::optional<int64_t> bound;
  for (const IntegerTransforms* transforms : {&kernels.small, &kernels.large}) {
    const double tiles = static_cast<double>(ceil_div(length(1), transforms->tile)) *
                         static_cast<double>(ceil_div(length(2), transforms->tile));
    const double cost = static_cast<double>(positions_of(*transforms)) *
                        (std::max(tiles, kCostOfReadingWeight) + tiles * transforming);
    if (cost * kLeastGain > least) continue;
    if (!bound) bound = greatest_sum(codes, zeros);
    if (*bound > transforms->result_limit) continue;
    best = transforms;
    least = cost;
  }
  return best;
}

/// Each position of a tile is a group.
DirectWeights pack_positions(const Lowering& lowering, const IntegerTransforms& transforms,
                             const Tensor& codes, const Ints& zeros) {
  const int64_t filters = codes.dim(0);
  const int64_t channels = codes.dim(1);
  const int64_t side = side_of(transforms);
  const int64_t positions = positions_of(transforms);
  const Shape shape{positions * filters, channels / kShortsOfWord, 1};
  const std::shared_ptr<Word> words = allocate_floats(element_count(shape));
  // Combines three rows of channels, `step` apart.
  const auto combine = [channels](const int(&factors)[kWindowSide], const int16_t* in, int64_t step,
                                  int16_t* out) {
    generate_blocked(out, channels, [=, a = factors[0], b = factors[1], c = factors[2]](int64_t i) {
      return static_cast<int16_t>(a * in[i] + b * in[step + i] + c * in[2 * step + i]);
    });
  };
  lowering.pool.for_ranges(filters, positions * channels, [&](int64_t begin, int64_t end) {
    std::vector<int16_t> taps;
    std::vector<int16_t> line(kWindowSide * channels);
    std::vector<int16_t> result(channels);
    for (int64_t filter = begin; filter < end; ++filter) {
      centre_filter(codes, filter, zeros[filter], taps);
      for (int64_t y = 0; y < side; ++y) {
        for (int64_t x = 0; x < kWindowSide; ++x)
          combine(transforms.filter_matrix[y], &taps[x * channels], kWindowSide * channels,
                  &line[x * channels]);
        for (int64_t x = 0; x < side; ++x) {
          combine(transforms.filter_matrix[x], line.data(), channels, result.data());
          std::memcpy(words.get() + ((y * side + x) * filters + filter) * shape[1], result.data(),
                      channels * sizeof(int16_t));
        }
      }
    }
  });
  return DirectWeights::of_convolution(lowering.kernels, lowering.kernels.int8->tiles, words.get(), shape, {},
                                       positions, lowering.pool, &lowering.memory);
}

struct WinogradLayer {
  const Int8Kernels& kernels;
  const IntegerTransforms& transforms;
  IntegerLayer layer;
  DirectWeights weights;
  /// Zeros, since the products store their sums as they are.
  std::vector<int32_t> no_offsets;
};

/// Takes the tiles of all images in groups, whose transformed inputs and sums stay in the cache.
class TileGroups {
 public:
  TileGroups(const WinogradLayer& layer, const StepShapes& shapes)
      : layer_(layer),
        window_(window_of(*layer.layer.product.conv(), shapes)),
        epilogue_(layer.layer.epilogue.bind(shapes)),
        tile_(layer.transforms.tile),
        positions_(positions_of(layer.transforms)),
        channels_(layer.weights.layout.depth() * kShortsOfWord),
        filters_(layer.weights.layout.columns()),
        tiles_across_(ceil_div(window_.output[1], tile_)),
        tiles_down_(ceil_div(window_.output[0], tile_)),
        tiles_(shapes.input(kInput).front() * tiles_down_ * tiles_across_),
        input_pitch_(in_whole_lines(channels_ / kShortsOfWord)),
        sum_pitch_(in_whole_lines(filters_)),
        threads_(shapes.threads) {
    // The weights pass once for each group, so the further away they lie, the larger a group must be.
    const int64_t cache = l2_cache_bytes() / int64_t{sizeof(Word)};
    const bool is_far = positions_ * layer.weights.layout.size() > 8 * cache;
    const int64_t most = std::clamp<int64_t>(cache / 2 / (positions_ * (input_pitch_ + sum_pitch_)),
                                             is_far ? 96 : 24, PanelLayout::kMostRows);
    groups_ = ceil_div(tiles_, most);
    shares_groups_ = groups_ < threads_ || (is_far && groups_ < 4 * threads_);
    if (!shares_groups_) groups_ = std::min(round_up(groups_, threads_), tiles_);
    // An odd number of cache lines spreads the positions over all the sets of a cache.
    const auto step = [&](int64_t pitch) { return ceil_div(tiles_, groups_) * pitch | in_whole_lines(1); };
    input_step_ = step(input_pitch_);
    sum_step_ = step(sum_pitch_);
  }

  Step step() const {
    const int64_t words =
        padding_words() + threads_ * strip_words() + (shares_groups_ ? 1 : threads_) * group_words();
    return epilogue_.step(format_text("int8 winograd F({},3)", tile_), *this, words);
  }

  void operator()(KernelContext& context) const {
    const Call call{.context = context,
                    .coding = {.zero = zero_point_of(context.optional_input(kInputZero)),
                               .is_signed = context.input(kInput).dtype() == DType::kInt8},
                    .out = layer_.layer.requantization(context, epilogue_)};
    std::memset(context.scratch(), call.coding.zero, channels_);
    Word* const strips = scratch_floats(context) + padding_words();
    Word* const groups = strips + threads_ * strip_words();
    ThreadPool& within_group = shares_groups_ ? context.pool() : ThreadPool::serial();
    ThreadPool& across_groups = shares_groups_ ? ThreadPool::serial() : context.pool();
    across_groups.for_each(groups_, [&](int64_t group, int thread) {
      run_group(call, share_of(tiles_, groups_, group), groups + thread * group_words(),
                strips + thread * strip_words(), within_group);
    });
  }

 private:
  /// Adjacent tiles whose outputs are finished together, in lines long enough to repay the setting up.
  static constexpr int64_t kStripTiles = 8;

  struct Call {
    const KernelContext& context;
    Coding coding;
    Requantization out;
  };

  int64_t padding_words() const { return input_pitch_; }
  int64_t strip_words() const { return kStripTiles * tile_ * tile_ * sum_pitch_; }
  int64_t group_words() const { return positions_ * (input_step_ + sum_step_); }

  void run_group(const Call& call, Range tiles, Word* inputs, Word* strips, ThreadPool& pool) const {
    Word* const sums = inputs + positions_ * input_step_;
    pool.for_ranges(tiles.size(), positions_ * channels_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) transform_input(call, tiles.begin + i, inputs + i * input_pitch_);
    });
    const PanelLayout& layout = layer_.weights.layout;
    const int64_t bands =
        pool.threads() == 1 ? 1 : std::min(ceil_div(4 * threads_, positions_), layout.panels());
    pool.for_each(positions_ * bands, [&](int64_t task, int /*thread*/) {
      const int64_t position = task / bands;
      const Range panels = share_of(layout.panels(), bands, task % bands);
      multiply(inputs + position * input_step_, tiles.size(), layer_.weights.group(position),
               {panels.begin * layout.panel_width(), std::min(panels.end * layout.panel_width(), filters_)},
               sums + position * sum_step_);
    });
    const int64_t parts = std::min<int64_t>(pool.threads(), tiles.size());
    pool.for_each(parts, [&](int64_t index, int thread) {
      const Range part = share_of(tiles.size(), parts, index);
      for (int64_t i = part.begin, count = 0; i < part.end; i += count) {
        const int64_t first = tiles.begin + i;
        count = std::min({kStripTiles, part.end - i, tiles_across_ - first % tiles_across_});
        finish_strip(call, {first, first + count}, reinterpret_cast<const int32_t*>(sums + i * sum_pitch_),
                     reinterpret_cast<int32_t*>(strips + thread * strip_words()));
      }
    });
  }

  void transform_input(const Call& call, int64_t index, Word* out) const {
    const int64_t height = window_.input[0];
    const int64_t width = window_.input[1];
    const int64_t top = index / tiles_across_ % tiles_down_ * tile_ - window_.pads_begin[0];
    const int64_t left = index % tiles_across_ * tile_ - window_.pads_begin[1];
    const auto* image = reinterpret_cast<const uint8_t*>(call.context.input(kInput).bytes()) +
                        index / (tiles_across_ * tiles_down_) * height * width * channels_;
    const auto* padding = reinterpret_cast<const uint8_t*>(call.context.scratch());
    std::array<const uint8_t*, size_t{IntegerTransforms::kMostSide} * IntegerTransforms::kMostSide> pixels;
    const uint8_t** pixel = pixels.data();
    const int64_t side = side_of(layer_.transforms);
    for (int64_t y = top; y < top + side; ++y) {
      for (int64_t x = left; x < left + side; ++x) {
        const bool is_inside = y >= 0 && y < height && x >= 0 && x < width;
        *pixel++ = is_inside ? image + (y * width + x) * channels_ : padding;
      }
    }
    layer_.transforms.transform_input(pixels.data(), channels_, call.coding, reinterpret_cast<int16_t*>(out),
                                      input_step_ * kShortsOfWord);
  }

  void multiply(const Word* inputs, int64_t count, const Word* weights, Range columns, Word* sums) const {
    std::array<const Word*, PanelLayout::kMostRows> rows;
    for (int64_t i = 0; i < count; ++i) rows[i] = inputs + i * input_pitch_;
    const Requantization job{.offsets = layer_.no_offsets.data(), .reals = {sums, sum_pitch_}};
    layer_.weights.layout.for_panels({std::span(rows).first(count)}, weights, columns,
                                     [&](const PanelOperands& operands, const PanelLayout::Stage& stage) {
                                       const auto take = stage.joins ? layer_.kernels.multiply_panels
                                                                     : layer_.kernels.multiply_panel;
                                       take(operands, job, {.column = stage.first_column});
                                     });
  }

  void finish_strip(const Call& call, Range tiles, const int32_t* sums, int32_t* strip) const {
    const int64_t line_pitch = tiles.size() * tile_ * sum_pitch_;
    for (int64_t i = 0; i < tiles.size(); ++i) {
      layer_.transforms.transform_output(sums + i * sum_pitch_, sum_step_, filters_,
                                         strip + i * tile_ * sum_pitch_, sum_pitch_, line_pitch);
    }
    const int64_t height = window_.output[0];
    const int64_t width = window_.output[1];
    const int64_t image = tiles.begin / (tiles_across_ * tiles_down_);
    const int64_t top = tiles.begin / tiles_across_ % tiles_down_ * tile_;
    const int64_t left = tiles.begin % tiles_across_ * tile_;
    const int64_t pixels = std::min(tiles.size() * tile_, width - left);
    for (int64_t y = top; y < std::min(top + tile_, height); ++y) {
      const int64_t row = (image * height + y) * width + left;
      layer_.kernels.requantize(call.out, {.sums = strip + (y - top) * line_pitch,
                                           .pitch = sum_pitch_,
                                           .row = row,
                                           .column = 0,
                                           .rows = pixels,
                                           .columns = filters_});
      epilogue_.finish(call.context, {row, row + pixels}, {0, filters_});
    }
  }

  const WinogradLayer& layer_;
  Window window_;
  Epilogue::Bound epilogue_;
  int64_t tile_;
  int64_t positions_;
  int64_t channels_;
  int64_t filters_;
  int64_t tiles_across_;
  int64_t tiles_down_;
  int64_t tiles_;
  /// Pitches and steps count words.
  int64_t input_pitch_;
  int64_t sum_pitch_;
  int64_t threads_;
  int64_t groups_;
  /// Whether all threads work on one group at a time.
  bool shares_groups_;
  int64_t input_step_;
  int64_t sum_step_;
};

bool has_plain_window(const Conv& conv, const Tensor& codes) {
  if (codes.rank() != 4 || codes.dim(2) != kWindowSide || codes.dim(3) != kWindowSide || conv.groups != 1)
    return false;
  const auto is_one = [](int64_t value) { return value == 1; };
  return std::ranges::all_of(conv.window.strides, is_one) &&
         std::ranges::all_of(conv.window.dilations, is_one);
}

}  // namespace

IntegerPlanner integer_winograd(const Lowering& lowering, const IntegerProduct& product) {
  const Tensor& codes = *lowering.weights(kWeights);
  if (!lowering.kernels.int8->winograd || !product.conv() || !has_plain_window(*product.conv(), codes))
    return {};
  if (codes.dim(1) % kShortsOfWord != 0 || codes.dim(1) < kShortsOfWord * lowering.kernels.lanes) return {};
  const Ints zeros = weight_zeros_of(lowering, codes.dim(0));
  const IntegerTransforms* transforms = choose_transforms(lowering, codes, zeros);
  if (!transforms) return {};
  const auto layer = std::make_shared<const WinogradLayer>(
      WinogradLayer{.kernels = *lowering.kernels.int8,
                    .transforms = *transforms,
                    .layer = {lowering, product},
                    .weights = pack_positions(lowering, *transforms, codes, zeros),
                    .no_offsets = std::vector<int32_t>(codes.dim(0))});
  return [layer](const StepShapes& shapes) { return TileGroups(*layer, shapes).step(); };
}

}  // namespace sardonyx::cpu
