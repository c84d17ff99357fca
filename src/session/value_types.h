#pragma once

#include <optional>
#include <string>

#include "graph/fact.h"
#include "sardonyx/model_info.h"

// The types of a model's inputs and outputs: as reported, as assumed by inference, and as checked on a run.
namespace sardonyx {

ValueType type_of(const std::optional<Fact>& fact);

/// What inference found, completed by what the file states.
ValueType merge_types(const ValueType& inferred, const ValueType& declared);

/// What holds for every value that accepts() lets through.
Fact fact_of(const ValueType& type);

/// Compares the kind, the element type, the rank and the fixed lengths. The tensors in a sequence or a map
/// may have any shape.
bool accepts(const ValueType& type, const Value& value);

/// Throws an error that says why the input does not accept the value.
[[noreturn]] void reject_feed(const Port& input, const Value& value);

}  // namespace sardonyx
