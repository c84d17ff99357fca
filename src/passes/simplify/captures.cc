#include "passes/simplify/captures.h"

#include <algorithm>

namespace sardonyx {

void mark_shared_captures(const Node& node) {
  const std::vector<Graph*> subgraphs = node.subgraphs();
  for (size_t from_end = node.capture_count; from_end > 0; --from_end) {
    const auto stand_in = [&](const Graph* subgraph) {
      return subgraph->inputs()[subgraph->inputs().size() - from_end];
    };
    const Wire& outer = *node.input(node.inputs().size() - from_end);
    const size_t unread = std::ranges::count_if(subgraphs, &Wire::is_unused, stand_in);
    for (const Graph* subgraph : subgraphs) {
      stand_in(subgraph)->is_read_elsewhere =
          !outer.has_one_use() || outer.is_read_elsewhere || unread + 1 < subgraphs.size();
    }
  }
}

void move_constants_into_subgraphs(Graph& graph) {
  for (Node& node : graph.nodes()) {
    if (node.capture_count == 0) continue;
    mark_shared_captures(node);
    const std::vector<Graph*> subgraphs = node.subgraphs();
    size_t kept = 0;
    while (kept < node.capture_count) {
      const size_t index = node.inputs().size() - 1 - kept;
      const Tensor* constant = node.input(index)->constant();
      if (!constant) {
        ++kept;
        continue;
      }
      for (Graph* subgraph : subgraphs)
        subgraph->freeze_input(subgraph->inputs()[subgraph->inputs().size() - 1 - kept], *constant);
      graph.erase_input(node, index);
      --node.capture_count;
    }
    for (Graph* subgraph : subgraphs) subgraph->remove_unused();
  }
}

}  // namespace sardonyx
