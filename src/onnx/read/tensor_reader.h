#pragma once

#include <string>
#include <string_view>

#include "onnx/read/storage.h"
#include "sardonyx/tensor.h"

namespace sardonyx {

struct StoredTensor {
  /// A copy, since reading it from a mapped file again would map the weights around it.
  std::string name;
  Tensor tensor;
  std::string extra_fields;
};

/// `encoded` is a TensorProto within the storage's content.
StoredTensor read_tensor(std::string_view encoded, Storage& storage);
/// Reads a SparseTensorProto and makes it dense.
StoredTensor read_sparse_tensor(std::string_view encoded, Storage& storage);

}  // namespace sardonyx
