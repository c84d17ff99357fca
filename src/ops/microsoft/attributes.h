#pragma once

#include <initializer_list>
#include <optional>
#include <string_view>

#include "ops/core/attribute_reader.h"

namespace sardonyx {

/// Those of these attributes that the node has, for the standard's operator to read.
inline Attributes pass_on(AttributeReader& attributes, std::initializer_list<std::string_view> names) {
  Attributes kept;
  for (const std::string_view name : names) {
    attributes.ignore(name);
    if (const Attribute* attribute = find_attribute(attributes.node().attributes, name))
      kept.push_back(*attribute);
  }
  return kept;
}

/// Reads an integer attribute of which only one value is supported, as on ONNX Runtime's CPU provider.
inline void require_default(AttributeReader& attributes, std::string_view name, int64_t usual) {
  const auto value = attributes.get<int64_t>(name, usual);
  if (value != usual)
    fail(ErrorCode::kNotImplemented, "the attribute '{}' is {}, but only {} is supported", name, value,
         usual);
}

inline void refuse_if(bool is_used, std::string_view feature) {
  if (is_used) fail(ErrorCode::kNotImplemented, "{} is not supported", feature);
}

/// The scale of an attention's scores, where zero stands for the default.
inline std::optional<double> read_scale(AttributeReader& attributes) {
  const auto scale = attributes.get<float>("scale", 0);
  return scale == 0 ? std::nullopt : std::optional<double>(scale);
}

}  // namespace sardonyx
