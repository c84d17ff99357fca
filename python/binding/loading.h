#pragma once

#include <nanobind/nanobind.h>

#include "sardonyx/session.h"

// Making sessions, in the one environment that the package has.
namespace sardonyx::python {

/// `source` has the fields of sardonyx._session.loading.Source. Its values must not change afterwards.
ExternalDataSource to_external_data(nanobind::handle source);

/// The log, the keys of the configuration, and the functions that take a session's options.
void bind_loading(nanobind::module_& module);

}  // namespace sardonyx::python
