// Linear models and support vector machines.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "ops/core/registry.h"
#include "ops/ml/lookup.h"
#include "ops/ml/predictor.h"

namespace sardonyx {
namespace {

using Vector = std::vector<double>;

/// The sum of term(a[i], b[i]), in independent lanes that the compiler can vectorise.
template <class Term>
double sum_of(const double* a, const double* b, int64_t count, const Term& term) {
  constexpr int kLanes = 8;
  std::array<double, kLanes> lanes{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += term(a[i + lane], b[i + lane]);
  }
  double sum = std::accumulate(lanes.begin(), lanes.end(), 0.0);
  for (; i < count; ++i) sum += term(a[i], b[i]);
  return sum;
}

double dot(const double* a, const double* b, int64_t count) { return sum_of(a, b, count, std::multiplies{}); }

/// How alike two rows of features are.
struct KernelFunction {
  enum class Type { kLinear, kPolynomial, kRadial, kSigmoid };
  Type type = Type::kLinear;
  double gamma = 0;
  double offset = 0;
  double degree = 0;

  static KernelFunction read(AttributeReader& attributes) {
    const auto type = attributes.choice<Type>("kernel_type", {{"LINEAR", Type::kLinear},
                                                              {"POLY", Type::kPolynomial},
                                                              {"RBF", Type::kRadial},
                                                              {"SIGMOID", Type::kSigmoid}});
    const Vector parameters = find_numbers(attributes, {"kernel_params"});
    if (parameters.empty()) return {type};
    require(parameters.size() == 3, "'kernel_params' must have 3 values, but has {}", parameters.size());
    return {type, parameters[0], parameters[1], parameters[2]};
  }

  double operator()(const double* a, const double* b, int64_t count) const {
    if (type == Type::kRadial) {
      return std::exp(-gamma * sum_of(a, b, count, [](double x, double y) { return (x - y) * (x - y); }));
    }
    const double product = dot(a, b, count);
    if (type == Type::kLinear) return product;
    return type == Type::kSigmoid ? std::tanh(gamma * product + offset)
                                  : std::pow(gamma * product + offset, degree);
  }
};

/// A model that compares each row with a list of vectors, and decides from the results.
class VectorModel : public Predictor {
 protected:
  explicit VectorModel(AttributeReader& attributes) { transform_ = read_post_transform(attributes); }

  void read_labels(AttributeReader& attributes) {
    labels_ = get_list(attributes, {"classlabels_strings", "classlabels_ints"});
    score_count_ = labels_->size();
  }

  void set_vectors(AttributeReader& attributes, std::string_view name, int64_t count,
                   KernelFunction kernel = {}) {
    vectors_ = find_numbers(attributes, {name});
    require(count > 0 && !vectors_.empty() && std::ssize(vectors_) % count == 0,
            "the {} values of '{}' do not make {} vectors", vectors_.size(), name, count);
    vector_count_ = count;
    feature_count_ = std::ssize(vectors_) / count;
    cost_ = std::ssize(vectors_);
    kernel_ = kernel;
  }

  /// Writes a row's scores and returns its class.
  virtual int64_t decide(const Vector& similarities, double* scores) const = 0;

 private:
  void predict(const FeatureRows& rows, double* scores, int64_t* classes) const final {
    Vector features;
    Vector similarities(vector_count_);
    rows.for_each([&](int64_t row, auto values) {
      features.assign(values.begin(), values.end());
      for (int64_t i = 0; i < vector_count_; ++i) {
        similarities[i] = kernel_(features.data(), &vectors_[i * feature_count_], feature_count_);
      }
      classes[row] = decide(similarities, scores + row * score_count_);
    });
  }

