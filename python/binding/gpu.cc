#include "binding/gpu.h"

#include "binding/describe.h"
#include "binding/gil.h"
#include "sardonyx/session.h"
#include "sardonyx/tools/gpu.h"

namespace sardonyx::python {

void bind_gpu(nb::module_& module) {
  module.def("gpu_self_test", [](int device) {
    const GpuSelfTest test = without_gil([&] { return gpu_self_test(device); });
    nb::dict dict;
    dict["gpu"] = to_text(test.gpu);
    dict["capability"] = test.capability;
    dict["checks"] = describe_each(test.checks);
    dict["seconds"] = test.seconds;
    dict["failure"] = to_text(test.failure);
    return dict;
  });
  module.def("gpu_activity", [](const Session& session) {
    const auto listed = [](const std::set<std::string>& labels) {
      return describe_each(std::vector(labels.begin(), labels.end()));
    };
    const GpuActivity activity = gpu_activity(session);
    nb::dict dict;
    dict["captures"] = activity.captures;
    dict["failed_captures"] = activity.failed_captures;
    dict["replays"] = activity.replays;
    dict["capture_failure"] = to_text(activity.capture_failure);
    dict["refusals"] = activity.refusals;
    dict["refusal"] = to_text(activity.refusal);
    dict["plain_sum_nodes"] = listed(activity.plain_sum_nodes);
    dict["last_resort_nodes"] = listed(activity.last_resort_nodes);
    return dict;
  });
}

}  // namespace sardonyx::python
