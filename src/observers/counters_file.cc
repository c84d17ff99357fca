#include "observers/counters_file.h"

#include <cerrno>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/error.h"

namespace sardonyx {

std::vector<LabelledEvent> read_counters_file(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (!file) fail("{}", std::generic_category().message(errno));
  nlohmann::ordered_json labels;
  try {
    labels = nlohmann::ordered_json::parse(file.get());
  } catch (const nlohmann::json::exception& error) {
    if (std::ferror(file.get())) fail("{}", std::generic_category().message(errno));
    fail("it is not JSON in UTF-8 ({})", error.what());
  }
  std::vector<LabelledEvent> events;
  for (const auto& entry : labels.items()) {
    if (entry.value().is_string()) events.push_back({entry.key(), entry.value().get<std::string>()});
  }
  require(labels.is_object() && events.size() == labels.size(), "it must be one object like {}",
          R"({"perf::PERF_COUNT_HW_INSTRUCTIONS": "instructions"})");
  return events;
}

}  // namespace sardonyx
