#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sardonyx/export.h"
#include "sardonyx/model_source.h"
#include "sardonyx/tools/optimizer.h"
#include "sardonyx/value.h"

// Quantising a model by measuring it, as docs/quantizing.md describes.
namespace sardonyx {

/// The feeds of one run.
using TuningSample = std::map<std::string, Value>;

struct TuningOptions {
  /// 8 for weights and activations in bytes, or 4 for weights in blocks.
  int bits = 8;
  double max_error = 0.1;
  /// Made-up samples say nothing of real ranges, so they only serve to judge.
  bool samples_are_real = true;
  /// Without it nothing is timed, and layers are weighed by their size alone.
  std::optional<TuningSample> timed_sample;
  /// The output that has a language model's logits. If given, no other output is judged.
  std::string token_scores;
  /// As SessionOptions::threads.
  int threads = 0;
  /// Called on the caller's thread. The work stops with whatever this throws.
  std::function<void(std::string_view stage, int64_t done, int64_t total)> progress;
};

/// Layers that were left in higher precision. They share their input or their weights.
struct SparedLayers {
  std::vector<std::string> names;
  /// "int8" or "float32".
  std::string precision;
  /// "does not repay", "to meet the bound" or "not reached by the data".
  std::string reason;
  /// That of the outputs, when only these layers are quantised.
  double error = 0;
  int64_t added_bytes = 0;
  /// In a run of the timed sample, where that was measured.
  std::optional<double> added_seconds;
};

struct TuningReport {
  enum class Verdict : uint8_t { kGood, kTooInaccurate, kSlower };

  Verdict verdict = Verdict::kGood;
  /// On the held-out samples, in the output where it is greatest.
  double error = 0;
  std::string worst_output;
  int64_t calibration_samples = 0, held_out_samples = 0;
  /// As one file, with any external data inside.
  uint64_t bytes_before = 0, bytes_after = 0;
  std::optional<double> seconds_before, seconds_after;
  /// How many layers could be quantised, the spared ones included.
  int64_t layer_count = 0;
  std::vector<SparedLayers> spared;
};

struct TunedModel {
  TuningReport report;
  /// Only with a good verdict. StagedModel saves it.
  std::optional<OptimizedModel> model;
};

/// The last quarter of the samples is held out from calibration. Throws for too few samples, for NaN in them,
/// and for a model that is quantised already or has no float32 layer to quantise.
SARDONYX_API TunedModel tune_quantization(const ModelSource& source, const std::vector<TuningSample>& samples,
                                          const TuningOptions& options);

}  // namespace sardonyx
