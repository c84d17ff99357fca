#include "sardonyx/tools/attention_caches.h"

#include "optimizer/lenient_inference.h"
#include "passes/core/arguments.h"
#include "session/model_interface.h"
#include "session/read_model.h"

namespace sardonyx {
namespace {

int64_t features_of(const Wire* heads) {
  const Dims shape = heads ? heads->fact.shape.value_or(Dims{}) : Dims{};
  return shape.size() == 4 && shape[3].is_known() ? shape[3].value() : 0;
}

}  // namespace

std::vector<AttentionCache> find_attention_caches(const ModelSource& source) {
  constexpr size_t kFirstPast = 3;
  constexpr size_t kFirstPresent = 1;
  Model model = read_model(source);
  ModelInterface(model).describe_inputs(model.graph);
  analyse_leniently(model.graph);
  std::vector<AttentionCache> caches;
  for (const Node& node : model.graph.nodes()) {
    if (node.is("Concat") && node.input(0) && node.input(0)->is_graph_input())
      caches.push_back({node.input(0)->name, features_of(node.input(1))});
    if (node.op_type != "GroupQueryAttention") continue;
    const bool slides = attribute_or<int64_t>(node, "sliding_window_cache", 0) != 0;
    const int64_t window = slides ? attribute_or<int64_t>(node, "local_window_size", 0) : 0;
    for (const size_t i : {0, 1}) {
      const Wire* past = node.input(kFirstPast + i);
      if (!past || !past->is_graph_input()) continue;
      caches.push_back({past->name, features_of(node.output(kFirstPresent + i)), window});
    }
  }
  return caches;
}

}  // namespace sardonyx
