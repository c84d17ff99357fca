#pragma once

#include <string_view>
#include <vector>

#include "ops/ml/predictor.h"

namespace sardonyx {

/// The sum of a[i] * b[i].
double dot_product(const double* a, const double* b, int64_t count);

/// How alike two rows of features are.
struct KernelFunction {
  enum class Type { kLinear, kPolynomial, kRadial, kSigmoid };

  static KernelFunction read(AttributeReader& attributes);
  double operator()(const double* a, const float* b, int64_t count) const;

  Type type = Type::kLinear;
  double gamma = 0;
  double offset = 0;
  double degree = 0;
};

/// A linear model or a support vector machine. It compares each row with a list of vectors, forms some sums
/// of the results, and decides from those.
class VectorModel : public Predictor {
 public:
  struct Terms {
    int64_t segments() const { return std::ssize(starts) - 1; }
    int64_t weight_rows() const { return std::ssize(weights) / vector_count; }
    int64_t sum_count() const { return weights.empty() ? vector_count : segments() * weight_rows(); }

    /// [vector_count, features]
    std::vector<float> vectors;
    int64_t vector_count = 0;
    KernelFunction kernel;
    /// Rows with a weight for each vector. Each segment of the vectors has a sum for each row. Without
    /// weights, each result is a sum.
    std::vector<double> weights;
    /// Where each segment begins, and where the last ends.
    Ints starts;
  };

  const Terms& terms() const { return terms_; }
  /// What to add to the sums, if that gives the scores and the best score gives the class. Otherwise null.
  virtual const std::vector<double>* intercepts() const { return nullptr; }
  /// As predict(), from rows of sums.
  virtual void decide(const double* sums, int64_t rows, double* scores, int64_t* classes) const = 0;
  void predict(const FeatureRows& rows, double* scores, int64_t* classes) const final;

 protected:
  explicit VectorModel(AttributeReader& attributes) { transform_ = read_post_transform(attributes); }

  void read_labels(AttributeReader& attributes);
  void read_vectors(AttributeReader& attributes, std::string_view name, int64_t count);

  Terms terms_;
};

}  // namespace sardonyx
