#pragma once

#include <memory>
#include <string>
#include <vector>

namespace sardonyx {

class Provider;
namespace cpu {
struct Kernels;
}

/// The instruction sets that this build has and this machine runs, fastest first: "avx512", "avx2", "neon",
/// "baseline".
std::vector<std::string> available_isas();
/// The same, and after each that uses extensions, such as VNNI, its form without them: "avx512-plain".
std::vector<std::string> isa_variants();

/// The one that SARDONYX_ISA names, or else the fastest. Throws if the one named is not available.
std::string default_isa();

/// Those of default_isa(). Throws on a processor that is too old for any.
cpu::Kernels default_kernels();

/// Whether an instruction set multiplies bfloat16s.
bool has_bfloat16(const std::string& isa);

struct CpuOptions {
  /// The operands of float32 products, where has_bfloat16(). Sums stay in float32.
  bool rounds_to_bfloat16 = false;
  /// Leaves float16 and bfloat16 nodes in their types, and so on the portable kernels.
  bool rounds_each_node = false;
};

std::shared_ptr<const Provider> make_cpu_provider(const std::string& isa = default_isa(),
                                                  const CpuOptions& options = {});

}  // namespace sardonyx
