#pragma once

#include "base/dtype.h"

namespace sardonyx::cpu {

/// The kernels of this folder are offered nodes of all these types, and look for a loop when they plan.
/// Inside a subgraph, the type that is known on loading may be only the file's claim.
inline bool is_number(DType dtype) { return is_float(dtype) || is_integer(dtype) || dtype == DType::kBool; }

}  // namespace sardonyx::cpu
