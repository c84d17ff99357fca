#pragma once

#include <nanobind/nanobind.h>

namespace sardonyx::python {

/// Writing files, and finding a model's files again.
void bind_files(nanobind::module_& module);

}  // namespace sardonyx::python
