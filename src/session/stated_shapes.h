#pragma once

#include <map>

#include "ops/core/shape_context.h"
#include "sardonyx/custom_operator.h"

// The shapes of custom operators, whose public form has names where the engine has symbols.
namespace sardonyx {

/// Gives each symbolic length a name of its own. That is the file's, unless another length has it already.
class LengthNames {
 public:
  ValueType type_of(const Fact& fact);

 private:
  std::string name_of(const Dim& length);

  std::map<std::string, Dim> named_;
};

/// What a kernel has said of its outputs' shapes. That holds for inputs of the shapes that it was made for,
/// which in a loop need not be all that it gets.
class StatedShapes {
 public:
  StatedShapes() = default;
  StatedShapes(const CustomNode& node, const CustomKernel& kernel);

  void infer(ShapeContext& context) const;
  /// Throws if the outputs break the statement.
  void check(std::span<const Value> inputs, std::span<const Value> outputs) const;

 private:
  std::vector<CustomShape> inputs_;
  std::vector<CustomShape> outputs_;
};

}  // namespace sardonyx
