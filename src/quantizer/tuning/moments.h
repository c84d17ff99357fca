#pragma once

#include <optional>
#include <random>
#include <vector>

#include "base/platform/thread_pool.h"
#include "base/shape.h"
#include "quantizer/tuning/units.h"

namespace sardonyx::quantizer::tuning {

/// How the rounding error of one weight is best made up for by those that are rounded after it.
struct Feedback {
  /// The rows of the weights, in the reverse of the order in which they are rounded.
  Ints order;
  /// A square matrix in that order. Right of its diagonal, row i has the share that row i takes of each
  /// error.
  std::vector<float> shares;
  /// For each row of the weights, what a squared error costs that is left after this.
  std::vector<float> costs;
};

/// The means and the mean products of the numbers that a layer's weights multiply.
class Moments {
 public:
  /// The memory that it takes.
  static int64_t bytes_for(const Layer& layer);

  /// It takes a sample of the rows of each input, so that the work is bounded for `input_count` of them.
  Moments(const Layer& layer, int64_t input_count);

  void add(const Layer& layer, const Tensor& input, ThreadPool& pool);

  /// By WeightMatrix::operand(). Empty if no row was seen.
  std::vector<double> means() const;
  /// Nothing if there is too little to go by. It uses up the products.
  std::optional<Feedback> take_feedback(ThreadPool& pool);

 private:
  /// Where the next row goes, as a column of `pending_`.
  float* next_row(ThreadPool& pool);
  void flush(ThreadPool& pool);
  Ints choose_rows(int64_t count);
  void add_windows(const Layer& layer, const Tensor& image, ThreadPool& pool);

  int64_t width_;
  int64_t rows_per_input_;
  int64_t row_count_ = 0;
  int64_t pending_count_ = 0;
  std::vector<float> pending_;
  std::vector<double> sums_;
  /// The upper triangle of a square. Empty for a layer that gets no feedback.
  std::vector<float> products_;
  std::minstd_rand random_;
};

}  // namespace sardonyx::quantizer::tuning
