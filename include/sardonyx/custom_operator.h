#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "sardonyx/model_info.h"
#include "sardonyx/value.h"

// Operators that a program brings for one session.
namespace sardonyx {

using AttributeValue = std::variant<int64_t, float, std::string, Tensor, std::vector<int64_t>,
                                    std::vector<float>, std::vector<std::string>>;

/// A node of the model that uses a custom operator.
struct CustomNode {
  std::string domain;
  std::string op_type;
  /// The version of the domain that the model imports.
  int opset = 0;
  std::string name;
  std::map<std::string, AttributeValue> attributes;
  /// One that the node omits has no name. Their element types are those that the kernel will get. A length
  /// that is not fixed has a name, which it shares only with lengths that are sure to equal it.
  std::vector<Port> inputs;
  /// With the types that the file states, if it does.
  std::vector<Port> outputs;
  /// For each input, its value if it is an initializer that no feed can override, and otherwise nothing.
  std::vector<Value> constants;
};

/// What a kernel gets in each run.
struct CustomCall {
  /// They are on the host, may only be read, and last until the kernel returns. An omitted one is nothing.
  std::span<const Value> inputs;
  /// For each output whose shape is known already, a tensor that is not initialised, and otherwise nothing.
  /// To fill and return it saves a copy. The kernel must not keep it.
  std::span<const Value> outputs;
  /// Calls its second argument with each number below its first, on the session's threads.
  std::function<void(int64_t, const std::function<void(int64_t)>&)> parallel_for;
};

/// Absent if even the rank is not known.
using CustomShape = std::optional<std::vector<Dimension>>;

struct CustomKernel {
  /// The element type of each of the node's outputs, or kUndefined where only a run can tell.
  std::vector<DType> output_types;
  /// Gives a value for each of the node's outputs. Concurrent runs call it at once. The run ends with
  /// whatever it throws.
  std::function<std::vector<Value>(const CustomCall&)> run;
  /// A shape for each output, so that the nodes after it can be fused, or else empty. Lengths with the same
  /// name are equal, here and among the node's inputs. A run fails if the kernel gives other shapes.
  std::vector<CustomShape> output_shapes;
};

/// Its nodes are never folded, merged or fused, and it takes the place of Sardonyx's operator of the same
/// name.
struct CustomOperator {
  /// Empty for the standard's.
  std::string domain;
  std::string op_type;
  /// Called once for each node, as soon as the types of its inputs are known, which is usually on loading.
  std::function<CustomKernel(const CustomNode&)> make_kernel;
};

}  // namespace sardonyx
