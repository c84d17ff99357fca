#pragma once

#include <string_view>

#include "graph/fact.h"
#include "onnx/write/message_writer.h"

namespace sardonyx {

/// A TypeProto, which is empty if nothing is known. A length that is not a number or a named symbol is left
/// open. What a Fact cannot express, such as denotations, is taken from `stated`, the file's own TypeProto.
MessageWriter encode_type(const Fact& type, std::string_view stated = {});

/// A ValueInfoProto. `kept_fields` are the file's own, apart from the name.
MessageWriter encode_value_info(std::string_view name, const Fact& type, std::string_view kept_fields);

}  // namespace sardonyx
