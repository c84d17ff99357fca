#include "quantizer/tuning/smoothing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "quantizer/coding.h"
#include "quantizer/tuning/channel_groups.h"
#include "quantizer/value_stream.h"

namespace sardonyx::quantizer::tuning {
namespace {

using Floats = std::vector<float>;

constexpr size_t kMostSamples = 32;

struct Channel {
  /// In the first half of the samples, and in all of them.
  Range early, all;
  double squares = 0;
  int64_t nonzeros = 0;
};

struct ValueSummary {
  bool is_image = false;
  std::vector<Channel> channels;
  /// In each channel.
  int64_t count = 0;

  void add(const Tensor& value) {
    if (value.size() == 0) return;
    const auto [outer, length, inner] = split_at_axis(value.shape(), is_image ? 1 : value.rank() - 1);
    channels.resize(length);
    count += outer * inner;
    const float* in = value.data<float>();
    for (int64_t row = 0; row < outer; ++row) {
      for (Channel& channel : channels) {
        Channel seen = channel;
        for (int64_t i = 0; i < inner; ++i, ++in) {
          seen.all = {std::min(seen.all.least, *in), std::max(seen.all.greatest, *in)};
          seen.squares += double{*in} * *in;
          seen.nonzeros += *in != 0 ? 1 : 0;
        }
        channel = seen;
      }
    }
  }

  bool is_usable() const {
    return count > 0 &&
           std::ranges::all_of(channels, [](const Channel& each) { return std::isfinite(each.squares); });
  }
  double power(size_t channel) const { return channels[channel].squares / static_cast<double>(count); }
};

using Summaries = std::map<std::string, ValueSummary>;

Summaries summarize(const Model& model, const std::vector<ChannelGroup>& groups, Samples samples,
                    Workshop& workshop) {
  Summaries summaries;
  for (const ChannelGroup& group : groups) {
    for (const std::string& name : group.rounded_values) summaries[name].is_image = group.is_image;
  }
  std::vector<std::string> names;
  for (const auto& [name, summary] : summaries) names.push_back(name);
  ValueStream stream(model, names, {.threads = workshop.options.threads});
  const size_t count = std::min(samples.size(), kMostSamples);
  for (size_t i = 0; i < count; ++i) {
    workshop.tell("Looking for outliers", i, count);
    stream.run(samples[i * samples.size() / count],
               [&](size_t position, const Tensor& value) { summaries.at(names[position]).add(value); });
    if (i != (count - 1) / 2) continue;
    for (auto& [name, summary] : summaries) {
      for (Channel& channel : summary.channels) channel.early = channel.all;
    }
  }
  return summaries;
}

/// Relative to the greatest, and at least `share` of the median.
Floats with_floor(Floats values, float share) {
  Floats sorted = values;
  std::ranges::sort(sorted);
  const float greatest = std::max(sorted.back(), 1e-30F);
  for (float& value : values)
    value = std::max(std::max(value, share * sorted[sorted.size() / 2]) / greatest, 1e-3F);
  return values;
}

/// Predicts the error that rounding causes in a group's readers, as a share of their results' power.
class ErrorModel {
 public:
  ErrorModel(const ChannelGroup& group, const Summaries& summaries) {
    for (const std::string& name : group.rounded_values) values_.push_back({&summaries.at(name)});
    channels_ = values_.front().summary->channels.size();
    weight_sizes_.resize(channels_);
    std::vector<double> mean_gains(channels_);
    for (const Node* node : group.readers) {
      const Layer layer = current_layer(*node);
      const auto input = std::ranges::find(group.rounded_values, layer.input) - group.rounded_values.begin();
      RoundedValue& value = values_[input];
      value.gains.resize(channels_);
      const std::vector<double> gains = add_reader(layer, *value.summary);
      for (size_t j = 0; j < channels_; ++j) {
        value.gains[j] += gains[j];
        mean_gains[j] += gains[j] / static_cast<double>(group.readers.size());
      }
    }
    // The terms of a sum reach the readers through it.
    for (RoundedValue& value : values_) {
      if (value.gains.empty()) value.gains = mean_gains;
    }
    for (size_t j = 0; j < channels_; ++j) weight_sizes_[j] = static_cast<float>(std::sqrt(mean_gains[j]));
  }

  size_t channels() const { return channels_; }
  const Floats& weight_sizes() const { return weight_sizes_; }

  /// The greatest share that each channel takes of the range of any of the values.
  Floats value_sizes(Range Channel::* range) const {
    Floats sizes(channels_);
    for (const RoundedValue& value : values_) {
      Floats own;
      for (const Channel& channel : value.summary->channels)
        own.push_back(std::max((channel.*range).greatest, -(channel.*range).least));
      own = with_floor(own, 0);
      for (size_t j = 0; j < channels_; ++j) sizes[j] = std::max(sizes[j], own[j]);
    }
    return sizes;
  }

  double error_with(const Floats& factors) const {
    double error = 0;
    for (const RoundedValue& value : values_) error += error_of_value(value, factors);
    for (const Reader& reader : readers_) error += error_of_weights(reader, factors);
    return error;
  }

