#include "sardonyx/tools/tuned_quantizer.h"

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "base/dtype.h"
#include "base/error.h"
#include "base/platform/float_mode.h"
#include "onnx/write/model_writer.h"
#include "optimizer/housekeeping.h"
#include "quantizer/tuning/assembly.h"
#include "quantizer/tuning/output_error.h"
#include "quantizer/tuning/probe.h"
#include "quantizer/tuning/smoothing.h"
#include "quantizer/tuning/sparing.h"
#include "quantizer/tuning/timing.h"
#include "session/read_model.h"

namespace sardonyx {
namespace quantizer::tuning {
namespace {

constexpr int kFloatBits = 32;
constexpr int kMostTrials = 8;

void check_samples(const std::vector<Sample>& samples, const TuningOptions& options) {
  if (samples.empty()) fail(ErrorCode::kInvalidArgument, "The data has no samples.");
  if (samples.size() == 1 && options.samples_are_real)
    fail(ErrorCode::kInvalidArgument,
         "The data has only one sample. It takes one to calibrate, and another to judge.");
  for (size_t i = 0; i < samples.size(); ++i) {
    for (const auto& [name, value] : samples[i]) {
      if (!value.is_tensor() || !is_float(value.tensor().dtype())) continue;
      const Tensor floats = converted(value.tensor(), DType::kFloat32);
      if (std::ranges::any_of(floats.values<float>(), [](float each) { return std::isnan(each); }))
        fail(ErrorCode::kInvalidArgument, "The input '{}' has NaN in sample {}.", name, i);
      // Minus infinity is usual in a mask.
      if (std::ranges::count(floats.values<float>(), std::numeric_limits<float>::infinity()) != 0)
        fail(ErrorCode::kInvalidArgument, "The input '{}' has an infinity in sample {}.", name, i);
    }
  }
}

/// Simplifying folds each BatchNormalization into its weights.
std::vector<std::string> preparing_passes() {
  std::vector<std::string> names;
  for (const PassInfo& pass : optimizer_passes()) {
    // Merged layers would lose the names by which the report knows them, and a Gemm may take in a residual.
    const bool merges = pass.name == "fuse_qkv" || pass.name == "fuse_matmul_add_bias_into_gemm";
    if (pass.is_simplification && !merges) names.push_back(pass.name);
  }
  return names;
}

class Tuner {
 public:
  Tuner(const std::vector<Sample>& samples, const TuningOptions& options)
      : options_(options), workshop_(options) {
    const size_t held_out = std::max<size_t>(samples.size() / 4, 1);
    held_out_ = options.samples_are_real ? Samples(samples).last(held_out) : samples;
    calibrating_ = options.samples_are_real ? Samples(samples).first(samples.size() - held_out) : samples;
    report_.held_out_samples = std::ssize(held_out_);
    report_.calibration_samples = options.samples_are_real ? std::ssize(calibrating_) : 0;
  }

  TunedModel run(const ModelSource& source) {
    prepare(source);
    if (options_.bits == 8 && options_.samples_are_real) smooth_channels(model_, calibrating_, workshop_);
    calibrate_units();
    errors_ = measure_unit_errors(model_, units_, calibration_, calibrating_, workshop_);
    Sparing sparing(list_promotions());
    for (int trial = 1;; ++trial) {
      Model result = assemble_with(std::span(sparing.promotions()).first(sparing.taken()));
      const Session session = workshop_.load(result);
      judge(session);
      if (report_.error <= options_.max_error || trial == kMostTrials ||
          !sparing.tighten(report_.error, options_.max_error))
        return conclude(std::move(result), session, sparing);
    }
  }

 private:
  void prepare(const ModelSource& source) {
    workshop_.tell("Reading the model", 0, 0);
    Model original = read_model(source);
    WriteContext context;
    report_.bytes_before = encode_model(original, context).size();
    model_ = as_float_model(clone_model(original));
    if (const Node* node = find_quantized_node(model_.graph))
      fail(ErrorCode::kInvalidArgument, "The model is already quantised: it has {}. Give its float form.",
           *node);
    // What is judged against is the file as it was, so that the result answers for the simplifying too.
    reference_ = workshop_.load(original);
    model_ = as_float_model(std::move(model_), preparing_passes());
    transposals_ = store_transposed_weights(model_);
    // Timing finds the layers by their names.
    make_node_names_unique(model_.graph, true);
    if (find_units(model_, options_.bits == 8).empty()) {
      fail(ErrorCode::kInvalidArgument,
           "There is nothing to quantise. That takes a {} whose weights are finite float32 constants. Those "
           "of a "
           "product must be a matrix, and a Gemm must have no factors or computed addend.",
           options_.bits == 8 ? "Conv, MatMul, Gemm or Gather" : "MatMul, Gemm or Gather");
    }
  }

  void calibrate_units() {
    units_ = find_units(model_, options_.bits == 8);
    for (const Unit& unit : units_) report_.layer_count += std::ssize(unit.layers);
    calibration_ = calibrate(model_, units_, calibrating_, workshop_);
    std::erase_if(units_, [&](const Unit& unit) {
      if (calibration_.layers.contains(unit.layers.front().name)) return false;
      report_.spared.push_back({.names = names_of(unit),
                                .precision = "float32",
                                .reason = "not reached by the data",
                                .added_bytes = bytes_of(unit, kFloatBits) - bytes_of(unit, options_.bits)});
      return true;
    });
    if (units_.empty())
      fail(ErrorCode::kInvalidArgument, "No sample reaches a layer that could be quantised.");
  }

  int64_t bytes_of(const Unit& unit, int bits) const { return stored_bytes(unit, bits, options_); }

