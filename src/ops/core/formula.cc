#include "ops/core/formula.h"

#include <unordered_map>

#include "base/dtype.h"

namespace sardonyx::formula {

DType working_type(DType dtype) { return is_float(dtype) && bit_width(dtype) < 32 ? DType::kFloat32 : dtype; }

Wire* times(Builder& builder, Wire* input, double factor) {
  return factor == 1 ? input : builder.add("Mul", {input, builder.scalar(input->fact.dtype, factor)});
}

Wire* plus(Builder& builder, Wire* input, Wire* addend) {
  return addend ? builder.add("Add", {input, builder.cast(addend, input->fact.dtype)}) : input;
}

const Dims& shape_of(const Wire* input) {
  if (!input->fact.shape) throw NotKnownYet{};
  return *input->fact.shape;
}

Wire* length(Builder& builder, Wire* input, int64_t axis) {
  if (const std::optional<Dims>& shape = input->fact.shape) {
    const Dim& known = (*shape)[normalize_axis(axis, shape->size())];
    if (known.is_known()) return builder.ints({known.value()});
  }
  Attributes range = {{"start", axis}};
  if (axis != -1) range.emplace_back("end", axis + 1);
  return builder.add("Shape", {input}, std::move(range));
}

Wire* positions(Builder& builder, Wire* count) {
  return builder.add("Range", {builder.scalar(DType::kInt64, 0), builder.reshape(count, {}),
                               builder.scalar(DType::kInt64, 1)});
}

Wire* concat(Builder& builder, const Wires& parts, int64_t axis) {
  return builder.add("Concat", parts, {{"axis", axis}});
}

Wire* slice(Builder& builder, Wire* input, int64_t axis, Wire* begin, Wire* end) {
  return builder.add("Slice", {input, begin, end, builder.ints({axis})});
}

Wire* slice(Builder& builder, Wire* input, int64_t axis, int64_t begin, int64_t end) {
  return slice(builder, input, axis, builder.ints({begin}), builder.ints({end}));
}

Wire* pick(Builder& builder, Wire* input, int64_t axis, int64_t index) {
  return builder.add("Gather", {input, builder.scalar(DType::kInt64, static_cast<double>(index))},
                     {{"axis", axis}});
}

Wire* unsqueeze(Builder& builder, Wire* input, const Ints& axes) {
  return axes.empty() ? input : builder.add("Unsqueeze", {input, builder.ints(axes)});
}

Wire* pad_to(Builder& builder, Wire* input, int64_t axis, Wire* count, Wire* filler) {
  Wire* zero = builder.ints({0});
  Wire* missing = builder.add("Max", {builder.add("Sub", {count, length(builder, input, axis)}), zero});
  if (missing->fact.known_elements() == Dims{0}) return input;
  return builder.add("Pad", {input, concat(builder, {zero, missing}, 0), filler, builder.ints({axis})});
}

Wires inline_graph(Builder& builder, const Graph& graph, const Wires& arguments) {
  require(graph.inputs().size() == arguments.size(), "the subgraph '{}' takes {} values, but is given {}",
          graph.name, graph.inputs().size(), arguments.size());
  std::unordered_map<const Wire*, Wire*> twins{{nullptr, nullptr}};
  for (size_t i = 0; i < arguments.size(); ++i) twins[graph.inputs()[i]] = arguments[i];
  const auto twin_of = [&](const Wire* wire) {
    const auto [entry, is_new] = twins.try_emplace(wire);
    if (is_new) {
      entry->second = builder.constant(wire->fact.constant.value());
      entry->second->name = wire->name;
    }
    return entry->second;
  };
  for (const Node& node : graph.nodes()) {
    Wires inputs;
    for (const Wire* wire : node.inputs()) inputs.push_back(twin_of(wire));
    const Wires outputs = builder.add_twin(node, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) twins.try_emplace(node.output(i), outputs[i]);
  }
  Wires results;
  for (const GraphOutput& output : graph.outputs()) results.push_back(twin_of(output.wire));
  return results;
}

}  // namespace sardonyx::formula
