#include "ops/ml/predictor.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/convert.h"
#include "ops/ml/lookup.h"

namespace sardonyx {
namespace {

/// The quantile of the standard normal distribution.
double probit(double p) {
  if (p > 0.5) return -probit(1 - p);
  if (p == 0.5) return 0;
  if (!(p > 0)) return p == 0 ? -HUGE_VAL : NAN;
  // Newton's method on the logarithm of the distribution, which is concave, rises to the root from below.
  double x = -std::sqrt(-2 * std::log(p));
  for (int step = 0; step < 6; ++step) {
    const double mass = std::erfc(-x / std::numbers::sqrt2) / 2;
    const double density = std::exp(-x * x / 2) * std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    x -= std::log(mass / p) * mass / density;
  }
  return x;
}

void softmax(std::span<double> scores, bool keeps_zeros) {
  constexpr double kNearlyZero = 1e-7;
  const auto counts = [&](double score) { return !keeps_zeros || !(std::abs(score) <= kNearlyZero); };
  double largest = -HUGE_VAL;
  for (const double score : scores) largest = counts(score) ? std::max(largest, score) : largest;
  double sum = 0;
  for (double& score : scores) sum += score = counts(score) ? std::exp(score - largest) : 0;
  for (double& score : scores) score = sum == 0 ? 1.0 / static_cast<double>(scores.size()) : score / sum;
}

}  // namespace

PostTransform read_post_transform(AttributeReader& attributes) {
  using enum PostTransform;
  return attributes.choice<PostTransform>("post_transform", {{"NONE", kNone},
                                                             {"SOFTMAX", kSoftmax},
                                                             {"LOGISTIC", kLogistic},
                                                             {"SOFTMAX_ZERO", kSoftmaxZero},
                                                             {"PROBIT", kProbit}});
}

void Predictor::infer(ShapeContext& context) const {
  const size_t scores = labels_ ? 1 : 0;
  if (labels_) context.set_dtype(0, labels_->dtype());
  context.set_dtype(scores, DType::kFloat32);
  const Dims shape = context.input(0).shape.value_or(unknown_dims(2));
  require(shape.size() == 1 || shape.size() == 2,
          "the input must have the shape [features] or [rows, features]");
  if (shape.back().is_known()) {
    const int64_t given = shape.back().value();
    require(given == feature_count_ || (allows_more_features_ && given > feature_count_),
            "the model needs {} features, but is given {}", feature_count_, given);
  }
  const Dim rows = shape.size() == 1 ? Dim(1) : shape[0];
  if (labels_) context.set_shape(0, {rows});
  context.set_shape(scores, {rows, score_count_});
}

void Predictor::compute(KernelContext& context) const {
  const Tensor& input = context.input(0);
  const Tensor matrix = is_float(input.dtype()) ? input : converted(input, DType::kFloat32);
  const int64_t rows = matrix.rank() == 1 ? 1 : matrix.dim(0);
  Tensor* output = scores_of(context);
  Ints classes(rows);
  context.pool().for_ranges(rows, cost_, [&](int64_t begin, int64_t end) {
    std::vector<double> scores;
    for (int64_t first = begin; first < end; first += kBlockRows) {
      const int64_t count = std::min(kBlockRows, end - first);
      scores.resize(count * score_count_);
      predict({matrix, first, count}, scores.data(), &classes[first]);
      if (!output) continue;
      apply_transform(scores);
      dispatch_float(output->dtype(),
                     [&]<class T>() { std::ranges::copy(scores, output->data<T>() + first * score_count_); });
    }
  });
  write_labels(context, classes);
}

void Predictor::apply_transform(std::span<double> scores) const {
  if (transform_ == PostTransform::kLogistic) {
    for (double& score : scores) score = 1 / (1 + std::exp(-score));
  } else if (transform_ == PostTransform::kProbit) {
    for (double& score : scores) score = probit(score);
  } else if (transform_ != PostTransform::kNone) {
    for (size_t start = 0; start < scores.size(); start += score_count_)
      softmax(scores.subspan(start, score_count_), transform_ == PostTransform::kSoftmaxZero);
  }
}

void Predictor::write_labels(const KernelContext& context, std::span<const int64_t> classes) const {
  if (labels_ && context.has_output(0)) pick(*labels_, labels_->size(), classes, context.output(0));
}

int64_t Predictor::best_class(const double* scores) const {
  // Compared as the float32 values that the caller sees, so that the label agrees with them.
  const auto is_less = [](double a, double b) { return static_cast<float>(a) < static_cast<float>(b); };
  return std::max_element(scores, scores + score_count_, is_less) - scores;
}

}  // namespace sardonyx
