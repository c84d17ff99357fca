#include "session/model_interface.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/names.h"
#include "onnx/read/value_info.h"
#include "sardonyx/tools/other_engines.h"
#include "session/value_types.h"

namespace sardonyx {
namespace {

void fix_dimensions(ValueType& type, const std::map<std::string, int64_t>& overrides) {
  if (!type.shape) return;
  for (Dimension& dimension : *type.shape) {
    const auto found = overrides.find(dimension.name);
    if (found != overrides.end() && !dimension.name.empty()) dimension = {.length = found->second};
  }
}

void fix_denoted_dimensions(Port& port, const Wire& wire, const ModelInterface::Lengths& overrides) {
  if (!port.type.shape || overrides.empty()) return;
  const std::vector<std::string_view> denotations = read_denotations(wire.extra_info_fields);
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (size_t axis = 0; axis < std::min(denotations.size(), port.type.shape->size()); ++axis) {
    Dimension& dimension = (*port.type.shape)[axis];
    for (const auto& [denotation, length] : overrides) {
      if (denotation.empty() || !std::ranges::equal(denotation, denotations[axis], {}, lower, lower))
        continue;
      if (dimension.length.value_or(length) != length) {
        fail(ErrorCode::kInvalidArgument,
             "The dimension '{}' cannot be set to {}, since it is {} in the input '{}'.", denotation, length,
             *dimension.length, port.name);
      }
      dimension = {.length = length};
    }
  }
}

/// The stated type, unless the default itself contradicts it.
ValueType overridable_type(const Wire& wire) {
  ValueType declared = type_of(wire.declared);
  if (declared.dtype != DType::kUndefined && accepts(declared, *wire.default_value)) return declared;
  return type_of(Fact::of(*wire.default_value));
}

std::vector<std::string> names_of(const std::vector<Port>& ports) {
  std::vector<std::string> names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

}  // namespace

ModelInterface::ModelInterface(const Model& model, const Lengths& by_name, const Lengths& by_denotation) {
  for (const Lengths* overrides : {&by_name, &by_denotation}) {
    for (const auto& [name, length] : *overrides) {
      if (length < 0)
        fail(ErrorCode::kInvalidArgument, "The dimension '{}' cannot be set to {}.", name, length);
    }
  }
  for (const Wire* wire : model.graph.inputs()) {
    if (!wire->default_value) {
      inputs_.push_back({wire->name, type_of(wire->declared)});
      may_be_none_.push_back(inputs_.back().type.kind == ValueType::Kind::kOptional || wire->is_unused());
      fix_dimensions(inputs_.back().type, by_name);
      fix_denoted_dimensions(inputs_.back(), *wire, by_denotation);
    } else {
      overridables_.push_back({wire->name, overridable_type(*wire)});
    }
  }
  for (size_t i = 0; i < feed_count(); ++i) {
    if (!feed_indices_.emplace(feed(i).name, i).second)
      fail(ErrorCode::kInvalidGraph, "The model has two inputs named '{}'.", feed(i).name);
  }
  for (const GraphOutput& output : model.graph.outputs()) {
    output_indices_.emplace(output.name, outputs_.size());
    outputs_.push_back({output.name, type_of(output.declared)});
  }
}

void ModelInterface::describe_inputs(Graph& graph) const {
  for (Wire* wire : graph.inputs()) wire->fact = fact_of(feed(feed_index(wire->name)).type);
}

void ModelInterface::refine_outputs(const Graph& graph) {
  for (size_t i = 0; i < outputs_.size(); ++i)
    outputs_[i].type = merge_types(type_of(graph.outputs().at(i).wire->fact), outputs_[i].type);
}

const Port& ModelInterface::feed(size_t index) const {
  return index < inputs_.size() ? inputs_[index] : overridables_.at(index - inputs_.size());
}

size_t ModelInterface::feed_index(std::string_view name) const {
  if (const auto found = feed_indices_.find(name); found != feed_indices_.end()) return found->second;
  std::string suggestion = suggest_name(name, names_of(inputs_));
  if (suggestion.empty()) suggestion = suggest_name(name, names_of(overridables_));
  fail(ErrorCode::kInvalidArgument, "The model has no input '{}'.{} Its inputs are: {}.", name, suggestion,
       quoted_list(names_of(inputs_)));
}

size_t ModelInterface::output_index(std::string_view name) const {
  if (const auto found = output_indices_.find(name); found != output_indices_.end()) return found->second;
  const std::vector<std::string> names = names_of(outputs_);
  fail(ErrorCode::kInvalidArgument, "The model has no output '{}'.{} Its outputs are: {}.", name,
       suggest_name(name, names), quoted_list(names));
}

std::optional<std::vector<Value>> ModelInterface::with_scalars(std::span<const Value> feeds) const {
  std::optional<std::vector<Value>> changed;
  for (size_t i = 0; i < std::min(feeds.size(), feed_count()); ++i) {
    const ValueType& type = feed(i).type;
    if (!type.shape || !type.shape->empty() || !feeds[i].is_tensor()) continue;
    const Tensor& tensor = feeds[i].tensor();
    if (tensor.rank() == 0 || tensor.size() != 1 || tensor.dtype() != type.dtype) continue;
    if (!changed) changed.emplace(feeds.begin(), feeds.end());
    (*changed)[i] = tensor.reshaped({});
  }
  return changed;
}

void ModelInterface::check(std::span<const Value> feeds) const {
  if (feeds.size() > feed_count()) {
    fail(ErrorCode::kInvalidArgument, "The model takes at most {} values, but was given {}.", feed_count(),
         feeds.size());
  }
  std::vector<std::string> missing;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const bool is_given = i < feeds.size() && !feeds[i].is_none();
    if (!is_given && !may_be_none_[i]) missing.push_back(inputs_[i].name);
  }
  if (!missing.empty()) refuse_missing_inputs(missing);
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (!feeds[i].is_none() && !accepts(feed(i).type, feeds[i])) reject_feed(feed(i), feeds[i]);
  }
}

void refuse_missing_inputs(const std::vector<std::string>& names) {
  fail(ErrorCode::kInvalidArgument, "Required inputs are missing from the feed: {}.", quoted_list(names));
}

ModelMetadata metadata_of(const Model& model) {
  return {.producer_name = model.producer_name,
          .producer_version = model.producer_version,
          .domain = model.domain,
          .version = model.model_version,
          .description = model.doc_string,
          .graph_name = model.graph.name,
          .graph_description = model.graph_doc_string,
          .custom = {model.metadata.begin(), model.metadata.end()}};
}

}  // namespace sardonyx
