#include "providers/cpu.h"

#include <cstdlib>

#include "base/error.h"
#include "cpu/cpu_provider.h"
#include "providers/option_reader.h"

namespace sardonyx {
namespace {

OptionReader options_of(const ProviderChoice& choice) { return {"CPU", choice}; }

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

}  // namespace

ProviderChoice settle_cpu_options(const ProviderChoice& given, std::vector<std::string>& warnings) {
  // Callers also pass the options of ONNX Runtime's allocator, which change no result.
  ProviderChoice settled{given.name};
  const OptionReader options = options_of(given);
  if (const auto precision = options.text("precision"))
    settled.options["precision"] = usable_precision(*precision, warnings);
  for (const char* name : {"round_each_node", "skip_padding", "tune_each_node"}) {
    if (const auto flag = options.flag(name)) settled.options[name] = flag_text(*flag);
  }
  return settled;
}

bool tunes_each_node(const ProviderChoice& choice) {
  return options_of(choice).flag("tune_each_node").value_or(false);
}

bool zeroes_padding(const ProviderChoice& choice) {
  if (const std::optional<bool> asked = options_of(choice).flag("skip_padding")) return *asked;
  constexpr const char* kVariable = "SARDONYX_SKIP_PADDING";
  const char* setting = std::getenv(kVariable);
  return setting && *setting && options_of({choice.name, {{kVariable, setting}}}).flag(kVariable) == true;
}

std::shared_ptr<const Provider> make_cpu_provider_for(const ProviderChoice& choice) {
  const OptionReader options = options_of(choice);
  return make_cpu_provider(default_isa(),
                           {.rounds_to_bfloat16 = options.text("precision") == "bf16",
                            .rounds_each_node = options.flag("round_each_node").value_or(false)});
}

}  // namespace sardonyx
