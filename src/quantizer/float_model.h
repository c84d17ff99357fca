#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/model.h"
#include "quantizer/scopes.h"
#include "sardonyx/model_source.h"

// The model that is to be quantised.
namespace sardonyx::quantizer {

/// Reads a model, inlines its functions and infers its facts. Then it runs these passes of the optimizer.
/// In the result no two values share a name, even in different subgraphs, and weights are constants.
Model read_float_model(const ModelSource& source, const std::vector<std::string>& passes = {});

/// The same for a model that has been read.
Model as_float_model(Model model, const std::vector<std::string>& passes = {});

/// Infers the facts and names the values again, after an edit.
void refresh(Model& model);

/// Shares the elements of constants, so it is cheap.
Model clone_model(const Model& model);

/// The first node that works on codes, or null.
const Node* find_quantized_node(const Graph& graph);

/// A Conv, ConvTranspose, Gemm, MatMul or Gather whose weights are constant floats.
struct Layer {
  /// The name of its output, since nodes need have none.
  std::string name;
  const Node* node = nullptr;
  /// The name of the value that the weights multiply. For a Gather, that of the indices.
  std::string input;
  /// As the file has them.
  Tensor weights;
  /// The axis of the weights that has the output channels. For a Gather, the axis that it indexes.
  int64_t channel_axis = 0;
  /// The third input of a Conv, ConvTranspose or Gemm, if it adds a constant to each channel. A vector.
  std::optional<Tensor> bias;
  bool is_in_subgraph = false;
};

/// Nothing for any other node.
std::optional<Layer> as_layer(const Scope& scope, const Node& node);

/// Those of the main graph in their order, and then those of the subgraphs.
std::vector<Layer> find_layers(const Model& model);

}  // namespace sardonyx::quantizer
