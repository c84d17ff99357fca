#include "quantizer/tuning/calibration.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>

#include "base/copy.h"
#include "base/error.h"
#include "quantizer/statistics.h"
#include "quantizer/tuning/channel_groups.h"
#include "quantizer/tuning/rounding.h"
#include "quantizer/value_stream.h"

namespace sardonyx::quantizer::tuning {
namespace {

/// If the moments of all layers take more, the samples are run several times.
constexpr int64_t kMostMomentBytes = int64_t{1} << 30;

/// An x86 processor without VNNI adds two products of bytes in 16 bits. Weights up to this never overflow
/// that, so the file is accurate in any runtime, and fastest in ours.
constexpr int kSafeWeight = 64;

struct Layout {
  Form form;
  CodeGrid grid;
};

Layout blocks_of(int bits, const Layer& layer) {
  const int64_t depth = WeightMatrix(layer).depth;
  if (bits == 4) return {Form::kBlocks, {DType::kUInt4, 0, 15, true, 32}};
  return {Form::kBlocks, {DType::kUInt8, 1, 255, false, depth % 128 == 0 ? 128 : depth % 64 == 0 ? 64 : 32}};
}

Layout layout_of(const Layer& layer, const TuningOptions& options) {
  if (options.bits == 4) return blocks_of(4, layer);
  if (is_table(layer)) return {Form::kQdq, {DType::kInt8, -127, 127}};
  if (!options.samples_are_real) {
    // Blocks of the input are rounded apart, so that an outlier spoils little.
    if (!is_conv(layer)) return blocks_of(8, layer);
    return {Form::kDynamic, {DType::kUInt8, 128 - kSafeWeight, 128 + kSafeWeight}};
  }
  if (!is_conv(layer)) return {Form::kDynamic, {DType::kInt8, -kSafeWeight, kSafeWeight}};
  const WeightMatrix weights(layer);
  const bool is_depthwise =
      weights.groups > 1 && weights.groups == weights.columns && weights.depth == weights.taps;
  const int limit = is_depthwise ? 127 : kSafeWeight;
  return {Form::kQdq, {DType::kInt8, -limit, limit}};
}

LayerRecipe recipe_with(Form form, CodedTensor weights) {
  constexpr int64_t kRoundsInputToBytes = 4;
  return {.form = form,
          .weights = std::move(weights),
          .accuracy_level = kRoundsInputToBytes,
          .suffixes = {.node = std::string(kNodeSuffix)}};
}

/// The codes of a layer, for another with the same matrix.
CodedTensor passed_on(const CodedTensor& coded, const Layer& from, const Layer& to) {
  if (from.channel_axis == to.channel_axis) return coded;
  const auto turned = [](const Tensor& tensor) {
    return tensor.rank() == 2 ? transposed(tensor, Ints{1, 0}) : tensor;
  };
  const Coding& coding = coded.coding;
  return {{turned(coding.scales), turned(coding.zero_points), 1 - *coding.axis, coding.block_size},
          turned(coded.codes)};
}

/// The end of a range, on one side of zero, that best trades the clipping of a few numbers against a finer
/// step for all.
float best_end(const Histogram& histogram, float extreme, float other_end) {
  // Clipping errs to one side, and in the numbers that matter most. New data also has new extremes.
  constexpr double kClippingCost = 4;
  constexpr int64_t kMiddle = Histogram::kBins / 2;
  if (extreme == 0) return 0;
  const std::vector<uint64_t>& counts = histogram.counts();
  const auto total = static_cast<double>(std::reduce(counts.begin(), counts.end()));
  const double width = histogram.bin_width();
  const int64_t bins = std::min(kMiddle, static_cast<int64_t>(std::abs(extreme) / width) + 1);
  double best = 0;
  double least_error = std::numeric_limits<double>::infinity();
  // Of the numbers beyond the end, and their distances from zero.
  double count = 0, sum = 0, squares = 0;
  for (int64_t bin = bins; bin > 0; --bin) {
    const double end = std::min<double>(static_cast<double>(bin) * width, std::abs(extreme));
    const double step = (end + std::abs(other_end)) / 255;
    const double error =
        total * step * step / 12 + kClippingCost * (squares - 2 * end * sum + count * end * end);
    if (error < least_error) {
      least_error = error;
      best = end;
    }
    const auto inside = static_cast<double>(counts[extreme > 0 ? kMiddle + bin - 1 : kMiddle - bin]);
    const double centre = (static_cast<double>(bin) - 0.5) * width;
    count += inside;
    sum += inside * centre;
    squares += inside * centre * centre;
  }
  return std::copysign(static_cast<float>(best), extreme);
}

Coding best_coding(const Histogram& histogram) {
  Range range{std::min(histogram.extremes().least, 0.0F), std::max(histogram.extremes().greatest, 0.0F)};
  range.least = best_end(histogram, range.least, range.greatest);
  range.greatest = best_end(histogram, range.greatest, range.least);
  return coding_for(range, {.dtype = DType::kUInt8});
}

/// One pass over the samples, for some of the units.
class Survey {
 public:
  Survey(std::span<const Unit> units, size_t sample_count, Workshop& workshop)
      : units_(units), workshop_(workshop) {
    moments_.resize(units.size());
    for (size_t u = 0; u < units.size(); ++u) {
      std::set<std::string> inputs;
      for (const Layer& layer : units[u].layers) {
        if (inputs.insert(layer.input).second) watches_[layer.input].readers.emplace_back(u, &layer);
        if (!is_conv(layer) || layout_of(layer, workshop.options).form != Form::kQdq) continue;
        for (const std::string& name : {layer.input, activated_output(*layer.node)->name})
          watches_[name].histogram.emplace();
      }
      if (workshop.options.samples_are_real && !is_table(units[u].layers.front()))
        moments_[u].emplace(units[u].layers.front(), sample_count * inputs.size());
    }
  }

