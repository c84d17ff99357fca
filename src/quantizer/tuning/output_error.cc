#include "quantizer/tuning/output_error.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/convert.h"
#include "base/dtype.h"

namespace sardonyx::quantizer::tuning {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

Tensor root_probabilities(const Tensor& logits) {
  Tensor roots = converted(logits, DType::kFloat32);
  const size_t width = roots.rank() == 0 ? 1 : roots.dim(-1);
  for (std::span<float> rest = roots.values<float>(); !rest.empty(); rest = rest.subspan(width)) {
    const std::span<float> row = rest.first(width);
    const float greatest = std::ranges::max(row);
    double total = 0;
    for (float& each : row) {
      each = std::exp((each - greatest) / 2);
      total += double{each} * each;
    }
    const auto inverse = static_cast<float>(1 / std::sqrt(total));
    for (float& each : row) each *= inverse;
  }
  return roots;
}

int64_t count_differences(const Tensor& a, const Tensor& b) {
  int64_t count = 0;
  const size_t size = element_size(a.dtype());
  for (int64_t i = 0; i < a.size(); ++i) {
    const bool is_same =
        a.dtype() == DType::kString
            ? a.data<std::string>()[i] == b.data<std::string>()[i]
            : std::equal(a.bytes() + i * size, a.bytes() + (i + 1) * size, b.bytes() + i * size);
    count += is_same ? 0 : 1;
  }
  return count;
}

}  // namespace

std::vector<std::string> judged_outputs(const Model& model, const TuningOptions& options) {
  if (!options.token_scores.empty()) return {options.token_scores};
  std::vector<std::string> names;
  for (const GraphOutput& output : model.graph.outputs()) names.push_back(output.name);
  return names;
}

std::vector<Value> run_for_judging(const Session& session, const Sample& sample,
                                   const std::vector<std::string>& outputs, const TuningOptions& options) {
  std::vector<Value> results = session.run(sample, outputs);
  if (!options.token_scores.empty()) results.front() = root_probabilities(results.front().tensor());
  return results;
}

void OutputError::add(const std::vector<Value>& expected, const std::vector<Value>& actual) {
  tallies_.resize(expected.size());
  for (size_t i = 0; i < expected.size(); ++i) tallies_[i].add(expected[i], actual[i]);
}

size_t OutputError::worst_output() const {
  return std::ranges::max_element(tallies_, {}, &Tally::error) - tallies_.begin();
}

void OutputError::Tally::add(const Value& expected, const Value& actual) {
  using enum Value::Kind;
  const auto count_items = [&](int64_t all, int64_t wrong) {
    items += static_cast<double>(all);
    wrong_items += static_cast<double>(wrong);
  };
  if (expected.kind() != actual.kind()) return count_items(1, 1);
  if (expected.kind() == kMap) return add(expected.map_values(), actual.map_values());
  if (expected.kind() == kSequence) {
    if (expected.items().size() != actual.items().size()) return count_items(1, 1);
    for (size_t i = 0; i < expected.items().size(); ++i) add(expected.items()[i], actual.items()[i]);
  }
  if (!expected.is_tensor()) return;
  const Tensor& wanted = expected.tensor();
  const Tensor& given = actual.tensor();
  const int64_t size = std::max(wanted.size(), given.size());
  if (wanted.shape() != given.shape()) return count_items(size, size);
  if (!is_float(wanted.dtype())) return count_items(size, count_differences(wanted, given));
  count_items(size, 0);
  add_floats(converted(wanted, DType::kFloat32), converted(given, DType::kFloat32));
}

void OutputError::Tally::add_floats(const Tensor& expected, const Tensor& actual) {
  const float* given = actual.data<float>();
  for (const double wanted : expected.values<float>()) {
    const double value = *given++;
    if (std::isfinite(wanted) && std::isfinite(value)) {
      count += 1;
      sum += wanted;
      squares += wanted * wanted;
      squared_errors += (value - wanted) * (value - wanted);
    } else if (wanted != value && !(std::isnan(wanted) && std::isnan(value))) {
      squared_errors = kUnbounded;
    }
  }
}

double OutputError::Tally::error() const {
  const double share = items > 0 ? wrong_items / items : 0;
  if (squared_errors == 0) return share;
  if (squares == 0) return kUnbounded;
  // An output that hardly varies is measured against a hundredth of its size.
  const double variation = std::max(squares - sum * sum / count, 1e-4 * squares);
  return std::max(std::sqrt(squared_errors / variation), share);
}

}  // namespace sardonyx::quantizer::tuning
