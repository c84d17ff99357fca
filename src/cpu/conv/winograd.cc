// A 3x3 convolution as one product for each position of a transformed tile.
//
// The transforms mix all of a tile's pixels, so each output's error follows the size of the whole tile. Where
// that is much more than some output's own terms, the tile is computed directly instead.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "cpu/conv/convolution.h"
#include "cpu/conv/winograd_weights.h"

namespace sardonyx::cpu {
namespace {

using TilePixels = std::array<const float*, WinogradWeights::kMostPositions>;

// Rounding to whole register tiles can take a group a little past the most rows.
constexpr int64_t kMostGroupTiles = 2 * PanelLayout::kMostRows;

/// How a tile is computed.
struct Verdict {
  bool is_direct = false;
  /// The outputs of a direct tile whose windows hold nothing but zeros. Output (y, x) has the bit y * tile +
  /// x.
  uint16_t zeros = 0;
};

/// The least sum of squares that a window of such a tile must have. NaN if none will do.
float least_window(float total) {
  // An even tile of 6x6 has 4 times its windows', so this allows 4 times the usual error.
  constexpr float kMostRatio = 64;
  // Below this, the squares or the transforms may have lost digits to underflow.
  constexpr float kLeastTotal = 0x1p-70F;
  return total >= kLeastTotal && total < kInfinity ? total / kMostRatio : NAN;
}

bool is_all_zero(const WinogradWeights& weights, const TilePixels& pixels, int top, int left) {
  for (int tap = 0; tap < WinogradWeights::kTaps; ++tap) {
    const float* pixel = pixels[(top + tap / 3) * weights.side() + left + tap % 3];
    if (std::memcmp(pixel, weights.zeros.data(), weights.layout.depth() * sizeof(float)) != 0) return false;
  }
  return true;
}

/// A tile is uneven if one of its windows has little of it, or if one pixel has nearly all: a small weight
/// may make little of that pixel.
Verdict judge_each_window(const WinogradWeights& weights, const TilePixels& pixels, int height, int width,
                          float total) {
  std::array<float, WinogradWeights::kMostPositions> squares{};
  weights.kernels.measure_pixels(pixels.data(), weights.positions(), weights.layout.depth(),
                                 weights.channel_scales.data(), squares.data());
  const float least = least_window(total);
  Verdict verdict{.is_direct = !(total - std::ranges::max(squares) >= least)};
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      float window = 0;
      for (int tap = 0; tap < WinogradWeights::kTaps; ++tap)
        window += squares[(y + tap / 3) * weights.side() + x + tap % 3];
      verdict.is_direct |= !(window >= least);
      const int output = y * weights.tile + x;
      if (window == 0 && is_all_zero(weights, pixels, y, x)) verdict.zeros |= 1U << output;
    }
  }
  return verdict;
}

/// For a tile of which the first `height` by `width` outputs are wanted.
Verdict judge(const WinogradWeights& weights, const TilePixels& pixels, const TileSquares& squares,
              int height, int width) {
  // The blocks are nearly always enough to tell.
  const int lower = height > 2 ? 1 : 0;
  const int right = width > 2 ? 1 : 0;
  const auto [smallest, largest] = std::minmax({squares.blocks[0][0], squares.blocks[0][right],
                                                squares.blocks[lower][0], squares.blocks[lower][right]});
  const float least = least_window(squares.total);
  if (smallest >= least && squares.total - largest >= least) return {};
  return judge_each_window(weights, pixels, height, width, squares.total);
}

/// An odd number of cache lines, so that rows this far apart spread over all the sets of a cache.
int64_t spread(int64_t floats) { return (ceil_div(floats, 16) | 1) * 16; }

