#include "api/providers.h"

#include <algorithm>
#include <array>
#include <set>

#include "api/names.h"
#include "base/error.h"
#include "cpu/cpu_provider.h"

namespace sardonyx {
namespace {

constexpr std::string_view kCpu = "CPUExecutionProvider";

struct KnownProvider {
  std::string_view name;
  /// Why it cannot be used, or nothing if it can.
  std::string (*obstacle)();
  std::shared_ptr<const Provider> (*make)(const ProviderChoice&);
};

std::string no_gpu_support() { return "this build of Sardonyx has no GPU support."; }

constexpr std::array kProviders{
    KnownProvider{"TensorrtExecutionProvider", no_gpu_support, nullptr},
    KnownProvider{"CUDAExecutionProvider", no_gpu_support, nullptr},
    KnownProvider{kCpu, [] { return std::string(); },
                  [](const ProviderChoice&) { return make_cpu_provider(); }},
};

const KnownProvider* find_provider(std::string_view name) {
  const auto* const found = std::ranges::find(kProviders, name, &KnownProvider::name);
  return found == kProviders.end() ? nullptr : found;
}

std::string obstacle_to(const std::string& name) {
  if (const KnownProvider* provider = find_provider(name)) return provider->obstacle();
  return format_text("there is no such provider; Sardonyx knows {}.", quoted_list(all_providers()));
}

}  // namespace

std::vector<std::string> all_providers() {
  std::vector<std::string> names;
  names.reserve(kProviders.size());
  for (const KnownProvider& provider : kProviders) names.emplace_back(provider.name);
  return names;
}

std::vector<std::string> available_providers() {
  std::vector<std::string> names = all_providers();
  std::erase_if(names, [](const std::string& name) { return !obstacle_to(name).empty(); });
  return names;
}

ProviderSelection select_providers(const std::vector<ProviderChoice>& requested, bool enable_fallback) {
  ProviderSelection selection;
  std::set<std::string_view> seen;
  for (const ProviderChoice& choice : requested) {
    if (!seen.insert(choice.name).second) continue;
    const std::string obstacle = obstacle_to(choice.name);
    if (obstacle.empty()) {
      // The CPU has no options, and callers pass it those of ONNX Runtime's allocator, which change no
      // result.
      selection.chosen.push_back({choice.name, {}});
      continue;
    }
    const std::string problem = format_text("The provider '{}' cannot be used: {}", choice.name, obstacle);
    if (!enable_fallback) throw Error(ErrorCode::kProviderFailed, problem);
    selection.warnings.push_back(problem + " The model runs on the CPU.");
  }
  if (!seen.contains(kCpu)) selection.chosen.push_back({std::string(kCpu), {}});
  return selection;
}

std::shared_ptr<const Provider> make_provider(const ProviderChoice& choice) {
  return find_provider(choice.name)->make(choice);
}

}  // namespace sardonyx
