// Linear models and support vector machines.

#include <algorithm>
#include <cmath>

#include "ops/core/registry.h"
#include "ops/ml/lookup.h"
#include "ops/ml/vector_model.h"

namespace sardonyx {
namespace {

using Vector = std::vector<double>;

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
    read_vectors(attributes, "coefficients", count);
    if (intercepts_.empty()) intercepts_.resize(count);
    require(std::ssize(intercepts_) == count, "there are {} scores, but {} intercepts", count,
            intercepts_.size());
  }

  const Vector* intercepts() const override { return has_one_margin_ ? nullptr : &intercepts_; }

  void decide(const double* sums, int64_t rows, double* scores, int64_t* classes) const override {
    const bool is_probability = transform_ == PostTransform::kNone || transform_ == PostTransform::kProbit;
    for (int64_t row = 0; row < rows; ++row, sums += intercepts_.size(), scores += score_count_) {
      std::transform(intercepts_.begin(), intercepts_.end(), sums, scores, std::plus{});
      const double margin = scores[0];
      classes[row] = has_one_margin_ ? int64_t{margin > 0} : best_class(scores);
      if (!has_one_margin_) continue;
      scores[0] = is_probability ? 1 - margin : -margin;
      scores[1] = margin;
    }
  }

 private:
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
      read_vectors(attributes, "support_vectors", count);
      terms_.kernel = kernel;
      terms_.weights = read_counted(attributes, "coefficients", count);
      terms_.starts = {0, count};
    } else {
      attributes.ignore("support_vectors");
      read_vectors(attributes, "coefficients", 1);
    }
  }

  void decide(const double* sums, int64_t rows, double* scores, int64_t* classes) const override {
    for (int64_t row = 0; row < rows; ++row) {
      scores[row] = sums[row] + bias_;
      if (is_one_class_) scores[row] = scores[row] > 0 ? 1 : -1;
      classes[row] = 0;
    }
  }

 private:
  double bias_;
  bool is_one_class_;
};

/// Turns the chances that class i beats class j into a probability for each class: the second method of Wu,
/// Lin and Weng (2004). It stops as early as LIBSVM does, since models are expected to give LIBSVM's numbers.
void couple_pairs(const Vector& beats, std::span<double> p, Vector& workspace) {
  const auto n = static_cast<int64_t>(p.size());
  workspace.assign(n * n + n, 0);
  const std::span<double> q = std::span(workspace).first(n * n);
  const std::span<double> qp = std::span(workspace).last(n);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      if (j == i) continue;
      q[i * n + i] += beats[j * n + i] * beats[j * n + i];
      q[i * n + j] = -beats[j * n + i] * beats[i * n + j];
    }
  }
  const auto objective = [&] {
    for (int64_t i = 0; i < n; ++i) qp[i] = dot_product(&q[i * n], p.data(), n);
    return dot_product(p.data(), qp.data(), n);
  };
  std::ranges::fill(p, 1.0 / static_cast<double>(n));
  const double tolerance = 0.005 / static_cast<double>(n);
  for (int round = 0; round < 100; ++round) {
    double value = objective();
    if (std::ranges::none_of(qp, [&](double x) { return std::abs(x - value) >= tolerance; })) return;
    for (int64_t i = 0; i < n; ++i) {
      const double step = (value - qp[i]) / q[i * n + i];
      p[i] += step;
      const double shrinking = 1 / (1 + step);
      for (int64_t j = 0; j < n; ++j) {
        p[j] *= shrinking;
        qp[j] = (qp[j] + step * q[i * n + j]) * shrinking;
      }
      value = dot_product(p.data(), qp.data(), n);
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
    Ints starts{0};
    for (const int64_t count : attributes.get<Ints>("vectors_per_class", {}))
      starts.push_back(starts.back() + element_count(Shape{count}));
    if (starts.back() == 0) {
      for (const char* unused : {"support_vectors", "prob_a", "prob_b"}) attributes.ignore(unused);
      read_vectors(attributes, "coefficients", class_count_);
      biases_ = find_numbers(attributes, {"rho"});
      require(!biases_.empty(), "the attribute 'rho' is required");
      biases_.assign(class_count_, double{biases_[0]});
      return;
    }
    require(class_count_ >= 2 && std::ssize(starts) == class_count_ + 1,
            "there are {} labels, and {} values in 'vectors_per_class'", class_count_, starts.size() - 1);
    const int64_t pairs = class_count_ * (class_count_ - 1) / 2;
    read_vectors(attributes, "support_vectors", starts.back());
    terms_.kernel = kernel;
    terms_.weights = read_counted(attributes, "coefficients", (class_count_ - 1) * starts.back());
    terms_.starts = std::move(starts);
    biases_ = read_counted(attributes, "rho", pairs);
    const bool has_probabilities = find_list(attributes, {"prob_a"}).has_value();
    slopes_ = read_counted(attributes, "prob_a", has_probabilities ? pairs : 0);
    shifts_ = read_counted(attributes, "prob_b", std::ssize(slopes_));
    if (!has_probabilities && class_count_ > 2) score_count_ = pairs;
  }

  const Vector* intercepts() const override { return terms_.weights.empty() ? &biases_ : nullptr; }

  void decide(const double* sums, int64_t rows, double* scores, int64_t* classes) const override {
    const int64_t sum_count = terms_.sum_count();
    Ballot ballot{.votes = Ints(class_count_),
                  .beats = Vector(slopes_.empty() ? 0 : class_count_ * class_count_)};
    for (int64_t row = 0; row < rows; ++row, sums += sum_count, scores += score_count_) {
      if (terms_.weights.empty()) {
        std::transform(biases_.begin(), biases_.end(), sums, scores, std::plus{});
        classes[row] = best_class(scores);
      } else {
        classes[row] = vote(sums, scores, ballot);
      }
    }
  }

 private:
  /// Memory that all rows use.
  struct Ballot {
    Ints votes;
    Vector beats;
    Vector workspace;
  };

  /// Each class has a sum for each of the others.
  int64_t vote(const double* sums, double* scores, Ballot& ballot) const {
    const int64_t n = class_count_;
    auto& [votes, beats, workspace] = ballot;
    std::ranges::fill(votes, 0);
    int64_t pair = 0;
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = i + 1; j < n; ++j, ++pair) {
        const double margin = sums[i * (n - 1) + j - 1] + sums[j * (n - 1) + i] + biases_[pair];
        votes[i] += int64_t{margin > 0};
        votes[j] += int64_t{!(margin > 0)};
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
      couple_pairs(beats, {scores, static_cast<size_t>(n)}, workspace);
    } else if (n == 2) {
      scores[1] = scores[0];
      scores[0] = -scores[0];
    }
    return std::ranges::max_element(votes) - votes.begin();
  }

  int64_t class_count_;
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
