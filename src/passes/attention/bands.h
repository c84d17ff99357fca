#pragma once

#include "passes/core/rule.h"

namespace sardonyx {

/// The rule that replaces an attention's causal, windowed and padding masks with a band, and with masks that
/// all its queries share. `may_assume` is false in a subgraph, whose lengths need not agree in the runs that
/// do not enter it.
Rule band_rule(const Graph& graph, bool may_assume);

/// Rules may assume only if inference has, since a session must then keep the means to prepare its model
/// again. This makes an empty assumption, if the graph seems to build a mask of symbolic size.
void reserve_assumptions_for_masks(const Graph& graph);

}  // namespace sardonyx
