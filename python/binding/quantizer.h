#pragma once

#include <nanobind/nanobind.h>

namespace sardonyx::python {

void bind_quantizer(nanobind::module_& module);

}  // namespace sardonyx::python