/// Takes the tiles of all images in groups, whose transformed inputs and sums stay in the cache.
class WinogradStep {
 public:
  WinogradStep(const WinogradWeights& weights, const ConvShapes& shapes)
      : weights_(weights),
        window_(shapes.window),
        epilogue_(shapes.epilogue),
        channels_(weights.layout.depth()),
        filters_(weights.layout.columns()),
        tiles_across_(ceil_div(window_.output[1], weights.tile)),
        image_tiles_(ceil_div(window_.output[0], weights.tile) * tiles_across_),
        tiles_(shapes.batch * image_tiles_),
        input_pitch_(spread(channels_)),
        sum_pitch_(spread(filters_)) {
    const int64_t tile_bytes =
        weights.positions() * (channels_ + filters_) * static_cast<int64_t>(sizeof(float));
    // The weights pass once for each group, so the further away they lie, the larger a group must be.
    const int64_t weight_bytes =
        weights.positions() * weights.layout.size() * static_cast<int64_t>(sizeof(float));
    const bool is_far = weight_bytes > 8 * l2_cache_bytes();
    const int64_t least = is_far ? 96 : 24;
    const int64_t most = std::min(std::max(l2_cache_bytes() / 2 / tile_bytes, least), PanelLayout::kMostRows);
    groups_ = ceil_div(tiles_, most);
    // Weights that fit a thread's cache are cheap to read even for a group of one register tile.
    const bool allows_small_groups =
        weight_bytes <= l2_cache_bytes() / 2 && tiles_ >= shapes.threads * weights.layout.tile_rows();
    shares_groups_ = (groups_ < shapes.threads && !allows_small_groups) ||
                     (groups_ < int64_t{4} * shapes.threads && is_far);
    if (shares_groups_) {
      // A shared group has the caches of all the threads, and each group costs three barriers.
      groups_ = ceil_div(tiles_, std::min(most * shapes.threads, PanelLayout::kMostRows));
    } else {
      groups_ = std::min(round_up(groups_, shapes.threads), tiles_);
    }
    // Groups are whole register tiles of the product, where that leaves them even enough.
    unit_ = tiles_ >= 2 * groups_ * weights.layout.tile_rows() ? weights.layout.tile_rows() : 1;
    const int64_t group_tiles = ceil_div(ceil_div(tiles_, unit_), groups_) * unit_;
    input_step_ = spread(group_tiles * input_pitch_);
    sum_step_ = spread(group_tiles * sum_pitch_);
    slices_ = shares_groups_ ? 1 : shapes.threads;
    for (int64_t i = 0; i < weights.positions(); ++i)
      offsets_[i] = (i / weights.side() * window_.input[1] + i % weights.side()) * channels_;
  }

  int64_t scratch_floats() const { return slices_ * slice(); }

  void operator()(KernelContext& context) const {
    ThreadPool& within_group = shares_groups_ ? context.pool() : ThreadPool::serial();
    ThreadPool& across_groups = shares_groups_ ? ThreadPool::serial() : context.pool();
    across_groups.for_each(groups_, [&](int64_t group, int thread) {
      const Range units = share_of(ceil_div(tiles_, unit_), groups_, group);
      run_group(context, {units.begin * unit_, std::min(units.end * unit_, tiles_)},
                cpu::scratch_floats(context) + thread * slice(), within_group);
    });
  }

 private:
  /// A pixel of the output.
  struct Place {
    int64_t image;
    int64_t y;
    int64_t x;
  };
  /// A tile's first output, and how many lie inside the image.
  struct Tile {
    Place corner;
    int height;
    int width;
  };

  int64_t slice() const { return weights_.positions() * (input_step_ + sum_step_); }

  Tile tile_at(int64_t index) const {
    const int64_t within = index % image_tiles_;
    const Place corner{index / image_tiles_, within / tiles_across_ * weights_.tile,
                       within % tiles_across_ * weights_.tile};
    return {corner, static_cast<int>(std::min(weights_.tile, window_.output[0] - corner.y)),
            static_cast<int>(std::min(weights_.tile, window_.output[1] - corner.x))};
  }

  int64_t row_of(const Place& at) const {
    return (at.image * window_.output[0] + at.y) * window_.output[1] + at.x;
  }

