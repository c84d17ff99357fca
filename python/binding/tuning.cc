#include "binding/tuning.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <array>

#include "binding/describe.h"
#include "binding/gil.h"
#include "sardonyx/tools/tuned_quantizer.h"

namespace sardonyx::python {
namespace {

TuningSample to_sample(nb::handle arrays) {
  const std::map<std::string, Tensor> tensors = to_tensors(arrays);
  return {tensors.begin(), tensors.end()};
}

nb::dict describe_spared(const SparedLayers& spared) {
  nb::dict dict;
  dict["names"] = describe_each(spared.names);
  dict["precision"] = spared.precision;
  dict["reason"] = spared.reason;
  dict["error"] = spared.error;
  dict["added_bytes"] = spared.added_bytes;
  dict["added_seconds"] = spared.added_seconds;
  return dict;
}

nb::dict describe_tuning(const TuningReport& report) {
  constexpr std::array kVerdicts{"good", "too inaccurate", "slower"};
  nb::dict dict;
  dict["verdict"] = kVerdicts.at(static_cast<size_t>(report.verdict));
  dict["error"] = report.error;
  dict["worst_output"] = to_text(report.worst_output);
  dict["calibration_samples"] = report.calibration_samples;
  dict["held_out_samples"] = report.held_out_samples;
  dict["bytes_before"] = report.bytes_before;
  dict["bytes_after"] = report.bytes_after;
  dict["seconds_before"] = report.seconds_before;
  dict["seconds_after"] = report.seconds_after;
  dict["layer_count"] = report.layer_count;
  nb::list spared;
  for (const SparedLayers& each : report.spared) spared.append(describe_spared(each));
  dict["spared"] = spared;
  return dict;
}

nb::tuple tune(nb::handle model, const nb::list& given, int bits, double max_error, bool samples_are_real,
               nb::handle timed_sample, const std::string& token_scores, int threads, nb::handle progress) {
  std::vector<TuningSample> samples;
  for (const nb::handle arrays : given) samples.push_back(to_sample(arrays));
  const auto tell = [progress](std::string_view stage, int64_t done, int64_t total) {
    const nb::gil_scoped_acquire gil;
    progress(to_text(stage), done, total);
  };
  const TuningOptions options{
      .bits = bits,
      .max_error = max_error,
      .samples_are_real = samples_are_real,
      .timed_sample = timed_sample.is_none() ? std::nullopt : std::optional(to_sample(timed_sample)),
      .token_scores = token_scores,
      .threads = threads,
      .progress = tell};
  const ModelSource source = to_model_source(model);
  TunedModel tuned = without_gil([&] { return tune_quantization(source, samples, options); });
  return nb::make_tuple(describe_tuning(tuned.report), std::move(tuned.model));
}

}  // namespace

void bind_tuning(nb::module_& module) {
  module.def("tune_quantization", tune, nb::arg(), nb::arg(), nb::kw_only(), nb::arg("bits"),
             nb::arg("max_error"), nb::arg("samples_are_real"), nb::arg("timed_sample").none(),
             nb::arg("token_scores"), nb::arg("threads"), nb::arg("progress"));
}

}  // namespace sardonyx::python
