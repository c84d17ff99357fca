#pragma once

#include <nanobind/nanobind.h>

namespace sardonyx::python {

/// What the Python layer needs to hand a model to another engine.
void bind_models(nanobind::module_& module);

}  // namespace sardonyx::python
