#include "binding/describe.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <type_traits>

namespace sardonyx::python {
namespace {

template <class T>
nb::dict to_dict(const std::map<std::string, T>& entries) {
  nb::dict dict;
  for (const auto& [key, value] : entries) {
    if constexpr (std::is_arithmetic_v<T>) {
      dict[to_text(key)] = value;
    } else {
      dict[to_text(key)] = to_text(value);
    }
  }
  return dict;
}

nb::object describe_dimension(const Dimension& dimension) {
  if (dimension.length) return nb::int_(*dimension.length);
  if (dimension.name.empty()) return nb::none();
  return to_text(dimension.name);
}

nb::object describe_shape(const ValueType& type) {
  if (type.kind == ValueType::Kind::kOptional) return describe_shape(*type.content);
  if (!type.shape) return nb::none();
  nb::list shape;
  for (const Dimension& dimension : *type.shape) shape.append(describe_dimension(dimension));
  return shape;
}

}  // namespace

nb::object describe(const std::string& text) { return to_text(text); }

nb::object describe(const Port& port) {
  nb::dict dict;
  dict["name"] = to_text(port.name);
  dict["type"] = to_text(to_string(port.type));
  const bool has_dtype = port.type.kind == ValueType::Kind::kTensor && port.type.dtype != DType::kUndefined;
  dict["dtype"] = has_dtype ? describe(to_string(port.type.dtype)) : nb::none();
  dict["shape"] = describe_shape(port.type);
  return dict;
}

nb::object describe(const ModelMetadata& metadata) {
  nb::dict dict;
  dict["producer_name"] = to_text(metadata.producer_name);
  dict["producer_version"] = to_text(metadata.producer_version);
  dict["domain"] = to_text(metadata.domain);
  dict["version"] = metadata.version;
  dict["description"] = to_text(metadata.description);
  dict["graph_name"] = to_text(metadata.graph_name);
  dict["graph_description"] = to_text(metadata.graph_description);
  dict["custom_metadata_map"] = to_dict(metadata.custom);
  return dict;
}

nb::object describe(const std::optional<ProfiledTensor>& tensor) {
  if (!tensor) return nb::none();
  return nb::make_tuple(to_text(tensor->type), tensor->shape);
}

nb::object describe(const Profile& profile) {
  nb::dict dict;
  dict["steps"] = describe_each(profile.steps);
  dict["events"] = to_python(profile.events);
  dict["dropped_events"] = profile.dropped_events;
  dict["arena_bytes"] = profile.arena_bytes;
  dict["counter_problems"] = describe_each(profile.counter_problems);
  return dict;
}

nb::object describe(const ProfiledStep& step) {
  nb::dict dict;
  dict["name"] = to_text(step.name);
  dict["label"] = to_text(step.label);
  dict["op_type"] = to_text(step.op_type);
  dict["domain"] = to_text(step.domain);
  dict["origins"] = describe_each(step.origins);
  dict["kernel"] = to_text(step.kernel);
  dict["provider"] = to_text(step.provider);
  dict["inputs"] = describe_each(step.inputs);
  dict["outputs"] = describe_each(step.outputs);
  dict["index"] = step.index;
  dict["depth"] = step.depth;
  dict["activation_bytes"] = step.activation_bytes;
  dict["parameter_bytes"] = step.parameter_bytes;
  dict["output_bytes"] = step.output_bytes;
  dict["scratch_bytes"] = step.scratch_bytes;
  dict["moved_bytes"] = step.moved_bytes;
  dict["multiply_adds"] = step.multiply_adds;
  return dict;
}

nb::object describe(const DeclinedRewrite& declined) {
  nb::dict dict;
  dict["rule"] = to_text(declined.rule);
  dict["node"] = to_text(declined.node);
  dict["op_type"] = to_text(declined.op_type);
  dict["reason"] = to_text(declined.reason);
  return dict;
}

nb::object describe(const NodePlace& place) {
  nb::dict dict;
  dict["label"] = to_text(place.label);
  dict["op_type"] = to_text(place.op_type);
  dict["origins"] = describe_each(place.origins);
  dict["provider"] = to_text(place.provider);
  dict["reason"] = to_text(place.reason);
  return dict;
}

nb::object describe(const ModelSummary& summary) {
  nb::object dict = describe(summary.metadata);
  dict["ir_version"] = summary.ir_version;
  dict["opsets"] = to_dict(summary.opsets);
  dict["inputs"] = describe_each(summary.inputs);
  dict["outputs"] = describe_each(summary.outputs);
  dict["operators"] = to_dict(summary.operators);
  dict["unsupported_operators"] = describe_each(summary.unsupported_operators);
  dict["parameter_count"] = summary.parameter_count;
  dict["parameter_bytes"] = summary.parameter_bytes;
  return dict;
}

nb::object describe(const ModelCheck& check) {
  nb::dict dict;
  dict["faults"] = describe_each(check.faults);
  dict["unchecked"] = describe_each(check.unchecked);
  dict["warnings"] = describe_each(check.warnings);
  return dict;
}

nb::object describe(const PassInfo& pass) {
  nb::dict dict;
  dict["name"] = pass.name.c_str();
  dict["is_fuse_or_elimination"] = pass.is_fuse_or_elimination;
  dict["is_simplification"] = pass.is_simplification;
  return dict;
}

nb::object describe(const OptimizerReport& report) {
  nb::dict dict;
  dict["steps"] = describe_each(report.steps);
  dict["problems"] = describe_each(report.problems);
  dict["unknown_initializers"] = describe_each(report.unknown_initializers);
  dict["unknown_dimensions"] = describe_each(report.unknown_dimensions);
  dict["overridable_count"] = report.overridable_count;
  dict["operators_before"] = to_dict(report.operators_before);
  dict["operators_after"] = to_dict(report.operators_after);
  dict["bytes_before"] = report.bytes_before;
  dict["bytes_after"] = report.bytes_after;
  dict["has_narrow_floats"] = report.has_narrow_floats;
  dict["fits_one_file"] = report.fits_one_file;
  nb::dict tables;
  for (const auto& [name, use] : report.tables) tables[to_text(name)] = nb::make_tuple(use.first, use.second);
  dict["tables"] = tables;
  return dict;
}

nb::object describe(const CpuSummary& summary) {
  nb::dict dict;
  dict["isa"] = to_text(summary.isa);
  dict["available_isas"] = describe_each(summary.available_isas);
  dict["default_threads"] = summary.default_threads;
  dict["has_bfloat16"] = summary.has_bfloat16;
  return dict;
}

nb::object describe(const std::vector<ProviderChoice>& providers) {
  nb::dict dict;
  for (const ProviderChoice& provider : providers) dict[to_text(provider.name)] = to_dict(provider.options);
  return dict;
}

}  // namespace sardonyx::python
