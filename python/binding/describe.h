#pragma once

#include <string>
#include <vector>

#include "binding/convert.h"
#include "sardonyx/profile.h"
#include "sardonyx/tools/inspect.h"
#include "sardonyx/tools/optimizer.h"
#include "sardonyx/tools/processor.h"

// What the library reports, as plain dicts and lists. _core.pyi gives their keys.
namespace sardonyx::python {

nb::object describe(const std::string& text);
nb::object describe(const Port& port);
nb::object describe(const ModelMetadata& metadata);
nb::object describe(const std::optional<ProfiledTensor>& tensor);
nb::object describe(const ProfiledStep& step);
nb::object describe(const Profile& profile);
nb::object describe(const NodePlace& place);
nb::object describe(const DeclinedRewrite& declined);
nb::object describe(const ModelSummary& summary);
nb::object describe(const ModelCheck& check);
nb::object describe(const PassInfo& pass);
nb::object describe(const OptimizerReport& report);
nb::object describe(const CpuSummary& summary);
/// The options of each, by its name.
nb::object describe(const std::vector<ProviderChoice>& providers);

template <class T>
nb::list describe_each(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(describe(item));
  return list;
}

}  // namespace sardonyx::python
