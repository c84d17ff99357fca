#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ops/core/op.h"

namespace sardonyx {

/// Numbered as in the TreeEnsemble operator.
enum class PostTransform { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

PostTransform read_post_transform(AttributeReader& attributes);

/// Some consecutive rows of a float32 or float64 matrix.
struct FeatureRows {
  const Tensor& matrix;
  int64_t first;
  int64_t count;

  /// Calls body(row, features) for each row, counted from `first`, with a span of floats or of doubles.
  template <class Body>
  void for_each(const Body& body) const {
    const int64_t width = matrix.shape().back();
    dispatch_float(matrix.dtype(), [&]<class T>() {
      const std::span<const T> values = matrix.values<T>();
      for (int64_t row = 0; row < count; ++row) body(row, values.subspan((first + row) * width, width));
    });
  }
};

/// A classifier or regressor: it gives each row of features a row of scores and, if it has labels, one of
/// them.
class Predictor : public FloatOp {
 public:
  void infer(ShapeContext& context) const override;
  void compute(KernelContext& context) const final;

  /// Writes the scores before the post transform and, for a classifier, the position of each row's label.
  virtual void predict(const FeatureRows& rows, double* scores, int64_t* classes) const = 0;

  int64_t score_count() const { return score_count_; }
  PostTransform transform() const { return transform_; }
  /// For whole rows.
  void apply_transform(std::span<double> scores) const;
  /// Null if they are omitted.
  Tensor* scores_of(const KernelContext& context) const { return context.optional_output(labels_ ? 1 : 0); }
  /// Does nothing for a regressor.
  void write_labels(const KernelContext& context, std::span<const int64_t> classes) const;

 protected:
  /// The most rows that predict() gets at once.
  static constexpr int64_t kBlockRows = 512;

  /// The position of the best of a row of scores, and of equals the first.
  int64_t best_class(const double* scores) const;

  // Set by the constructors of derived classes.
  PostTransform transform_ = PostTransform::kNone;
  std::optional<Tensor> labels_;
  int64_t score_count_ = 1;
  int64_t feature_count_ = 0;
  bool allows_more_features_ = false;
  /// The rough number of operations for a row.
  int64_t cost_ = 0;
};

}  // namespace sardonyx
