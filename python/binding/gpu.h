#pragma once

#include "binding/convert.h"

namespace sardonyx::python {

/// The self-test, and the counts of a session's work on the GPU.
void bind_gpu(nb::module_& module);

}  // namespace sardonyx::python
