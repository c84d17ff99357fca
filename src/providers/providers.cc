#include "providers/providers.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/names.h"
#include "providers/cpu.h"
#include "providers/cuda.h"

namespace sardonyx {
namespace {

struct KnownProvider {
  std::string_view name;
  /// The options that it honours. May add warnings.
  ProviderChoice (*settle)(const ProviderChoice&, std::vector<std::string>&);
  /// Why it cannot be used, or nothing if it can.
  std::string (*obstacle)(const ProviderChoice&);
  std::shared_ptr<const Provider> (*make)(const ProviderChoice&);
};

ProviderChoice without_options(const ProviderChoice& given, std::vector<std::string>& /*warnings*/) {
  return {given.name};
}

constexpr std::array kProviders{
    KnownProvider{"TensorrtExecutionProvider", without_options,
                  [](const ProviderChoice&) { return std::string("it can be reached only from Python."); },
                  nullptr},
    KnownProvider{"CUDAExecutionProvider", settle_cuda_options, cuda_obstacle, make_cuda_provider},
    KnownProvider{kCpuProvider, settle_cpu_options, [](const ProviderChoice&) { return std::string(); },
                  make_cpu_provider_for},
};

const KnownProvider* find_provider(std::string_view name) {
  const auto* const found = std::ranges::find(kProviders, name, &KnownProvider::name);
  return found == kProviders.end() ? nullptr : found;
}

/// Adds a provider to the selection, or says why not.
std::string try_to_choose(const ProviderChoice& choice, ProviderSelection& selection) {
  const KnownProvider* provider = find_provider(choice.name);
  if (!provider)
    return format_text("there is no such provider; Sardonyx knows {}.", quoted_list(all_providers()));
  std::vector<std::string> warnings;
  const ProviderChoice settled = provider->settle(choice, warnings);
  std::string obstacle = provider->obstacle(settled);
  if (!obstacle.empty()) return obstacle;
  selection.chosen.push_back(settled);
  selection.warnings.insert(selection.warnings.end(), warnings.begin(), warnings.end());
  return {};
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
  std::erase_if(names, [](const std::string& name) {
    ProviderSelection trial;
    return !try_to_choose({name}, trial).empty();
  });
  return names;
}

ProviderSelection select_providers(const std::vector<ProviderChoice>& requested, bool enable_fallback) {
  ProviderSelection selection;
  std::set<std::string_view> seen;
  std::vector<std::string> problems;
  for (const ProviderChoice& choice : requested) {
    if (!seen.insert(choice.name).second) continue;
    const std::string obstacle = try_to_choose(choice, selection);
    if (obstacle.empty()) continue;
    const std::string problem = format_text("The provider '{}' cannot be used: {}", choice.name, obstacle);
    if (!enable_fallback) throw Error(ErrorCode::kProviderFailed, problem);
    problems.push_back(problem);
  }
  if (!seen.contains(kCpuProvider)) selection.chosen.push_back({kCpuProvider, {}});
  const std::string& first = selection.chosen.front().name;
  for (const std::string& problem : problems)
    selection.warnings.push_back(
        format_text("{} The model runs on {}.", problem, first == kCpuProvider ? "the CPU" : first));
  return selection;
}

std::shared_ptr<const Provider> make_provider(const ProviderChoice& choice) {
  return find_provider(choice.name)->make(choice);
}

}  // namespace sardonyx
