#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "sardonyx/tensor.h"

// A TensorProto on its own, as in the .pb files of a test data set.
namespace sardonyx {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

NamedTensor decode_tensor(std::span<const std::byte> bytes, const std::string& external_data_folder = {});

}  // namespace sardonyx
