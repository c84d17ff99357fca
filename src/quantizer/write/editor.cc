#include "quantizer/write/editor.h"

#include <algorithm>
#include <cstring>

#include "base/convert.h"
#include "ops/core/registry.h"
#include "ops/core/signature.h"

namespace sardonyx::quantizer {

Node& Editor::add_node(std::string op_type, Wires inputs, const Wires& outputs, Attributes attributes) {
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  const bool is_linear = op_type == "QuantizeLinear" || op_type == "DequantizeLinear";
  const bool is_standard = first_opset("", op_type) && !(is_linear && recipe.uses_contributed_operators);
  const std::string domain(is_standard ? "" : kMicrosoftDomain);
  NodeInfo info{.op_type = std::move(op_type),
                .domain = domain,
                .opset = model_.opsets.try_emplace(domain, 1).first->second,
                .attributes = std::move(attributes)};
  Node& node = *graph.add_node(std::move(info), inputs, outputs);
  node.name = key_of(node);
  return node;
}

Wire* Editor::add(std::string op_type, const Wires& inputs, std::string name, Attributes attributes) {
  return add_node(std::move(op_type), inputs, {graph.add_wire(std::move(name))}, std::move(attributes))
      .output();
}

Wire* Editor::cast(Wire* input, DType from, DType to) {
  if (from == to) return input;
  Wire* result =
      add("Cast", {input}, format_text("{}_{}", input->name, to), {{"to", static_cast<int64_t>(to)}});
  result->fact.dtype = to;
  return result;
}

void Editor::replace(Node& old, Wire* result) {
  Wire* output = old.output();
  Node& last = *result->producer();
  graph.erase(old);
  graph.add_node(last, last.inputs(), {output});
  graph.erase(last);
}

Wire* Editor::constant_for(Wire* value, const std::string& suffix, const std::string& key,
                           FunctionRef<Tensor()> make) {
  const Origin origin = origin_of(scope, value);
  Wire*& constant = made_[{origin.wire, suffix + key}];
  if (!constant) constant = origin.scope->graph.add_constant(make(), origin.wire->name + suffix);
  return reach(scope, {origin.scope, constant});
}

std::pair<Wire*, Wire*> Editor::parameters_for(Wire* value, const Coding& coding, const Suffixes& suffixes) {
  const auto scales = [&] { return converted(coding.scales, value->fact.dtype); };
  Wire* scale = constant_for(value, suffixes.scales, identity_of(coding.scales), scales);
  // Zero points for each block take room, and a decoder of signed codes needs none.
  const Tensor& zero_points = coding.zero_points;
  if (coding.block_size != 0 && is_filled_with(zero_points, 0) && !recipe.keeps_float_constants)
    return {scale, nullptr};
  return {scale,
          constant_for(value, suffixes.zero_points, identity_of(zero_points), [&] { return zero_points; })};
}

Wire* Editor::add_linear(std::string op_type, const Wires& inputs, const Wire& value, const Coding& coding) {
  Attributes attributes;
  if (coding.axis) attributes.emplace_back("axis", *coding.axis);
  if (coding.block_size != 0) attributes.emplace_back("block_size", coding.block_size);
  const std::string name = format_text("{}_{}", value.name, op_type);
  Wire* result = add(std::move(op_type), inputs, name + "_Output", std::move(attributes));
  result->producer()->name = name;
  return result;
}

Wire* Editor::quantize(Wire* value, const Coding& coding) {
  const auto [scale, zero_point] = parameters_for(value, coding);
  return add_linear("QuantizeLinear", {value, scale, zero_point}, *value, coding);
}

Wire* Editor::dequantize(Wire* codes, Wire* value, const Coding& coding, const Suffixes& suffixes) {
  const auto [scale, zero_point] = parameters_for(value, coding, suffixes);
  Wire* result = add_linear("DequantizeLinear", {codes, scale, zero_point}, *value, coding);
  result->fact.dtype = value->fact.dtype;
  return result;
}

Wire* Editor::decoded_constant(Wire* value, const CodedTensor& coded, const Suffixes& suffixes) {
  const bool keeps_floats = recipe.keeps_float_constants && coded.codes.dtype() != DType::kInt32;
  Wire* codes = keeps_floats ? quantize(value, coded.coding)
                             : constant_for(value, suffixes.codes, identity_of(coded.codes),
                                            [&] { return coded.codes; });
  return dequantize(codes, value, coded.coding, suffixes);
}

std::string identity_of(const Tensor& tensor) {
  return std::to_string(reinterpret_cast<uintptr_t>(tensor.bytes()));
}

bool is_filled_with(const Tensor& tensor, double value) {
  const Tensor first = scalar_tensor(tensor.dtype(), value);
  const size_t width = first.byte_size();
  // Each element is compared with the one after it.
  return tensor.size() == 0 ||
         (std::memcmp(tensor.bytes(), first.bytes(), width) == 0 &&
          std::memcmp(tensor.bytes(), tensor.bytes() + width, tensor.byte_size() - width) == 0);
}

}  // namespace sardonyx::quantizer
