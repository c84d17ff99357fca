#pragma once

#include "graph/graph.h"

namespace sardonyx {

/// Whether the sign of a zero in this value could show in a result, as it does in that of 1 / x. A result
/// that is itself a zero of the other sign does not count.
bool may_show_sign_of_zero(const Wire* value);

}  // namespace sardonyx
