#pragma once

#include <nanobind/nanobind.h>

namespace sardonyx::python {

/// The class OrtValue, and the functions on devices.
void bind_values(nanobind::module_& module);

}  // namespace sardonyx::python
