#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <utility>

#include "binding/ort_value.h"

// DLPack, by which array libraries lend each other their memory. Everything here needs the GIL.
namespace sardonyx::python {

/// DLPack's number for the kind of device, and the device's own number.
using DlpackDevice = std::pair<int, int>;

DlpackDevice dlpack_device(const OrtValue& value);

/// A capsule that shares the memory, unless `copy` or `device` asks for a copy. The arguments are those of
/// __dlpack__.
nanobind::object to_dlpack(const OrtValue& value, std::optional<std::pair<int, int>> max_version,
                           std::optional<DlpackDevice> device, std::optional<bool> copy);

/// Shares the memory of a capsule or of an object with __dlpack__, which must be dense and row-major.
OrtValue from_dlpack(nanobind::handle source);

}  // namespace sardonyx::python
