#pragma once

#include <nanobind/nanobind.h>

namespace sardonyx::python {

void bind_tuning(nanobind::module_& module);

}  // namespace sardonyx::python
