#pragma once

#include <nanobind/nanobind.h>

#include <atomic>

#include "binding/convert.h"
#include "sardonyx/session.h"

// The ways to run a session. Each releases the GIL while the model runs.
namespace sardonyx::python {

struct RunControl {
  std::atomic<bool> terminate = false;
  /// Guarded by the GIL.
  Config config;
};

RunOptions read_options(nanobind::handle run_options);
/// The values borrow from `reader`.
std::vector<Value> read_feeds(const Session& session, nanobind::handle feeds, ValueReader& reader);
/// The outputs' indices; none for None.
std::vector<size_t> read_output_names(const Session& session, nanobind::handle output_names);

/// Returns Python objects.
nanobind::list run(const Session& session, nanobind::handle output_names, nanobind::handle feeds,
                   nanobind::handle run_options);
/// `bindings` has, by the name of an output, an OrtValue to fill or the device for a new one. Returns those
/// values in that order.
nanobind::list run_bound(const Session& session, nanobind::handle feeds, const nanobind::dict& bindings,
                         nanobind::handle run_options);

void bind_background(nanobind::module_& module);

}  // namespace sardonyx::python
