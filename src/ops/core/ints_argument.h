#pragma once

#include <optional>
#include <string_view>

#include "ops/core/op.h"

namespace sardonyx {

/// A list of integers that was an attribute in older opsets and is an input in newer ones.
class IntsArgument {
 public:
  /// Reads the attribute if the node's opset is below `input_since`.
  IntsArgument(AttributeReader& attributes, std::string_view name, size_t input, int input_since);

  /// Nothing if the node gives neither. In a shape rule, throws NotKnownYet unless the input is constant.
  std::optional<Ints> get(const ShapeContext& context) const;
  std::optional<Ints> get(const KernelContext& context) const;

 private:
  std::optional<Ints> attribute_;
  size_t input_;
};

}  // namespace sardonyx
