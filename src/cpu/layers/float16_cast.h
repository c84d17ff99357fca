#pragma once

#include "cpu/cpu_lowering.h"

namespace sardonyx::cpu {

/// Null unless the node is a Cast between float16 and float32, and the kernels have one.
std::unique_ptr<Kernel> lower_float16_cast(const Node& node, const Kernels& kernels);

}  // namespace sardonyx::cpu
