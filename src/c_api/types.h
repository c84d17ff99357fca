#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sardonyx/model_info.h"
#include "sardonyx/tensor.h"

struct OrtTensorTypeAndShapeInfo {
  int element_type = 0;
  bool has_shape = false;
  /// A length that is not fixed is -1.
  sardonyx::Shape lengths;
  std::vector<std::string> names;
};

struct OrtMapTypeInfo {
  sardonyx::ValueType type;
};
struct OrtSequenceTypeInfo {
  sardonyx::ValueType type;
};
struct OrtOptionalTypeInfo {
  sardonyx::ValueType type;
};

/// It has one of its parts, or none for a value that is empty.
struct OrtTypeInfo {
  OrtTypeInfo() = default;
  explicit OrtTypeInfo(const sardonyx::ValueType& type);

  std::optional<OrtTensorTypeAndShapeInfo> tensor;
  std::optional<OrtSequenceTypeInfo> sequence;
  std::optional<OrtMapTypeInfo> map;
  std::optional<OrtOptionalTypeInfo> optional;
};

struct OrtValueInfo {
  std::string name;
  OrtTypeInfo type;
};

namespace sardonyx::c_api {

/// The numbers of ONNXType.
inline constexpr int kUnknownKind = 0, kTensorKind = 1, kSequenceKind = 2, kMapKind = 3, kOptionalKind = 6;

/// To and from ONNXTensorElementDataType. The first gives 0 for a type that has no number there.
int element_type_of(DType dtype);
DType dtype_of(int element_type);

OrtTensorTypeAndShapeInfo info_of(const Tensor& tensor);

}  // namespace sardonyx::c_api
