#pragma once

#include <nanobind/nanobind.h>

#include "sardonyx/custom_operator.h"

namespace sardonyx::python {

/// From a sardonyx._session.custom_operators.CustomOperators.
std::vector<CustomOperator> to_operators(nanobind::handle given);

void bind_custom_operators(nanobind::module_& module);

}  // namespace sardonyx::python