  static std::vector<std::string> names_of(const Unit& unit) {
    std::vector<std::string> names;
    for (const Layer& layer : unit.layers) names.push_back(layer.node->label());
    return names;
  }

  std::vector<Promotion> list_promotions() {
    // Weights in blocks take their time being read, so their size stands for it.
    std::optional<UnitTimes> times;
    if (options_.timed_sample && options_.bits == 8) {
      workshop_.tell("Timing each layer", 0, 0);
      times = time_units(workshop_.load(model_), workshop_.load(assemble_with({})), units_,
                         *options_.timed_sample);
    }
    double size = 0;
    for (const Unit& unit : units_) size += static_cast<double>(bytes_of(unit, options_.bits));

    std::vector<Promotion> promotions;
    const auto add = [&](size_t u, int from_bits, int to_bits, double share_of_error) {
      // An error that has no bound must still leave the others an order.
      const double error = std::min(errors_[u], 1e3);
      const int64_t bytes = bytes_of(units_[u], to_bits) - bytes_of(units_[u], from_bits);
      Promotion promotion{u, to_bits, share_of_error * error * error, static_cast<double>(bytes) / size,
                          bytes};
      if (times) {
        promotion.added_seconds = times->units[u].before - times->units[u].after;
        const double slowing = *promotion.added_seconds / times->whole.after;
        promotion.cost = slowing < 0 ? promotion.cost + slowing : std::max(promotion.cost, slowing);
      }
      promotions.push_back(promotion);
    };
    for (size_t u = 0; u < units_.size(); ++u) {
      // Four more bits leave a sixteenth of the error.
      constexpr double kLeftByBytes = 1.0 / 256;
      if (options_.bits == 4) add(u, 4, 8, 1 - kLeftByBytes);
      add(u, 8, kFloatBits, options_.bits == 4 ? kLeftByBytes : 1);
    }
    return promotions;
  }

  Model assemble_with(std::span<const Promotion> promotions) {
    std::vector<int> bits(units_.size(), options_.bits);
    for (const Promotion& each : promotions) bits[each.unit] = std::max(bits[each.unit], each.bits);
    std::map<std::string, LayerRecipe> layers;
    for (size_t u = 0; u < units_.size(); ++u) {
      if (bits[u] == options_.bits) {
        for (const Layer& layer : units_[u].layers) layers.insert(*calibration_.layers.find(layer.name));
      } else if (bits[u] == 8) {
        layers.merge(in_blocks_of_bytes(units_[u], workshop_.pool()));
      }
    }
    return assemble(model_, std::move(layers), calibration_, transposals_);
  }

  void judge(const Session& session) {
    const std::vector<std::string> outputs = judged_outputs(model_, options_);
    OutputError error;
    for (size_t i = 0; i < held_out_.size(); ++i) {
      workshop_.tell("Judging", i, held_out_.size());
      error.add(run_for_judging(*reference_, held_out_[i], outputs, options_),
                run_for_judging(session, held_out_[i], outputs, options_));
    }
    report_.error = error.worst();
    report_.worst_output = outputs.at(error.worst_output());
  }

  void report_spared(const Sparing& sparing) {
    std::map<size_t, size_t> row_of_unit;
    for (size_t i = 0; i < sparing.taken(); ++i) {
      const Promotion& promotion = sparing.promotions()[i];
      const auto [entry, is_new] = row_of_unit.emplace(promotion.unit, report_.spared.size());
      if (is_new)
        report_.spared.push_back(
            {.names = names_of(units_[promotion.unit]), .error = errors_[promotion.unit]});
      SparedLayers& row = report_.spared[entry->second];
      if (is_new || promotion.bits == kFloatBits)
        row.precision = promotion.bits == kFloatBits ? "float32" : "int8";
      row.reason = i < sparing.repaying() ? "does not repay" : "to meet the bound";
      row.added_bytes += promotion.added_bytes;
      row.added_seconds = promotion.added_seconds;
    }
  }

  TunedModel conclude(Model result, const Session& session, const Sparing& sparing) {
    using enum TuningReport::Verdict;
    report_spared(sparing);
    const OptimizedModel finished(std::move(result));
    report_.bytes_after = finished.report().bytes_after;
    if (options_.timed_sample) {
      workshop_.tell("Timing", 0, 0);
      const Times times = time_runs(*reference_, session, *options_.timed_sample);
      report_.seconds_before = times.before;
      report_.seconds_after = times.after;
      if (times.after > times.before) report_.verdict = kSlower;
    }
    if (!(report_.error <= options_.max_error)) report_.verdict = kTooInaccurate;
    return {report_, report_.verdict == kGood ? std::optional(finished) : std::nullopt};
  }

  const TuningOptions& options_;
  Workshop workshop_;
  Samples calibrating_, held_out_;
  std::optional<Session> reference_;
  Model model_;
  Transposals transposals_;
  std::vector<Unit> units_;
  Calibration calibration_;
  /// For each unit.
  std::vector<double> errors_;
  TuningReport report_;
};

}  // namespace
}  // namespace quantizer::tuning

TunedModel tune_quantization(const ModelSource& source, const std::vector<TuningSample>& samples,
                             const TuningOptions& options) {
  if (options.bits != 8 && options.bits != 4)
    fail(ErrorCode::kInvalidArgument, "A model can be quantised to 8 or 4 bits, not {}.", options.bits);
  if (!(options.max_error > 0))
    fail(ErrorCode::kInvalidArgument, "The bound on the error must be positive, not {}.", options.max_error);
  quantizer::tuning::check_samples(samples, options);
  const FloatMode mode(FloatMode::standard());
  return quantizer::tuning::Tuner(samples, options).run(source);
}

}  // namespace sardonyx
