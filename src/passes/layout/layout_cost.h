#pragma once

#include "graph/graph.h"

// Which layout an image operator is faster in on the CPU. The estimates count the transpositions that each
// layout would add. They look neither at the batch nor at the processor, so a file always gets the same
// graph.
namespace sardonyx {

/// For a convolution, transposed or not, a pooling or an LRN that is still planar. False for any other node.
bool is_faster_planar(const Node& node);

/// Whether a planar value is the transposition of a channels-last one.
bool arrives_channels_last(const Wire& wire);

/// Whether something soon after a planar value would have it transposed to channels-last.
bool is_wanted_channels_last(const Wire& wire);

}  // namespace sardonyx
