#pragma once

#include <cstdint>
#include <string>

#include "fuzz/targets.h"

namespace sardonyx::fuzz {

/// Changes a few of a model's attributes, shapes, elements or connections. A file that cannot be read as a
/// model goes to mutate_fields().
std::string mutate_model(Bytes bytes, uint32_t seed);
/// Changes, repeats or drops one protobuf field at any depth, and keeps the lengths around it right.
std::string mutate_fields(Bytes bytes, uint32_t seed);

}  // namespace sardonyx::fuzz
