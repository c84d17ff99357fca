#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cpu/kernels/kernels.h"

namespace sardonyx::cpu {

/// An instruction set that this build has and this machine runs.
struct Isa {
  /// What follows the name of an instruction set to leave out its extensions.
  static constexpr std::string_view kPlainSuffix = "-plain";

  std::string name;
  /// Null for the portable kernels alone.
  Kernels (*make_float_kernels)();
  /// Each fills in more of the table.
  std::vector<void (*)(Kernels&)> additions;
  /// Null without the instructions. They change results, so kernels() leaves them out.
  const Bfloat16Kernels* bfloat16 = nullptr;

  std::optional<Kernels> kernels() const;
};

/// Fastest first. One that uses extensions is followed by its plain form.
const std::vector<Isa>& usable_isas();

}  // namespace sardonyx::cpu