  void run(const Model& model, Samples samples) {
    std::vector<std::string> names;
    for (const auto& [name, watch] : watches_) names.push_back(name);
    const ValueStream stream(model, names, {.threads = workshop_.options.threads});
    for (size_t i = 0; i < samples.size(); ++i) {
      workshop_.tell("Calibrating", i, samples.size());
      stream.run(samples[i], [&](size_t position, const Tensor& value) { see(names[position], value); });
      // An error from within the run would name the node that does the watching.
      if (!unbounded_.empty())
        fail(ErrorCode::kInvalidArgument,
             "Sample {} makes '{}' NaN or infinite, which no code can stand for.", i, unbounded_);
    }
  }

  void conclude(Calibration& calibration) {
    for (const auto& [name, watch] : watches_) {
      if (watch.histogram) calibration.values.emplace(name, best_coding(*watch.histogram));
    }
    for (size_t u = 0; u < units_.size(); ++u) {
      workshop_.tell("Rounding weights", u, units_.size());
      if (is_reached(units_[u])) round_unit(units_[u], std::exchange(moments_[u], {}), calibration);
    }
  }

 private:
  struct Watch {
    /// With the positions of their units.
    std::vector<std::pair<size_t, const Layer*>> readers;
    std::optional<Histogram> histogram;
    bool is_seen = false;
  };

  void see(const std::string& name, const Tensor& value) {
    if (value.size() == 0) return;
    Watch& watch = watches_.at(name);
    watch.is_seen = true;
    if (value.dtype() == DType::kFloat32) {
      const Range extremes = *find_extremes(value.values<float>());
      if (!std::isfinite(extremes.greatest - extremes.least) && unbounded_.empty()) unbounded_ = name;
      if (!unbounded_.empty()) return;
      if (watch.histogram) watch.histogram->add(value.values<float>(), extremes);
    }
    for (const auto& [unit, layer] : watch.readers) {
      if (moments_[unit] && !is_table(*layer)) moments_[unit]->add(*layer, value, workshop_.pool());
    }
  }

  /// A layer can go by the samples of another with the same weights, unless it needs the range of its input.
  bool is_reached(const Unit& unit) const {
    const auto is_seen = [&](const Layer& layer) { return watches_.at(layer.input).is_seen; };
    return is_conv(unit.layers.front()) ? std::ranges::all_of(unit.layers, is_seen)
                                        : std::ranges::any_of(unit.layers, is_seen);
  }

