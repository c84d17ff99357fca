#include "quantizer/tuning/moments.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/nn/conv.h"
#include "quantizer/tuning/linear_algebra.h"

namespace sardonyx::quantizer::tuning {
namespace {

/// Rows wait until there are enough for an efficient product. Not a power of two, at which they would
/// compete for the same lines of the cache.
constexpr int64_t kPendingRows = 240;
constexpr int64_t kLeastWantedRows = 16384;
constexpr int64_t kGreatestFeedbackDepth = 20000;

bool gets_feedback(const WeightMatrix& weights) {
  return weights.groups == 1 && weights.depth <= kGreatestFeedbackDepth;
}

}  // namespace

int64_t Moments::bytes_for(const Layer& layer) {
  const WeightMatrix weights(layer);
  const int64_t row = kPendingRows + (gets_feedback(weights) ? weights.depth : 0);
  return weights.groups * weights.depth * row * int64_t{sizeof(float)};
}

Moments::Moments(const Layer& layer, int64_t input_count) {
  const WeightMatrix weights(layer);
  const bool has_products = gets_feedback(weights);
  width_ = weights.groups * weights.depth;
  rows_per_input_ =
      ceil_div(has_products ? std::max(kLeastWantedRows, 4 * width_) : kLeastWantedRows / 4, input_count);
  pending_.resize(width_ * kPendingRows);
  sums_.resize(width_);
  products_.resize(has_products ? width_ * width_ : 0);
}

/// One from each of equal stretches, and not at a fixed stride, which could keep to one column of an image.
Ints Moments::choose_rows(int64_t count) {
  Ints rows(std::min(count, rows_per_input_));
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const int64_t begin = count * i / std::ssize(rows);
    const int64_t end = count * (i + 1) / std::ssize(rows);
    rows[i] = begin + static_cast<int64_t>(random_()) % (end - begin);
  }
  return rows;
}

float* Moments::next_row(ThreadPool& pool) {
  if (pending_count_ == kPendingRows) flush(pool);
  ++row_count_;
  return &pending_[pending_count_++];
}

void Moments::flush(ThreadPool& pool) {
  if (pending_count_ == 0) return;
  const MatrixView columns{pending_.data(), width_, pending_count_, kPendingRows};
  if (!products_.empty())
    add_upper_product({products_.data(), width_, width_, width_}, columns, columns, pool);
  for (int64_t k = 0; k < width_; ++k)
    sums_[k] += std::reduce(columns.row(k), columns.row(k) + pending_count_, 0.0);
  pending_count_ = 0;
}

void Moments::add(const Layer& layer, const Tensor& input, ThreadPool& pool) {
  if (input.size() == 0) return;
  if (is_conv(layer)) return add_windows(layer, input, pool);
  require(input.rank() > 0 && input.dim(-1) == width_, "The input of '{}' does not fit its weights.",
          layer.name);
  for (const int64_t row : choose_rows(input.size() / width_)) {
    const float* values = input.data<float>() + row * width_;
    float* out = next_row(pool);
    for (int64_t k = 0; k < width_; ++k) out[k * kPendingRows] = values[k];
  }
}

void Moments::add_windows(const Layer& layer, const Tensor& image, ThreadPool& pool) {
  const int64_t taps = WeightMatrix(layer).taps;
  require(image.rank() == layer.weights.rank() && image.dim(1) * taps == width_,
          "The input of '{}' does not fit its weights.", layer.name);
  const Window window = layer.node->as<Conv>()->window.resolve(spatial_axes(image.shape()),
                                                               spatial_axes(layer.weights.shape()));
  const int64_t positions = element_count(window.output);
  const int64_t plane = element_count(window.input);
  const int64_t channels = image.dim(1);
  const Ints output_strides = strides_of(window.output);
  Ints tap_index(window.rank());
  for (const int64_t row : choose_rows(image.dim(0) * positions)) {
    const float* sample = image.data<float>() + row / positions * channels * plane;
    float* out = next_row(pool);
    for (int64_t tap = 0; tap < taps; ++tap, next_index(tap_index, window.kernel)) {
      int64_t offset = 0;
      bool is_inside = true;
      for (size_t axis = 0; axis < window.rank(); ++axis) {
        const int64_t place = row / output_strides[axis] % window.output[axis] * window.strides[axis] +
                              tap_index[axis] * window.dilations[axis] - window.pads_begin[axis];
        is_inside &= place >= 0 && place < window.input[axis];
        offset = offset * window.input[axis] + place;
      }
      for (int64_t channel = 0; channel < channels; ++channel)
        out[(channel * taps + tap) * kPendingRows] = is_inside ? sample[channel * plane + offset] : 0;
    }
  }
}

std::vector<double> Moments::means() const {
  std::vector<double> means(row_count_ > 0 ? width_ : 0);
  for (int64_t k = 0; k < std::ssize(means); ++k) {
    const float* pending = &pending_[k * kPendingRows];
    means[k] = std::reduce(pending, pending + pending_count_, sums_[k]) / static_cast<double>(row_count_);
  }
  return means;
}

std::optional<Feedback> Moments::take_feedback(ThreadPool& pool) {
  flush(pool);
  if (products_.empty()) return std::nullopt;
  const std::vector<float> products = std::exchange(products_, {});
  const auto product = [&](int64_t i, int64_t j) {
    return products[std::min(i, j) * width_ + std::max(i, j)];
  };

  // The rows with the largest inputs are rounded first, while the most others can make up for them.
  Feedback feedback{iota(width_), std::vector<float>(products.size()), std::vector<float>(width_)};
  const Ints& order = feedback.order;
  std::ranges::stable_sort(feedback.order, {}, [&](int64_t k) { return product(k, k); });
  const float greatest = product(order.back(), order.back());
  if (!std::isnormal(greatest)) return std::nullopt;

  // Chance correlations are damped, the more the fewer rows there were. So are those of inputs that were
  // seldom seen, which may be larger in other data.
  const float damping = 0.01F + 0.25F * static_cast<float>(width_) / static_cast<float>(row_count_);
  const float typical = std::max(product(order[width_ / 2], order[width_ / 2]) / greatest, 1e-8F);
  const MatrixView factor{feedback.shares.data(), width_, width_, width_};
  pool.for_ranges(width_, 8 * width_, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      for (int64_t j = i; j < width_; ++j) factor.row(i)[j] = product(order[i], order[j]) / greatest;
      factor.row(i)[i] += damping * (factor.row(i)[i] + typical) / 2;
    }
  });
  factor_cholesky(factor, pool);
  for (int64_t i = 0; i < width_; ++i) {
    const float pivot = factor.row(i)[i];
    if (!std::isnormal(pivot)) return std::nullopt;
    feedback.costs[order[i]] = pivot * pivot;
    for (int64_t j = i; j < width_; ++j) factor.row(i)[j] /= pivot;
  }
  return feedback;
}

}  // namespace sardonyx::quantizer::tuning
