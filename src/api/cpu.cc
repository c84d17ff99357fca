#include "api/cpu.h"

#include <algorithm>

#include "api/names.h"
#include "base/error.h"
#include "cpu/cpu_provider.h"

namespace sardonyx {
namespace {

bool has_option(const ProviderChoice& choice, const std::string& name, std::string_view value) {
  const auto found = choice.options.find(name);
  return found != choice.options.end() && found->second == value;
}

std::string one_of(const std::vector<std::string>& choices, const std::string& name,
                   const std::string& value) {
  if (std::ranges::count(choices, value) != 0) return value;
  fail(ErrorCode::kInvalidArgument, "The CPU option {} must be one of {}, not '{}'.", name,
       quoted_list(choices), value);
}

}  // namespace

ProviderChoice settle_cpu_options(const ProviderChoice& given, std::vector<std::string>& warnings) {
  // Callers also pass the options of ONNX Runtime's allocator, which change no result.
  ProviderChoice settled{given.name};
  for (const auto& [name, value] : given.options) {
    if (name == "precision") settled.options[name] = one_of({"fp32", "bf16"}, name, value);
    if (name == "round_each_node") {
      const std::string flag = one_of({"0", "1", "False", "True"}, name, value);
      settled.options[name] = flag == "1" || flag == "True" ? "1" : "0";
    }
  }
  if (has_option(settled, "precision", "bf16") && !has_bfloat16(default_isa())) {
    warnings.push_back(
        format_text("The precision bf16 needs AVX-512 BF16, which the instruction set '{}' lacks here. The "
                    "model runs in fp32.",
                    default_isa()));
    settled.options["precision"] = "fp32";
  }
  return settled;
}

std::shared_ptr<const Provider> make_cpu_provider_for(const ProviderChoice& choice) {
  return make_cpu_provider(default_isa(), {.rounds_to_bfloat16 = has_option(choice, "precision", "bf16"),
                                           .rounds_each_node = has_option(choice, "round_each_node", "1")});
}

}  // namespace sardonyx
