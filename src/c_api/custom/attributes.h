#pragma once

#include "sardonyx/custom_operator.h"

/// An attribute on its own: a node's, for a shape rule, or a caller's, for a built-in operator.
struct OrtOpAttr {
  std::string name;
  sardonyx::AttributeValue value;
};
