#pragma once

#include "sardonyx/custom_operator.h"

struct OrtShapeInferContext;

namespace sardonyx::c_api {

/// What an operator's function for inferring shapes says of each of the node's outputs. It says nothing if
/// the rank of an input is unknown, or if `infer` returns false.
std::vector<ValueType> inferred_types(const CustomNode& node,
                                      const std::function<bool(OrtShapeInferContext&)>& infer);

}  // namespace sardonyx::c_api