  Vector vectors_;
  int64_t vector_count_ = 0;
  KernelFunction kernel_;
};

class LinearModel final : public VectorModel {
 public:
  LinearModel(AttributeReader& attributes, bool is_classifier)
      : VectorModel(attributes), intercepts_(find_numbers(attributes, {"intercepts"})) {
    if (is_classifier) {
      read_labels(attributes);
      // It tells how the model was trained; the post transform is what differs.
      attributes.ignore("multi_class");
    } else {
      score_count_ = attributes.get<int64_t>("targets", 1);
    }
    has_one_margin_ = is_classifier && score_count_ == 2 && intercepts_.size() == 1;
    const int64_t count = has_one_margin_ ? 1 : score_count_;
    set_vectors(attributes, "coefficients", count);
    if (intercepts_.empty()) intercepts_.resize(count);
    require(std::ssize(intercepts_) == count, "there are {} scores, but {} intercepts", count,
            intercepts_.size());
  }

 private:
  int64_t decide(const Vector& products, double* scores) const override {
    std::ranges::transform(products, intercepts_, scores, std::plus{});
    if (!has_one_margin_) return best_class(scores);
    const double margin = scores[0];
    const bool is_probability = transform_ == PostTransform::kNone || transform_ == PostTransform::kProbit;
    scores[0] = is_probability ? 1 - margin : -margin;
    scores[1] = margin;
    return margin > 0 ? 1 : 0;
  }

  Vector intercepts_;
  /// Whether one score decides between two classes.
  bool has_one_margin_;
};

Vector read_counted(AttributeReader& attributes, std::string_view name, int64_t count) {
  Vector values = find_numbers(attributes, {name});
  require(std::ssize(values) == count, "'{}' must have {} values, but has {}", name, count, values.size());
  return values;
}

class SvmRegressor final : public VectorModel {
 public:
  explicit SvmRegressor(AttributeReader& attributes)
      : VectorModel(attributes),
        bias_(read_counted(attributes, "rho", 1)[0]),
        is_one_class_(attributes.get<bool>("one_class", false)) {
    const KernelFunction kernel = KernelFunction::read(attributes);
    if (const auto count = attributes.get<int64_t>("n_supports", 0); count != 0) {
      set_vectors(attributes, "support_vectors", count, kernel);
      weights_ = read_counted(attributes, "coefficients", count);
    } else {
      attributes.ignore("support_vectors");
      set_vectors(attributes, "coefficients", 1);
    }
  }

 private:
  int64_t decide(const Vector& similarities, double* scores) const override {
    const double score = dot(similarities.data(), weights_.data(), std::ssize(weights_)) + bias_;
    scores[0] = !is_one_class_ ? score : score > 0 ? 1 : -1;
    return 0;
  }

  Vector weights_{1};
  double bias_;
  bool is_one_class_;
};

/// Turns the chances that class i beats class j into a probability for each class: the second method of Wu,
/// Lin and Weng (2004). It stops as early as LIBSVM does, since models are expected to give LIBSVM's numbers.
void couple_pairs(const Vector& beats, std::span<double> p) {
  const auto n = static_cast<int64_t>(p.size());
  Vector q(n * n);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      if (j == i) continue;
      q[i * n + i] += beats[j * n + i] * beats[j * n + i];
      q[i * n + j] = -beats[j * n + i] * beats[i * n + j];
    }
  }
  Vector qp(n);
  const auto objective = [&] {
    for (int64_t i = 0; i < n; ++i) qp[i] = dot(&q[i * n], p.data(), n);
    return dot(p.data(), qp.data(), n);
  };
  std::ranges::fill(p, 1.0 / static_cast<double>(n));
  const double tolerance = 0.005 / static_cast<double>(n);
  for (int round = 0; round < 100; ++round) {
    double value = objective();
    if (std::ranges::none_of(qp, [&](double x) { return std::abs(x - value) >= tolerance; })) return;
    for (int64_t i = 0; i < n; ++i) {
      const double step = (value - qp[i]) / q[i * n + i];
      p[i] += step;
      for (int64_t j = 0; j < n; ++j) {
        p[j] /= 1 + step;
        qp[j] = (qp[j] + step * q[i * n + j]) / (1 + step);
      }
      value = dot(p.data(), qp.data(), n);
    }
  }
}

