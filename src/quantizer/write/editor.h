#pragma once

#include <map>
#include <string>
#include <utility>

#include "base/function_ref.h"
#include "graph/model.h"
#include "quantizer/recipe.h"
#include "quantizer/scopes.h"

namespace sardonyx::quantizer {

/// Adds a file's nodes to one graph. They are neither bound nor sorted.
class Editor {
 public:
  /// Constants that were made for a value, by its wire and a key of the maker's. All of a model's editors
  /// share it.
  using Made = std::map<std::pair<const Wire*, std::string>, Wire*>;

  Editor(Model& model, const Recipe& chosen, const Scope& place, Made& made)
      : recipe(chosen), scope(place), graph(place.graph), model_(model), made_(made) {}

  /// An operator that the standard lacks is com.microsoft's.
  Node& add_node(std::string op_type, Wires inputs, const Wires& outputs, Attributes attributes = {});
  /// Returns its one output, which has this name.
  Wire* add(std::string op_type, const Wires& inputs, std::string name, Attributes attributes = {});
  /// Adds nothing if the types are the same.
  Wire* cast(Wire* input, DType from, DType to);
  /// Makes the node that gives `result` take the place of `old`, which has one output.
  void replace(Node& old, Wire* result);

  /// A constant that is made of `value`, and named after it. It lies in the graph that defines that value,
  /// and is made only once for each `key`.
  Wire* constant_for(Wire* value, const std::string& suffix, const std::string& key,
                     FunctionRef<Tensor()> make);

  /// The scales, in the type of `value`, and the zero points.
  std::pair<Wire*, Wire*> parameters_for(Wire* value, const Coding& coding, const Suffixes& suffixes = {});
  /// QuantizeLinear or DequantizeLinear, named after `value`.
  Wire* quantize(Wire* value, const Coding& coding);
  Wire* dequantize(Wire* codes, Wire* value, const Coding& coding, const Suffixes& suffixes = {});
  /// A DequantizeLinear that stands for the constant `value`.
  Wire* decoded_constant(Wire* value, const CodedTensor& coded, const Suffixes& suffixes = {});

  const Recipe& recipe;
  const Scope& scope;
  Graph& graph;

 private:
  Wire* add_linear(std::string op_type, const Wires& inputs, const Wire& value, const Coding& coding);

  Model& model_;
  Made& made_;
};

/// Tells tensors apart by their memory.
std::string identity_of(const Tensor& tensor);

/// Whether every element is `value`.
bool is_filled_with(const Tensor& tensor, double value);

}  // namespace sardonyx::quantizer
