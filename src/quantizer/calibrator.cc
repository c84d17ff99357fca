#include <cmath>

#include "base/convert.h"
#include "base/dtype.h"
#include "quantizer/statistics.h"
#include "quantizer/value_stream.h"
#include "sardonyx/tools/quantizer.h"

namespace sardonyx {
namespace {

using quantizer::Histogram;
using quantizer::Range;

struct ValueStatistics {
  bool is_seen = false;
  /// NaN for good, once a run has had NaN. Nothing while all the tensors have been empty.
  std::optional<Range> extremes;
  double sum_of_least = 0;
  double sum_of_greatest = 0;
  double summed_runs = 0;
  Histogram histogram;

  bool is_finite() const {
    return extremes && std::isfinite(extremes->least) && std::isfinite(extremes->greatest);
  }

  void add(Range found) {
    const Range old = extremes.value_or(found);
    // With NaN on the left, these keep it.
    extremes = std::isnan(found.least)
                   ? found
                   : Range{std::min(old.least, found.least), std::max(old.greatest, found.greatest)};
    sum_of_least += found.least;
    sum_of_greatest += found.greatest;
    ++summed_runs;
  }
};

bool has_nan(const Value& value) {
  if (!value.is_tensor() || !is_float(value.tensor().dtype())) return false;
  const Tensor floats = converted(value.tensor(), DType::kFloat32);
  return std::isnan(quantizer::find_extremes(floats.values<float>()).value_or(Range{}).least);
}

}  // namespace

struct Calibrator::State {
  quantizer::ValueStream stream;
  std::vector<std::string> names;
  bool keeps_histograms;
  std::vector<ValueStatistics> values;
  int64_t runs = 0;

  /// `choose` gets only values whose extremes are finite.
  ValueRanges ranges(FunctionRef<Range(const ValueStatistics&)> choose) const {
    ValueRanges found;
    for (size_t i = 0; i < names.size(); ++i) {
      if (!values[i].is_seen) continue;
      const Range range = values[i].is_finite() ? choose(values[i]) : values[i].extremes.value_or(Range{});
      found[names[i]] = {range.least, range.greatest};
    }
    return found;
  }
};

Calibrator::Calibrator(const QuantizableModel& model, std::vector<std::string> values, bool keeps_histograms)
    : state_(std::make_shared<State>(
          State{{*model.model_, values, {.allows_any_layout = true}}, std::move(values), keeps_histograms})) {
  state_->values.resize(state_->names.size());
}

const Session& Calibrator::session() const { return state_->stream.session(); }

void Calibrator::add(std::span<const Value> feeds, const RunOptions& options) {
  State& state = *state_;
  const std::vector<Port>& inputs = session().inputs();
  for (size_t i = 0; i < std::min(feeds.size(), inputs.size()); ++i) {
    if (has_nan(feeds[i])) {
      fail(ErrorCode::kInvalidArgument,
           "The calibration data has NaN in the input '{}' of sample {}, counting from 0.", inputs[i].name,
           state.runs);
    }
  }
  const std::string* first_with_nan = nullptr;
  const auto visit = [&](size_t position, const Tensor& tensor) {
    ValueStatistics& value = state.values[position];
    value.is_seen = true;
    const std::optional<Range> found = quantizer::find_extremes(tensor.values<float>());
    if (!found) return;
    if (std::isnan(found->least) && !first_with_nan) first_with_nan = &state.names[position];
    value.add(*found);
    if (state.keeps_histograms && value.is_finite()) value.histogram.add(tensor.values<float>(), *found);
  };
  const std::vector<Value> outputs = state.stream.run_by_index(feeds, visit, options);
  // Some models make NaN on purpose, and replace it afterwards.
  if (first_with_nan && std::ranges::any_of(outputs, has_nan)) {
    fail(ErrorCode::kInvalidArgument,
         "Sample {} of the calibration data, counting from 0, makes the model give NaN, from '{}' on.",
         state.runs, *first_with_nan);
  }
  ++state.runs;
}

ValueRanges Calibrator::extremes() const {
  return state_->ranges([](const ValueStatistics& value) { return *value.extremes; });
}

ValueRanges Calibrator::take_mean_extremes() {
  ValueRanges means = state_->ranges([](const ValueStatistics& value) {
    if (value.summed_runs == 0) return *value.extremes;
    return Range{static_cast<float>(value.sum_of_least / value.summed_runs),
                 static_cast<float>(value.sum_of_greatest / value.summed_runs)};
  });
  for (ValueStatistics& value : state_->values)
    value.sum_of_least = value.sum_of_greatest = value.summed_runs = 0;
  return means;
}

ValueRanges Calibrator::percentile_ranges(double percentile, bool is_symmetric) const {
  require(state_->keeps_histograms, "Percentiles need histograms.");
  return state_->ranges([&](const ValueStatistics& value) {
    return percentile_range(value.histogram, percentile, is_symmetric);
  });
}

ValueRanges Calibrator::entropy_ranges(int64_t bins, int64_t levels) const {
  require(state_->keeps_histograms, "Entropy needs histograms.");
  return state_->ranges(
      [&](const ValueStatistics& value) { return entropy_range(value.histogram, bins, levels); });
}

}  // namespace sardonyx