/// With support vectors, each pair of classes has a margin and a vote. Without, each class has a linear
/// score.
class SvmClassifier final : public VectorModel {
 public:
  explicit SvmClassifier(AttributeReader& attributes) : VectorModel(attributes) {
    read_labels(attributes);
    class_count_ = score_count_;
    const KernelFunction kernel = KernelFunction::read(attributes);
    for (const int64_t count : attributes.get<Ints>("vectors_per_class", {})) {
      starts_.push_back(starts_.back() + element_count(Shape{count}));
    }
    if (starts_.back() == 0) {
      for (const char* unused : {"support_vectors", "prob_a", "prob_b"}) attributes.ignore(unused);
      set_vectors(attributes, "coefficients", class_count_);
      biases_ = find_numbers(attributes, {"rho"});
      require(!biases_.empty(), "the attribute 'rho' is required");
      return;
    }
    require(class_count_ >= 2 && std::ssize(starts_) == class_count_ + 1,
            "there are {} labels, and {} values in 'vectors_per_class'", class_count_, starts_.size() - 1);
    const int64_t pairs = class_count_ * (class_count_ - 1) / 2;
    set_vectors(attributes, "support_vectors", starts_.back(), kernel);
    weights_ = read_counted(attributes, "coefficients", (class_count_ - 1) * starts_.back());
    biases_ = read_counted(attributes, "rho", pairs);
    const bool has_probabilities = find_list(attributes, {"prob_a"}).has_value();
    slopes_ = read_counted(attributes, "prob_a", has_probabilities ? pairs : 0);
    shifts_ = read_counted(attributes, "prob_b", std::ssize(slopes_));
    if (!has_probabilities && class_count_ > 2) score_count_ = pairs;
  }

 private:
  int64_t decide(const Vector& similarities, double* scores) const override {
    if (weights_.empty()) {
      std::ranges::transform(similarities, scores, [&](double product) { return product + biases_[0]; });
      return best_class(scores);
    }
    const int64_t n = class_count_;
    const auto support = [&](int64_t of_class, int64_t row) {
      const int64_t start = starts_[of_class];
      return dot(similarities.data() + start, weights_.data() + row * starts_.back() + start,
                 starts_[of_class + 1] - start);
    };
    Ints votes(n);
    Vector beats(slopes_.empty() ? 0 : n * n);
    int64_t pair = 0;
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = i + 1; j < n; ++j, ++pair) {
        const double margin = support(i, j - 1) + support(j, i) + biases_[pair];
        ++votes[margin > 0 ? i : j];
        if (slopes_.empty()) {
          scores[pair] = margin;
        } else {
          constexpr double kLeast = 1e-7;
          const double chance = 1 / (1 + std::exp(margin * slopes_[pair] + shifts_[pair]));
          beats[i * n + j] = std::clamp(chance, kLeast, 1 - kLeast);
          beats[j * n + i] = 1 - beats[i * n + j];
        }
      }
    }
    if (!slopes_.empty()) {
      couple_pairs(beats, {scores, static_cast<size_t>(n)});
    } else if (n == 2) {
      scores[1] = scores[0];
      scores[0] = -scores[0];
    }
    return std::ranges::max_element(votes) - votes.begin();
  }

  int64_t class_count_;
  /// Where each class's support vectors begin, and where the last end.
  Ints starts_{0};
  Vector weights_;
  Vector biases_;
  /// For each pair, the sigmoid that turns its margin into a probability.
  Vector slopes_;
  Vector shifts_;
};

const OpRegistration kRegistration{
    {"LinearClassifier", make_op<LinearModel, true>, {PrecisionRole::kKept}, kMlDomain},
    {"LinearRegressor", make_op<LinearModel, false>, {PrecisionRole::kKept}, kMlDomain},
    {"SVMClassifier", make_op<SvmClassifier>, {PrecisionRole::kKept}, kMlDomain},
    {"SVMRegressor", make_op<SvmRegressor>, {PrecisionRole::kKept}, kMlDomain},
};

}  // namespace
}  // namespace sardonyx
