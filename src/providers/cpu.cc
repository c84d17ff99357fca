#include "providers/cpu.h"

#include <algorithm>

#include "base/error.h"
#include "base/names.h"
#include "cpu/cpu_provider.h"

namespace sardonyx {
namespace {

bool has_option(const ProviderChoice& choice, const std::string& name, std::string_view value) {
  const auto found = choice.options.find(name);
  return found != choice.options.end() && found->second == value;
}

/// Callers may give every provider the same options, so a precision that only others have is no error.
std::string usable_precision(const std::string& asked, std::vector<std::string>& warnings) {
  if (asked == "fp32" || (asked == "bf16" && has_bfloat16(default_isa()))) return asked;
  const std::string obstacle =
      asked == "bf16"
          ? format_text("The precision bf16 needs AVX-512 BF16, which the instruction set '{}' lacks here.",
                        default_isa())
          : format_text("The CPU has the precisions 'fp32' and 'bf16', but not '{}'.", asked);
  warnings.push_back(obstacle + " The model runs in fp32.");
  return "fp32";
}

std::string as_flag(const std::string& name, const std::string& value) {
  const std::vector<std::string> choices = {"0", "1", "False", "True"};
  if (std::ranges::count(choices, value) == 0) {
    fail(ErrorCode::kInvalidArgument, "The CPU option {} must be one of {}, not '{}'.", name,
         quoted_list(choices), value);
  }
  return value == "1" || value == "True" ? "1" : "0";
}

}  // namespace

ProviderChoice settle_cpu_options(const ProviderChoice& given, std::vector<std::string>& warnings) {
  // Callers also pass the options of ONNX Runtime's allocator, which change no result.
  ProviderChoice settled{given.name};
  for (const auto& [name, value] : given.options) {
    if (name == "precision") settled.options[name] = usable_precision(value, warnings);
    if (name == "round_each_node" || name == "tune_each_node") settled.options[name] = as_flag(name, value);
  }
  return settled;
}

bool tunes_each_node(const ProviderChoice& choice) { return has_option(choice, "tune_each_node", "1"); }

std::shared_ptr<const Provider> make_cpu_provider_for(const ProviderChoice& choice) {
  return make_cpu_provider(default_isa(), {.rounds_to_bfloat16 = has_option(choice, "precision", "bf16"),
                                           .rounds_each_node = has_option(choice, "round_each_node", "1")});
}

}  // namespace sardonyx
