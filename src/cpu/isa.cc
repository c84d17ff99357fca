#include "cpu/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace sardonyx::cpu {

// cmake/kernels.cmake compiles those that suit the architecture.
#define SARDONYX_DECLARE_ISA(isa)     \
  namespace isa {                     \
  Kernels make_kernels();             \
  void add_integer_kernels(Kernels&); \
  }
SARDONYX_DECLARE_ISA(avx512)
SARDONYX_DECLARE_ISA(avx512_vnni)
SARDONYX_DECLARE_ISA(avx2)
SARDONYX_DECLARE_ISA(avx2_vnni)
SARDONYX_DECLARE_ISA(neon)
SARDONYX_DECLARE_ISA(neon_dot)
SARDONYX_DECLARE_ISA(baseline)
namespace avx512_bf16 {
const Bfloat16Kernels* bfloat16_kernels();
}

namespace {

using Addition = void (*)(Kernels&);

/// Of the extensions, those that the processor lacks are null.
[[maybe_unused]] void add_isa(std::vector<Isa>& isas, Isa plain, std::vector<Addition> extensions) {
  std::erase(extensions, nullptr);
  isas.push_back(plain);
  if (extensions.empty()) return;
  isas.back().additions.insert(isas.back().additions.end(), extensions.begin(), extensions.end());
  plain.name += Isa::kPlainSuffix;
  isas.push_back(std::move(plain));
}

#if defined(__x86_64__)
// Not every compiler's __builtin_cpu_supports() knows these two.

bool has_f16c() {
  unsigned ecx = 0;
  unsigned unused = 0;
  return __get_cpuid(1, &unused, &unused, &ecx, &unused) != 0 && (ecx & bit_F16C) != 0;
}

bool has_avx_vnni() {
  unsigned eax = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 1, &eax, &unused, &unused, &unused) != 0 && (eax & (1U << 4)) != 0;
}
#elif defined(__aarch64__)
bool has_neon_dot() {
#if defined(__ARM_FEATURE_DOTPROD)
  return true;
#elif defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}
#endif

std::vector<Isa> find_usable_isas() {
  std::vector<Isa> isas;
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi2") && has_f16c();
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
    add_isa(isas, {"avx512", avx512::make_kernels, {avx512::add_integer_kernels}},
            {__builtin_cpu_supports("avx512vnni") ? avx512_vnni::add_integer_kernels : nullptr});
    if (__builtin_cpu_supports("avx512bf16")) isas.front().bfloat16 = avx512_bf16::bfloat16_kernels();
  }
  if (has_avx2) {
    add_isa(isas, {"avx2", avx2::make_kernels, {avx2::add_integer_kernels}},
            {has_avx_vnni() ? avx2_vnni::add_integer_kernels : nullptr});
  }
  if (!__builtin_cpu_supports("ssse3")) return {{"baseline", nullptr, {}}};
#elif defined(__aarch64__)
  add_isa(isas, {"neon", neon::make_kernels, {neon::add_integer_kernels}},
          {has_neon_dot() ? neon_dot::add_integer_kernels : nullptr});
#endif
  isas.push_back({"baseline", baseline::make_kernels, {baseline::add_integer_kernels}});
  return isas;
}

}  // namespace

std::optional<Kernels> Isa::kernels() const {
  if (!make_float_kernels) return std::nullopt;
  Kernels table = make_float_kernels();
  for (const Addition add : additions) add(table);
  return table;
}

const std::vector<Isa>& usable_isas() {
  // Asking the processor is slow in a virtual machine.
  static const std::vector<Isa> kIsas = find_usable_isas();
  return kIsas;
}

}  // namespace sardonyx::cpu
