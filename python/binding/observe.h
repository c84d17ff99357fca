#pragma once

#include <nanobind/nanobind.h>

#include "sardonyx/session.h"

namespace sardonyx::python {

void bind_profiler(nanobind::module_& module);
void bind_stored_graph(nanobind::module_& module);

/// Runs, and returns all the outputs. For each value, `visitor` gets a dict that describes it and a function
/// that reads it during that call, and may return a replacement.
nanobind::list watch(const Session& session, nanobind::handle feeds, nanobind::handle visitor);

}  // namespace sardonyx::python
