#pragma once

#include <string>
#include <string_view>

#include "graph/fact.h"

namespace sardonyx {

/// A TypeProto, which is empty if nothing is known. A length that is not a number or a named symbol is left
/// open.
std::string encode_type(const Fact& type);

/// A ValueInfoProto.
std::string encode_value_info(std::string_view name, const Fact& type, std::string_view extra_fields);

}  // namespace sardonyx
