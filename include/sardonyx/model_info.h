#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sardonyx/dtype.h"
#include "sardonyx/export.h"

namespace sardonyx {

struct Dimension {
  /// Absent if it may differ from run to run.
  std::optional<int64_t> length;
  /// What the model calls a length that is not fixed. May be empty.
  std::string name;
};

struct ValueType {
  enum class Kind : uint8_t { kTensor, kSequence, kMap, kOptional };

  Kind kind = Kind::kTensor;
  /// The element type of a tensor, or the key type of a map. kUndefined if it is not known.
  DType dtype = DType::kUndefined;
  /// Absent unless this is a tensor of known rank.
  std::optional<std::vector<Dimension>> shape;
  /// The items of a sequence, the values of a map, or the content of an optional.
  std::shared_ptr<const ValueType> content;
};

/// The type as ONNX writes it: "tensor(float)", "seq(map(int64,tensor(float)))".
SARDONYX_API std::string to_string(const ValueType& type);

/// An input or output of a model.
struct Port {
  std::string name;
  ValueType type;
};

struct ModelMetadata {
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  int64_t version = 0;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::map<std::string, std::string> custom;
};

}  // namespace sardonyx
