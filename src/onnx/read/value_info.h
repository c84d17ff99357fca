#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/fact.h"

namespace sardonyx {

struct ValueInfo {
  /// Points into the message.
  std::string_view name;
  /// Absent if none is stated, or a Fact cannot express it.
  std::optional<Fact> type;
  /// The type is among them, since it can hold more than a Fact does.
  std::string extra_fields;
};

ValueInfo read_value_info(std::string_view encoded);
/// Reads a TypeProto. Sparse and opaque types come out as nothing known.
Fact read_type(std::string_view encoded);
/// One for each axis of a tensor, from ValueInfo::extra_fields.
std::vector<std::string_view> read_denotations(std::string_view extra_fields);

}  // namespace sardonyx
