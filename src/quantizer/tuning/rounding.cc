#include "quantizer/tuning/rounding.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/copy.h"
#include "quantizer/statistics.h"
#include "quantizer/tuning/linear_algebra.h"

namespace sardonyx::quantizer::tuning {
namespace {

/// Columns are independent, so each task takes a strip of them.
constexpr int64_t kStripWidth = 192;
constexpr int64_t kStripVectors = kStripWidth / kLanes;
/// Within a band of rows errors are passed on one at a time, and to other bands by a matrix product.
constexpr int64_t kBandRows = 32;

/// The CPU provider keeps scales in 16 bits if that changes none of them.
Quad nearest_float16(Quad x) {
  const Quad spread = x * (0x1p13F + 1);
  const Quad subnormal = greater((x + 0.75F) - 0.75F, quad_of(0x1p-24F));
  return x < 0x1p-14F ? subnormal : spread - (spread - x);
}

/// The coding of a block, in four columns.
struct BlockCoding {
  Quad scale;
  Quad inverse;
  Quad zero;
};

class StripRounder {
 public:
  StripRounder(const WeightMatrix& weights, const CodeGrid& grid, const Feedback* feedback, float magnitude,
               int64_t first_column)
      : weights_(weights),
        grid_(grid),
        feedback_(feedback),
        magnitude_(magnitude),
        first_column_(first_column),
        width_(std::min(kStripWidth, weights.columns - first_column)),
        vectors_(ceil_div(width_, kLanes)),
        block_size_(grid.block_size > 0 ? grid.block_size : weights.depth),
        order_(feedback ? feedback->order : iota(weights.depth)),
        places_(inverse_permutation(order_)),
        targets_(weights.depth * kStripWidth),
        codings_(ceil_div(weights.depth, block_size_) * kStripVectors) {
    for (int64_t k = 0; k < weights.depth; ++k) load_row(k, &targets_[places_[k] * kStripWidth]);
  }

  void choose_codings(std::span<const float> least_scales) {
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      Quad least_scale = quad_of(magnitude_ * 1e-9F);
      for (int64_t i = 0; i < kLanes && !least_scales.empty(); ++i) {
        const int64_t column = std::min(first_column_ + vector * kLanes + i, weights_.columns - 1);
        least_scale[i] = std::max(float{least_scale[i]}, least_scales[column]);
      }
      for (int64_t begin = 0; begin < weights_.depth; begin += block_size_) {
        codings_[begin / block_size_ * kStripVectors + vector] =
            search(begin, std::min(begin + block_size_, weights_.depth), vector, least_scale);
      }
    }
  }

  void write_codings(Coding& coding) const {
    const int64_t blocks = ceil_div(weights_.depth, block_size_);
    for (int64_t block = 0; block < blocks; ++block) {
      for (int64_t i = 0; i < width_; ++i) {
        const BlockCoding& chosen = codings_[block * kStripVectors + i / kLanes];
        const int64_t column = first_column_ + i;
        const int64_t at =
            weights_.has_adjacent_columns ? block * weights_.columns + column : column * blocks + block;
        coding.scales.data<float>()[at] = chosen.scale[i % kLanes];
        coding.zero_points.bytes()[at] = to_byte(chosen.zero[i % kLanes]);
      }
    }
  }

  void write_codes(std::byte* codes) {
    std::vector<float> errors(kBandRows * kStripWidth);
    const int64_t pitch = weights_.depth;
    const int64_t width = vectors_ * kLanes;
    for (int64_t end = weights_.depth; end > 0; end -= kBandRows) {
      const int64_t begin = std::max<int64_t>(end - kBandRows, 0);
      const MatrixView band{errors.data(), end - begin, width, kStripWidth};
      for (int64_t place = end - 1; place >= begin; --place) {
        for (int64_t done = place + 1; feedback_ && done < end; ++done) {
          add_multiple(&targets_[place * kStripWidth], feedback_->shares[place * pitch + done],
                       band.row(done - begin), width);
        }
        round_row(place, codes, band.row(place - begin));
      }
      if (!feedback_ || begin == 0) continue;
      float* shares = const_cast<float*>(feedback_->shares.data()) + begin;
      add_product({targets_.data(), begin, width, kStripWidth}, {shares, begin, band.rows, pitch}, band);
    }
  }

 private:
  static std::byte to_byte(float code) { return static_cast<std::byte>(static_cast<int>(code)); }

  void load_row(int64_t k, float* out) const {
    for (int64_t i = 0; i < width_; ++i) out[i] = weights_.at(k, first_column_ + i);
  }

  Quad target(int64_t place, int64_t vector) const {
    return load_quad(&targets_[place * kStripWidth + vector * kLanes]);
  }

  Quad clamped(Quad code) const {
    return lesser(greater(code, quad_of(static_cast<float>(grid_.lowest))),
                  quad_of(static_cast<float>(grid_.highest)));
  }

  Quad code_of(Quad value, const BlockCoding& coding) const {
    return nearest(clamped(value * coding.inverse + coding.zero));
  }