  /// The input pixel so far down and to the right of the corner of an output's window.
  const float* input_pixel(const float* images, const Place& at, int64_t down, int64_t right) const {
    const int64_t y = at.y + down - window_.pads_begin[0];
    const int64_t x = at.x + right - window_.pads_begin[1];
    const bool is_inside = y >= 0 && y < window_.input[0] && x >= 0 && x < window_.input[1];
    return is_inside ? images + ((at.image * window_.input[0] + y) * window_.input[1] + x) * channels_
                     : weights_.zeros.data();
  }

  void run_group(const KernelContext& context, Range tiles, float* inputs, ThreadPool& pool) const {
    const int64_t positions = weights_.positions();
    float* sums = inputs + positions * input_step_;
    std::array<Verdict, kMostGroupTiles> room;
    const std::span<Verdict> verdicts = std::span(room).first(tiles.size());
    pool.for_ranges(tiles.size(), positions * channels_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        verdicts[i] =
            transform_input(floats(context, 0), tile_at(tiles.begin + i), inputs + i * input_pitch_);
    });
    if (!std::ranges::all_of(verdicts, &Verdict::is_direct)) multiply(inputs, tiles.size(), sums, pool);
    const Destination out = epilogue_.destination(context);
    pool.for_ranges(tiles.size(), positions * filters_, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Tile tile = tile_at(tiles.begin + i);
        if (!verdicts[i].is_direct) transform_output(context, sums + i * sum_pitch_, tile, out);
        for_outputs(tile, verdicts[i].zeros,
                    [&](const Place& at) { finish_pixel(context, weights_.zeros.data(), at, out); });
      }
    });
    std::vector<Place> places;
    for (int64_t i = 0; i < tiles.size(); ++i) {
      if (verdicts[i].is_direct)
        for_outputs(tile_at(tiles.begin + i), ~unsigned{verdicts[i].zeros},
                    [&](const Place& at) { places.push_back(at); });
    }
    compute_directly(context, places, sums, out, pool);
  }

  /// One product for each position. They are cut further only if they are too few for the threads.
  void multiply(const float* inputs, int64_t rows, float* sums, ThreadPool& pool) const {
    constexpr int64_t kLeastTasksPerThread = 8;
    const int64_t positions = weights_.positions();
    std::optional<Grid> grid;
    if (positions < kLeastTasksPerThread * pool.threads())
      grid.emplace(weights_.layout, rows, pool.threads(), positions);
    const int64_t blocks = grid ? grid->size() : 1;
    std::array<const float*, kMostGroupTiles> pointers;
    for (int64_t row = 0; row < rows; ++row) pointers[row] = inputs + row * input_pitch_;
    pool.for_each(positions * blocks, [&](int64_t task, int /*thread*/) {
      const int64_t position = task / blocks;
      const Range part = grid ? grid->rows(task % blocks) : Range{0, rows};
      weights_.layout.multiply(
          {.rows = std::span(pointers).subspan(part.begin, part.size()), .shift = position * input_step_},
          weights_.of_position(position), grid ? grid->columns(task % blocks) : Range{0, filters_},
          {sums + position * sum_step_ + part.begin * sum_pitch_, sum_pitch_});
    });
  }

  /// Those of a tile's outputs that lie inside the image and have their bit set.
  template <class Visit>
  void for_outputs(const Tile& tile, unsigned bits, const Visit& visit) const {
    for (int y = 0; y < tile.height && bits != 0; ++y) {
      for (int x = 0; x < tile.width; ++x) {
        if (bits >> (y * weights_.tile + x) & 1)
          visit(Place{tile.corner.image, tile.corner.y + y, tile.corner.x + x});
      }
    }
  }

  Verdict transform_input(const float* images, const Tile& tile, float* out) const {
    TilePixels pixels;
    const int64_t side = weights_.side();
    const float* first = input_pixel(images, tile.corner, 0, 0);
    const float* padding = weights_.zeros.data();
    const bool is_inside =
        first != padding && input_pixel(images, tile.corner, side - 1, side - 1) != padding;
    if (is_inside) {
      for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = first + offsets_[i];
    } else {
      for (int64_t y = 0; y < side; ++y) {
        for (int64_t x = 0; x < side; ++x) pixels[y * side + x] = input_pixel(images, tile.corner, y, x);
      }
    }
    const TileSquares squares = weights_.transforms.transform_input(
        pixels.data(), channels_, weights_.channel_scales.data(), out, input_step_);
    const Verdict verdict = judge(weights_, pixels, squares, tile.height, tile.width);
    // Its row of the products is not used, but denormals there could slow them.
    for (int64_t position = 0; verdict.is_direct && position < weights_.positions(); ++position)
      std::fill_n(out + position * input_step_, channels_, 0.0F);
    return verdict;
  }

  void transform_output(const KernelContext& context, const float* sums, const Tile& tile,
                        const Destination& out) const {
    const int64_t image_width = window_.output[1];
    int64_t row = row_of(tile.corner);
    weights_.transforms.transform_output(sums, sum_step_, filters_, out.at(row, 0), image_width, tile.height,
                                         tile.width);
    for (int y = 0; y < tile.height; ++y, row += image_width)
      epilogue_.finish(context, {row, row + tile.width}, {0, filters_});
  }

  void finish_pixel(const KernelContext& context, const float* sums, const Place& at,
                    const Destination& out) const {
    const int64_t row = row_of(at);
    weights_.kernels.finish_row(sums, filters_, out.at(row, 0));
    epilogue_.finish(context, {row, row + 1}, {0, filters_});
  }

  /// `sums` has a row for each place.
  void compute_directly(const KernelContext& context, std::span<const Place> places, float* sums,
                        const Destination& out, ThreadPool& pool) const {
    constexpr int64_t kMostRows = 96;
    constexpr int64_t kLeastSharedRows = 12;
    const int64_t count = std::ssize(places);
    const int64_t parts =
        std::max(ceil_div(count, kMostRows), std::min<int64_t>(pool.threads(), count / kLeastSharedRows));
    pool.for_each(parts, [&](int64_t index, int /*thread*/) {
      const Range part = share_of(count, parts, index);
      float* own_sums = sums + part.begin * sum_pitch_;
      std::array<const float*, kMostRows> rows;
      for (int64_t tap = 0; tap < WinogradWeights::kTaps; ++tap) {
        for (int64_t i = 0; i < part.size(); ++i)
          rows[i] = input_pixel(floats(context, 0), places[part.begin + i], tap / 3, tap % 3);
        weights_.layout.multiply({.rows = std::span(rows).first(part.size())}, weights_.of_tap(tap),
                                 {0, filters_},
                                 {.data = own_sums,
                                  .pitch = sum_pitch_,
                                  .addend = tap == 0 ? nullptr : own_sums,
                                  .addend_pitch = sum_pitch_});
      }
      for (int64_t i = 0; i < part.size(); ++i)
        finish_pixel(context, own_sums + i * sum_pitch_, places[part.begin + i], out);
    });
  }

  const WinogradWeights& weights_;
  Window window_;
  Epilogue::Bound epilogue_;
  int64_t channels_;
  int64_t filters_;
  int64_t tiles_across_;
  int64_t image_tiles_;
  int64_t tiles_;
  int64_t input_pitch_;
  int64_t sum_pitch_;
  int64_t groups_;
  int64_t unit_;
  /// Whether all threads work on one group at a time, or each on its own.
  bool shares_groups_;
  int64_t slices_;
  int64_t input_step_;
  int64_t sum_step_;
  /// From the first pixel of a tile inside the image to each of the others.
  std::array<int64_t, WinogradWeights::kMostPositions> offsets_{};
};

}  // namespace

ConvPlanner winograd_convolution(const ConvWeights& weights, std::span<const int64_t> output_size) {
  std::optional<WinogradWeights> chosen = WinogradWeights::pack(weights, output_size);
  if (!chosen) return nullptr;
  return [packed = std::move(*chosen)](const ConvShapes& shapes) {
    const WinogradStep step(packed, shapes);
    return shapes.epilogue.step(format_text("winograd F({},3)", packed.tile), step, step.scratch_floats());
  };
}

}  // namespace sardonyx::cpu
