#include "ops/ml/vector_model.h"

#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "ops/ml/lookup.h"

namespace sardonyx {
namespace {

/// The sum of term(a[i], b[i]), in independent lanes that the compiler can vectorise.
template <class T, class Term>
double sum_of(const double* a, const T* b, int64_t count, const Term& term) {
  constexpr int kLanes = 8;
  std::array<double, kLanes> lanes{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += term(a[i + lane], b[i + lane]);
  }
  double sum = i == 0 ? 0 : std::accumulate(lanes.begin(), lanes.end(), 0.0);
  for (; i < count; ++i) sum += term(a[i], b[i]);
  return sum;
}

}  // namespace

double dot_product(const double* a, const double* b, int64_t count) {
  return sum_of(a, b, count, std::multiplies{});
}

KernelFunction KernelFunction::read(AttributeReader& attributes) {
  const auto type = attributes.choice<Type>("kernel_type", {{"LINEAR", Type::kLinear},
                                                            {"POLY", Type::kPolynomial},
                                                            {"RBF", Type::kRadial},
                                                            {"SIGMOID", Type::kSigmoid}});
  const std::vector<double> parameters = find_numbers(attributes, {"kernel_params"});
  if (parameters.empty()) return {.type = type};
  require(parameters.size() == 3, "'kernel_params' must have 3 values, but has {}", parameters.size());
  return {.type = type, .gamma = parameters[0], .offset = parameters[1], .degree = parameters[2]};
}

double KernelFunction::operator()(const double* a, const float* b, int64_t count) const {
  if (type == Type::kRadial)
    return std::exp(-gamma * sum_of(a, b, count, [](double x, double y) { return (x - y) * (x - y); }));
  const double product = sum_of(a, b, count, std::multiplies<double>{});
  if (type == Type::kLinear) return product;
  return type == Type::kSigmoid ? std::tanh(gamma * product + offset)
                                : std::pow(gamma * product + offset, degree);
}

void VectorModel::read_labels(AttributeReader& attributes) {
  labels_ = get_list(attributes, {"classlabels_strings", "classlabels_ints"});
  score_count_ = labels_->size();
}

void VectorModel::read_vectors(AttributeReader& attributes, std::string_view name, int64_t count) {
  const std::vector<double> values = find_numbers(attributes, {name});
  require(count > 0 && !values.empty() && std::ssize(values) % count == 0,
          "the {} values of '{}' do not make {} vectors", values.size(), name, count);
  terms_.vectors.assign(values.begin(), values.end());
  terms_.vector_count = count;
  feature_count_ = std::ssize(values) / count;
  cost_ = std::ssize(values);
}

void VectorModel::predict(const FeatureRows& rows, double* scores, int64_t* classes) const {
  const int64_t count = terms_.vector_count;
  std::vector<double> features;
  std::vector<double> similarities(count);
  std::vector<double> sums(terms_.weights.empty() ? 0 : terms_.sum_count());
  rows.for_each([&](int64_t row, auto values) {
    features.assign(values.begin(), values.end());
    for (int64_t i = 0; i < count; ++i)
      similarities[i] = terms_.kernel(features.data(), &terms_.vectors[i * feature_count_], feature_count_);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const int64_t segment = i / terms_.weight_rows();
      const int64_t start = terms_.starts[segment];
      sums[i] = dot_product(similarities.data() + start,
                            terms_.weights.data() + i % terms_.weight_rows() * count + start,
                            terms_.starts[segment + 1] - start);
    }
    decide((sums.empty() ? similarities : sums).data(), 1, scores + row * score_count_, classes + row);
  });
}

}  // namespace sardonyx
