#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/model.h"
#include "sardonyx/model_info.h"

namespace sardonyx {

/// What a model takes and gives.
class ModelInterface {
 public:
  using Lengths = std::map<std::string, int64_t>;

  /// Takes the types that the file states, with the inputs' dimensions of these names and denotations fixed.
  explicit ModelInterface(const Model& model, const Lengths& by_name = {}, const Lengths& by_denotation = {});

  /// Gives the graph's inputs the facts that hold for every feed that check() lets through.
  void describe_inputs(Graph& graph) const;
  /// Adds what inference found about the outputs.
  void refine_outputs(const Graph& graph);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& overridables() const { return overridables_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  /// Feeds are the inputs followed by the overridable initializers.
  size_t feed_count() const { return inputs_.size() + overridables_.size(); }
  const Port& feed(size_t index) const;
  size_t feed_index(std::string_view name) const;
  size_t output_index(std::string_view name) const;

  /// The feeds with a scalar for each tensor of one element that was given for a scalar input, as programs
  /// written for ONNX Runtime do. Nothing if there is no such feed.
  std::optional<std::vector<Value>> with_scalars(std::span<const Value> feeds) const;

  /// Throws if a feed is missing or not of its type.
  void check(std::span<const Value> feeds) const;

 private:
  using Indices = std::map<std::string, size_t, std::less<>>;

  std::vector<Port> inputs_;
  /// For each input: whether a run can do without it.
  std::vector<bool> may_be_none_;
  std::vector<Port> overridables_;
  std::vector<Port> outputs_;
  Indices feed_indices_;
  Indices output_indices_;
};

ModelMetadata metadata_of(const Model& model);

}  // namespace sardonyx
