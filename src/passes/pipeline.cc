#include "passes/pipeline.h"

#include <algorithm>

#include "passes/attention/bands.h"
#include "passes/core/rule.h"
#include "passes/quantized/blocked_weights.h"
#include "passes/quantized/layers.h"
#include "passes/simplify/common_nodes.h"
#include "passes/simplify/shape_arithmetic.h"

namespace sardonyx {
namespace {

/// Formulas such as Gemm's transpose their weights, and folding would make a copy for each reader.
void share_work_on_weights(Graph& graph) {
  constexpr size_t kLeastBytes = 64 << 10;
  const auto is_shared_weight = [](const Wire& wire) {
    return wire.constant() && wire.constant()->byte_size() >= kLeastBytes && wire.uses().size() > 1;
  };
  if (std::ranges::none_of(graph.wires(), is_shared_weight)) return;
  apply_rules(graph, Stage::kLower, {registered_rule("drop_identity")});
  merge_common_nodes(graph);
}

}  // namespace

void rewrite_for_running(Graph& graph, OptimizationLevel level, bool has_device, bool is_subgraph) {
  graph.remove_unused();
  if (level == OptimizationLevel::kNone) return apply_rules(graph, Stage::kLower);
  share_work_on_weights(graph);
  // A device has no integer kernels, so it keeps the layers that a file writes as floats.
  recognize_quantized_layers(graph, level >= OptimizationLevel::kExtended && !has_device);
  if (!has_device) keep_weights_in_blocks(graph);
  apply_rules(graph, Stage::kSimplify);
  collapse_shape_arithmetic(graph);
  merge_common_nodes(graph);
  if (level == OptimizationLevel::kBasic) return;
  apply_rules(graph, Stage::kRecognize);
  // A device's attention has no band.
  apply_rules(graph, Stage::kAttention,
              has_device ? std::vector<Rule>{} : std::vector{band_rule(graph, !is_subgraph)});
  apply_rules(graph, Stage::kFold);
  // Each attention has rebuilt the mask that they shared.
  merge_common_nodes(graph);
}

}  // namespace sardonyx
