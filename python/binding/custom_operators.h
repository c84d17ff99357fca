#pragma once

#include <nanobind/nanobind.h>

#include "sardonyx/session.h"

namespace sardonyx::python {

/// From a sardonyx._session.custom_operators.CustomOperators.
void add_custom_operators(nanobind::handle given, SessionOptions& options);

void bind_custom_operators(nanobind::module_& module);

}  // namespace sardonyx::python