  /// Tries ever narrower ranges, which clip the extremes but round the rest more finely.
  BlockCoding search(int64_t begin, int64_t end, int64_t vector, Quad least_scale) const {
    Quad least{};
    Quad greatest{};
    for (int64_t k = begin; k < end; ++k) {
      least = lesser(least, target(places_[k], vector));
      greatest = greater(greatest, target(places_[k], vector));
    }
    const auto steps = static_cast<float>(grid_.highest - grid_.lowest);
    const float middle = static_cast<float>(grid_.highest + grid_.lowest) / 2;
    const Quad width = grid_.has_zero_points ? greatest - least : 2 * greater(greatest, -least);
    const bool suits_float16 = grid_.block_size > 0 && magnitude_ > 0x1p-4F && magnitude_ < 0x1p12F;
    const int attempts = steps > 200 ? 1 : 8;

    BlockCoding best{};
    Quad least_error = quad_of(std::numeric_limits<float>::infinity());
    for (int attempt = 0; attempt < attempts; ++attempt) {
      Quad scale = greater(width * ((1 - 0.035F * static_cast<float>(attempt)) / steps), least_scale);
      if (suits_float16) scale = nearest_float16(scale);
      BlockCoding coding{scale, 1 / scale, quad_of(middle)};
      if (grid_.has_zero_points)
        coding.zero = nearest(clamped(middle - (least + greatest) / 2 * coding.inverse));
      Quad error{};
      for (int64_t k = begin; k < end; ++k) {
        const Quad value = target(places_[k], vector);
        const Quad miss = value - (code_of(value, coding) - coding.zero) * scale;
        error += miss * miss * (feedback_ ? feedback_->costs[k] : 1);
      }
      if (attempt == 0) best = coding;
      const auto is_better = error < least_error;
      best = {is_better ? scale : best.scale, is_better ? coding.inverse : best.inverse,
              is_better ? coding.zero : best.zero};
      least_error = lesser(error, least_error);
    }
    return best;
  }

  /// `errors` gets the weights less what their codes stand for.
  void round_row(int64_t place, std::byte* codes, float* errors) const {
    const int64_t k = order_[place];
    load_row(k, errors);
    for (int64_t vector = 0; vector < vectors_; ++vector) {
      const BlockCoding& coding = codings_[k / block_size_ * kStripVectors + vector];
      const Quad code = code_of(target(place, vector), coding);
      add_quad(errors + vector * kLanes, (coding.zero - code) * coding.scale);
      for (int64_t i = vector * kLanes; i < std::min(width_, (vector + 1) * kLanes); ++i)
        codes[weights_.offset(k, first_column_ + i)] = to_byte(code[i % kLanes]);
    }
  }

  const WeightMatrix weights_;
  const CodeGrid grid_;
  const Feedback* feedback_;
  /// The greatest of the whole matrix.
  const float magnitude_;
  const int64_t first_column_;
  const int64_t width_;
  const int64_t vectors_;
  const int64_t block_size_;
  const Ints order_;
  const Ints places_;
  /// What the codes are to stand for, in the order of `order_`.
  std::vector<float> targets_;
  std::vector<BlockCoding> codings_;
};

Coding empty_coding(const Layer& layer, const CodeGrid& grid) {
  Shape shape{layer.weights.dim(layer.channel_axis)};
  int64_t axis = layer.channel_axis;
  if (grid.block_size > 0) {
    axis = 1 - axis;
    shape = layer.weights.shape();
    shape[axis] = ceil_div(shape[axis], grid.block_size);
  }
  return {Tensor(DType::kFloat32, shape), Tensor(grid.dtype, shape), axis, grid.block_size};
}

}  // namespace

CodedTensor round_weights(const Layer& layer, const CodeGrid& grid, const Feedback* feedback,
                          std::span<const float> least_scales, ThreadPool& pool) {
  const WeightMatrix weights(layer);
  const Range range = *find_extremes(layer.weights.values<float>());
  const float magnitude = std::max({range.greatest, -range.least, 1e-12F});
  CodedTensor coded{empty_coding(layer, grid), Tensor(grid.dtype, layer.weights.shape())};
  pool.for_each(ceil_div(weights.columns, kStripWidth), [&](int64_t strip, int /*thread*/) {
    StripRounder rounder(weights, grid, feedback, magnitude, strip * kStripWidth);
    rounder.choose_codings(least_scales);
    rounder.write_codings(coded.coding);
    rounder.write_codes(coded.codes.bytes());
  });
  return coded;
}

Tensor corrected_bias(const Layer& layer, const CodedTensor& coded, std::span<const double> means) {
  const WeightMatrix weights(layer);
  const Tensor decoded = decode(coded);
  Tensor bias = layer.bias ? layer.bias->clone() : zeros(DType::kFloat32, {weights.columns});
  for (int64_t column = 0; column < weights.columns; ++column) {
    const double* operands = &means[weights.operand(0, column)];
    double shift = 0;
    for (int64_t k = 0; k < weights.depth; ++k)
      shift += operands[k] * (decoded.data<float>()[weights.offset(k, column)] - weights.at(k, column));
    bias.data<float>()[column] -= static_cast<float>(shift);
  }
  return bias;
}

}  // namespace sardonyx::quantizer::tuning
