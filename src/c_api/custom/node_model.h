#pragma once

#include "sardonyx/custom_operator.h"

namespace sardonyx::c_api {

/// The file of a model that has only this node. Its inputs are tensors with free lengths, and its attributes
/// are not tensors.
std::string model_of(const CustomNode& node);

}  // namespace sardonyx::c_api