 private:
  struct RoundedValue {
    const ValueSummary* summary;
    /// How much an error in each channel is amplified.
    std::vector<double> gains;
  };
  struct Reader {
    WeightMatrix weights;
    const ValueSummary* input;
    double output_power;
  };

  std::vector<double> add_reader(const Layer& layer, const ValueSummary& input) {
    const WeightMatrix weights(layer);
    std::vector<double> gains(channels_);
    for (const int64_t column : some_columns(weights)) {
      const int64_t first = weights.operand(0, column);
      for (int64_t k = 0; k < weights.depth; ++k)
        gains[(first + k) / weights.taps] += double{weights.at(k, column)} * weights.at(k, column);
    }
    double output_power = 1e-300;
    for (size_t j = 0; j < channels_; ++j) output_power += gains[j] * input.power(j);
    for (double& gain : gains) gain /= output_power;
    readers_.push_back({weights, &input, output_power});
    return gains;
  }

  static Ints some_columns(const WeightMatrix& weights) {
    Ints columns = iota(std::min(weights.columns, std::max<int64_t>(weights.groups, 64)));
    for (int64_t& column : columns) column = column * weights.columns / std::ssize(columns);
    return columns;
  }

  double error_of_value(const RoundedValue& value, const Floats& factors) const {
    const std::vector<Channel>& channels = value.summary->channels;
    Range range;
    for (size_t j = 0; j < channels_; ++j) {
      range = {std::min(range.least, channels[j].all.least / factors[j]),
               std::max(range.greatest, channels[j].all.greatest / factors[j])};
    }
    double error = 0;
    for (size_t j = 0; j < channels_; ++j) {
      const double step = (double{range.greatest} - range.least) / 255 * factors[j];
      // Zeros are exact, and at worst a number becomes zero.
      const double share =
          static_cast<double>(channels[j].nonzeros) / static_cast<double>(value.summary->count);
      error += value.gains[j] * std::min(share * step * step / 12, value.summary->power(j));
    }
    return error;
  }

  static double error_of_weights(const Reader& reader, const Floats& factors) {
    constexpr double kLeftByFeedback = 0.5;
    const WeightMatrix& weights = reader.weights;
    double error = 0;
    for (const int64_t column : some_columns(weights)) {
      float greatest = 0;
      double input_power = 0;
      for (int64_t k = 0, j = weights.operand(0, column) / weights.taps; k < weights.depth; ++j) {
        input_power += static_cast<double>(weights.taps) * reader.input->power(j) / (factors[j] * factors[j]);
        for (int64_t tap = 0; tap < weights.taps; ++tap, ++k)
          greatest = std::max(greatest, std::abs(weights.at(k, column)) * factors[j]);
      }
      const double step = greatest / 64.0;
      error += step * step / 12 * input_power;
    }
    return kLeftByFeedback * error / reader.output_power;
  }

  size_t channels_;
  std::vector<RoundedValue> values_;
  std::vector<Reader> readers_;
  Floats weight_sizes_;
};

/// A channel's factor is (its size)^value_power / (the size of its weights)^weight_power.
struct Blend {
  float value_power;
  float weight_power;
  /// As for with_floor().
  float floor;

  Floats factors(const ErrorModel& model, Range Channel::* range) const {
    Floats factors = with_floor(model.value_sizes(range), floor);
    const Floats weights = with_floor(model.weight_sizes(), 0.25F);
    for (size_t j = 0; j < factors.size(); ++j)
      factors[j] = std::pow(factors[j], value_power) / std::pow(weights[j], weight_power);
    return factors;
  }
};

/// Each blend is fitted to half of the samples and judged on all, since new data brings new extremes.
std::optional<Floats> choose_factors(const ChannelGroup& group, const Summaries& summaries) {
  const ErrorModel model(group, summaries);
  // A Mul takes time, so it must gain more.
  double least_error = model.error_with(Floats(model.channels(), 1)) * (group.sources.empty() ? 0.7 : 0.95);
  std::optional<Blend> best;
  for (const float power : {0.25F, 0.5F, 0.75F, 1.0F}) {
    for (const Blend& blend : {Blend{power, 0, 0.25F}, {power, 0, 1}, {power, 1 - power, 0.25F}}) {
      const double error = model.error_with(blend.factors(model, &Channel::early));
      if (error < least_error) {
        least_error = error;
        best = blend;
      }
    }
  }
  return best ? std::optional(best->factors(model, &Channel::all)) : std::nullopt;
}

}  // namespace

void smooth_channels(Model& model, Samples samples, Workshop& workshop) {
  const std::vector<ChannelGroup> groups = find_channel_groups(model, find_units(model, true));
  if (groups.empty()) return;
  const Summaries summaries = summarize(model, groups, samples, workshop);
  for (const ChannelGroup& group : groups) {
    workshop.tell("Moving outliers into weights", &group - groups.data(), groups.size());
    const auto is_usable = [&](const std::string& name) { return summaries.at(name).is_usable(); };
    if (!std::ranges::all_of(group.rounded_values, is_usable)) continue;
    if (const std::optional<Floats> factors = choose_factors(group, summaries))
      move_into_weights(group, *factors, model.opsets.at(""));
  }
  refresh(model);
}

}  // namespace sardonyx::quantizer::tuning
