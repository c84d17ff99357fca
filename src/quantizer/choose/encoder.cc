#include "quantizer/choose/encoder.h"

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "base/platform/thread_pool.h"
#include "quantizer/statistics.h"
#include "session/thread_count.h"

namespace sardonyx::quantizer {
namespace {

CodingOverride take_override(CodingRequest& request, const QuantizerOptions& options) {
  const auto found = options.overrides.find(request.name);
  if (found == options.overrides.end()) return {};
  const CodingOverride& given = found->second;
  request.type.dtype = given.dtype.value_or(request.type.dtype);
  request.type.is_symmetric = given.is_symmetric.value_or(request.type.is_symmetric || given.axis);
  request.type.is_reduced = given.is_reduced.value_or(request.type.is_reduced);
  request.axis = given.axis;
  return given;
}

Coding overridden(Range range, const CodingRequest& request, const CodingOverride& given) {
  if (given.axis) {
    fail(ErrorCode::kNotImplemented,
         "The override of '{}' can have an axis only if that is a constant, and no range or scale.",
         request.name);
  }
  if (!given.scale)
    return coding_for({given.least.value_or(range.least), given.greatest.value_or(range.greatest)},
                      request.type);
  const Range codes = codes_of(request.type.dtype);
  const auto zero_point = static_cast<double>(given.zero_point.value_or(0));
  if (!std::isnormal(*given.scale) || zero_point < codes.least || zero_point > codes.greatest) {
    fail(ErrorCode::kInvalidArgument,
         "The override of '{}' has the scale {} and the zero point {}, which {} cannot have.", request.name,
         *given.scale, zero_point, request.type.dtype);
  }
  return {scalar_tensor(DType::kFloat32, *given.scale), scalar_tensor(request.type.dtype, zero_point)};
}

}  // namespace

CodeType weight_code_type(const QuantizerOptions& options, DType value_type) {
  return {options.weight_type, options.has_symmetric_weights, options.is_reduced, options.least_width,
          value_type};
}

CodeType activation_code_type(const QuantizerOptions& options, DType value_type) {
  return {options.activation_type, options.has_symmetric_activations, false, options.least_width, value_type};
}

Coding coding_of_range(Range range, CodingRequest request, const QuantizerOptions& options) {
  const CodingOverride given = take_override(request, options);
  return overridden(range, request, given);
}

Coding coding_of_constant(const Tensor& values, CodingRequest request, const QuantizerOptions& options) {
  const CodingOverride given = take_override(request, options);
  if (!given.scale && !given.least && !given.greatest) return coding_for(values, request.type, request.axis);
  const Tensor floats = converted(values, DType::kFloat32);
  return overridden(find_extremes(floats.values<float>()).value_or(Range{}), request, given);
}

void WeightEncoder::add(CodedTensor& target, const std::string& name, const std::string& variant,
                        Tensor weights, std::function<Coding(const Tensor&)> choose) {
  jobs_.try_emplace({name, variant}, Job{name, std::move(weights), std::move(choose)})
      .first->second.targets.push_back(&target);
}

void WeightEncoder::add(CodedTensor& target, Tensor weights, const CodingRequest& request,
                        const QuantizerOptions& options) {
  const std::string variant = format_text("{} {} {} {}", weights.shape(), request.type.dtype,
                                          int{request.type.is_symmetric}, request.axis.value_or(-1));
  add(target, request.name, variant, std::move(weights),
      [request, &options](const Tensor& values) { return coding_of_constant(values, request, options); });
}

void WeightEncoder::run() {
  std::vector<const Job*> jobs;
  jobs.reserve(jobs_.size());
  for (const auto& [key, job] : jobs_) jobs.push_back(&job);
  std::ranges::stable_sort(jobs, std::greater(), [](const Job* job) { return job->weights.size(); });
  ThreadPool(thread_count(0)).for_each(std::ssize(jobs), [&](int64_t index, int /*thread*/) {
    const Job& job = *jobs[index];
    try {
      const Tensor floats = converted(job.weights, DType::kFloat32);
      const CodedTensor coded = encode(floats, job.choose(floats));
      for (CodedTensor* target : job.targets) *target = coded;
    } catch (const Error& error) {
      fail(error.code(), "Cannot quantise the weights '{}': {}", job.name, error.what());
    }
  });
}

}  // namespace sardonyx::quantizer
