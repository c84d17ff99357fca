#include "gpu/attention.h"

#include <algorithm>
#include <bit>

#include "gpu/gpu_lowering.h"
#include "ops/attention/fused_attention.h"
#include "passes/attention/narrow.h"

namespace sardonyx::gpu {
namespace {

using Input = FusedAttention::Input;

std::string obstacle(const Node& node) {
  if (!node.as<FusedAttention>()->settings.sinks.empty()) return "the GPU has no attention with sinks";
  if (node.as<FusedAttention>()->settings.band) return "the GPU has no attention with a band";
  if (head_features(node).value_or(INT64_MAX) > AttentionJob::kMostFeatures)
    return format_text("the GPU needs heads of a fixed size, of at most {}", AttentionJob::kMostFeatures);
  return needs_one_float_result(node);
}

/// As AttentionBlock lays it out: the queries, and two tiles of keys and of values.
int shared_bytes(int padded_features, int element_bytes) {
  return (AttentionJob::kQueries + 4 * AttentionJob::kKeyTileBytes / element_bytes) *
         (padded_features * element_bytes + AttentionJob::kPaddingBytes);
}

int padded_features(int64_t features) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(features, 32))));
}

std::string lack(const Node& node, const GpuFeatures& gpu) {
  const DType dtype = node.input(Input::kQuery)->fact.dtype;
  const int64_t features = *head_features(node);
  if (has_attention_kernel(gpu, dtype, features)) return "";
  return format_text("this GPU has no kernel for heads of {} features in {}", features, dtype);
}

Step plan(const Planning& planning) {
  constexpr int64_t kUnlimited = int64_t{1} << 61;
  const FusedAttention& op = *planning.node.as<FusedAttention>();
  const FusedAttention::Settings& settings = op.settings;
  const FusedAttention::Geometry geometry = op.geometry(planning.shapes.inputs);
  const auto view = [](const FusedAttention::View& given) {
    return AttentionJob::View{nullptr,          given.sample_stride, given.head_stride,
                              given.row_stride, given.column_stride, given.group};
  };
  const auto counts = [&](Input input) {
    return AttentionJob::Counts{
        nullptr,
        planning.shapes.has_input(input) && element_count(planning.shapes.input(input)) != 1 ? 1 : 0};
  };
  const Type type = planning.output_memory().type;
  // Products of float16 cannot overflow their float32 sums, and smaller queries would lose digits.
  const float query_factor = type == Type::kFloat16 ? 1 : geometry.query_factor();
  const AttentionJob job{
      .type = type,
      .query = view(geometry.query),
      .key = view(geometry.key),
      .value = view(geometry.value),
      .bias = view(geometry.bias),
      .keep = view(geometry.keep),
      .output = view(geometry.output),
      .key_counts = counts(Input::kKeyCounts),
      .query_starts = counts(Input::kQueryStarts),
      .heads = geometry.heads,
      .queries = geometry.queries,
      .keys = geometry.keys,
      .key_features = static_cast<int>(geometry.key_features),
      .value_features = static_cast<int>(geometry.value_features),
      .padded_features = padded_features(std::max(geometry.key_features, geometry.value_features)),
      .keys_before = std::min(settings.keys_before.value_or(kUnlimited), kUnlimited),
      .keys_after = std::min(settings.keys_after.value_or(kUnlimited), kUnlimited),
      .query_factor = query_factor,
      .scale = static_cast<float>(geometry.scale / query_factor),
      .softcap = static_cast<float>(settings.softcap),
      .fill = static_cast<float>(settings.fill),
      .zeros_if_masked = settings.undefined != FusedAttention::Undefined::kNaN,
      .zeros_if_undefined = settings.undefined == FusedAttention::Undefined::kZeros};
  const auto element_bytes = static_cast<int>(element_size(planning.shapes.outputs[0].dtype));
  const LaunchShape shape =
      in_blocks(geometry.samples * geometry.heads * ceil_div(geometry.queries, AttentionJob::kQueries),
                AttentionJob::kThreads, shared_bytes(job.padded_features, element_bytes));
  return planning.step("attention", job, shape,
                       [geometry, element_bytes](AttentionJob& bound, const DeviceCall& call) {
                         const auto input = [&](Input index) {
                           return index < call.inputs.size() ? call.inputs[index] : nullptr;
                         };
                         const auto first_head = [&](Input index, const FusedAttention::View& given) {
                           return static_cast<std::byte*>(input(index)) + given.offset * element_bytes;
                         };
                         bound.query.data = first_head(Input::kQuery, geometry.query);
                         bound.key.data = first_head(Input::kKey, geometry.key);
                         bound.value.data = first_head(Input::kValue, geometry.value);
                         bound.bias.data = input(Input::kBias);
                         bound.keep.data = input(Input::kKeep);
                         bound.output.data = call.outputs[0];
                         bound.key_counts.data = static_cast<const int64_t*>(input(Input::kKeyCounts));
                         bound.query_starts.data = static_cast<const int64_t*>(input(Input::kQueryStarts));
                       });
}

const FamilyRegistration kRegistration{
    {.takes = has_main_op<FusedAttention>, .plan = plan, .obstacle = obstacle, .lack = lack}};

}  // namespace

bool has_attention_kernel(const GpuFeatures& gpu, DType dtype, int64_t features) {
  return features <= AttentionJob::kMostFeatures && (dtype != DType::kBFloat16 || gpu.has_bfloat16()) &&
         shared_bytes(padded_features(features), static_cast<int>(element_size(dtype))) <=
             gpu.most_shared_bytes;
}

}  // namespace sardonyx::gpu
