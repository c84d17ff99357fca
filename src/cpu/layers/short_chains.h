#pragma once

#include "cpu/cpu_lowering.h"

namespace sardonyx::cpu {

/// For the fused nodes that are so cheap that a pass for each term would double their time: a scale and a
/// shift, and a sum or a product of codes. They get the bits that an Epilogue gives, in one pass. Returns
/// null for any other node. The elementwise kernel would take these too, so this is asked first.
std::unique_ptr<Kernel> lower_short_chain(const Lowering& lowering);

}  // namespace sardonyx::cpu
