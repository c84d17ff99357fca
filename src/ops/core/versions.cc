#include "ops/core/versions.h"

#include <algorithm>

#include "base/text.h"
#include "ops/core/signature.h"

namespace sardonyx {

std::vector<std::string> check_versions(const Model& model) {
  std::vector<std::string> warnings;
  if (model.ir_version > newest_ir_version()) {
    warnings.push_back(format_text(
        "The model has IR version {}, but the newest that Sardonyx knows is {}. Newer fields are ignored.",
        model.ir_version, newest_ir_version()));
  }
  Opsets highest = model.opsets;
  for (const Function& function : model.functions) {
    for (const auto& [domain, version] : function.opsets)
      highest[domain] = std::max(highest[domain], version);
  }
  for (const auto& [domain, version] : highest) {
    const int newest = newest_opset(domain).value_or(version);
    if (version <= newest) continue;
    warnings.push_back(format_text(
        "The model imports opset {0} of {1}, but the newest that Sardonyx knows is {2}. Its operators run as "
        "opset {2} defines them.",
        version, domain.empty() ? "ai.onnx" : domain, newest));
  }
  return warnings;
}

}  // namespace sardonyx