  /// A bias is stored in steps of the input's scale times the weights', and must fit 32 bits with room to
  /// spare.
  static std::vector<float> least_scales(const Layer& layer, const Calibration& calibration) {
    const auto input = calibration.values.find(layer.input);
    if (!is_conv(layer) || !layer.bias || input == calibration.values.end()) return {};
    std::vector<float> scales;
    for (const float bias : layer.bias->values<float>())
      scales.push_back(std::abs(bias) / (*input->second.scales.data<float>() * 0x1p28F));
    return scales;
  }

  void round_unit(const Unit& unit, std::optional<Moments> moments, Calibration& calibration) {
    ThreadPool& pool = workshop_.pool();
    const std::optional<Feedback> feedback = moments ? moments->take_feedback(pool) : std::nullopt;
    const std::vector<double> means = moments ? moments->means() : std::vector<double>();
    for (size_t i = 0; i < unit.layers.size(); ++i) {
      const Layer& layer = unit.layers[i];
      const Layer& owner = unit.layers[unit.owners[i]];
      const auto [form, grid] = layout_of(layer, workshop_.options);
      const bool shares_codes = &owner != &layer && layout_of(owner, workshop_.options).form == form;
      LayerRecipe recipe = recipe_with(
          form, shares_codes ? passed_on(calibration.layers.at(owner.name).weights, owner, layer)
                             : round_weights(layer, grid, feedback && !is_table(layer) ? &*feedback : nullptr,
                                             least_scales(layer, calibration), pool));
      // Feedback already takes care of the mean, so no layer gets a further node for it.
      if ((layer.bias || is_conv(layer)) && unit.layers.size() == 1 && !means.empty())
        recipe.bias = corrected_bias(layer, recipe.weights, means);
      calibration.layers.emplace(layer.name, std::move(recipe));
    }
  }

  std::span<const Unit> units_;
  Workshop& workshop_;
  std::map<std::string, Watch> watches_;
  /// The first value that has been NaN or infinite.
  std::string unbounded_;
  /// For each unit.
  std::vector<std::optional<Moments>> moments_;
};

}  // namespace

Calibration calibrate(const Model& model, const std::vector<Unit>& units, Samples samples,
                      Workshop& workshop) {
  Calibration calibration;
  for (std::span<const Unit> rest = units; !rest.empty();) {
    size_t count = 0;
    for (int64_t bytes = 0; count < rest.size() && bytes < kMostMomentBytes; ++count)
      bytes += workshop.options.samples_are_real ? Moments::bytes_for(rest[count].layers.front()) : 0;
    Survey survey(rest.first(count), samples.size(), workshop);
    survey.run(model, samples);
    survey.conclude(calibration);
    rest = rest.subspan(count);
  }
  return calibration;
}

std::map<std::string, LayerRecipe> in_blocks_of_bytes(const Unit& unit, ThreadPool& pool) {
  std::map<std::string, LayerRecipe> recipes;
  for (size_t i = 0; i < unit.layers.size(); ++i) {
    const Layer& layer = unit.layers[i];
    const Layer& owner = unit.layers[unit.owners[i]];
    CodedTensor weights = &owner == &layer ? round_weights(layer, blocks_of(8, layer).grid, nullptr, {}, pool)
                                           : passed_on(recipes.at(owner.name).weights, owner, layer);
    recipes.emplace(layer.name, recipe_with(Form::kBlocks, std::move(weights)));
  }
  return recipes;
}

int64_t stored_bytes(const Unit& unit, int bits, const TuningOptions& options) {
  const int64_t count = unit.weight_count();
  if (bits == 32) return count * 4;
  const Layer& layer = unit.layers.front();
  const CodeGrid grid = (bits == options.bits ? layout_of(layer, options) : blocks_of(bits, layer)).grid;
  const int64_t blocks = count / (grid.block_size > 0 ? grid.block_size : WeightMatrix(layer).depth);
  return (count * bits + blocks * (32 + (grid.has_zero_points ? bits : 0))) / 8;
}

}  // namespace sardonyx::quantizer::tuning
