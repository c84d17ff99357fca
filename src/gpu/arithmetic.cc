#include "gpu/arithmetic.h"

#include "gpu/kernels/map.h"

namespace sardonyx::gpu {
namespace {

// It never calls a fused node, which may need what only the GPU has.
constexpr auto kAccept = [](const auto& /*fused*/) { return true; };

}  // namespace

bool has_float_arithmetic(Opcode opcode) { return with_formula<float>({.function = {opcode}}, kAccept); }

bool has_integer_arithmetic(Opcode opcode) { return with_formula<int64_t>({.function = {opcode}}, kAccept); }

bool is_activation(Opcode opcode) { return with_activation({opcode}, kAccept); }

}  // namespace sardonyx::gpu
