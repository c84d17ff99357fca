#include "ops/core/builder.h"

#include "base/convert.h"
#include "ops/core/inference.h"
#include "ops/core/registry.h"
#include "ops/core/signature.h"

namespace sardonyx {
namespace {

NodeInfo copy_of(const Node& node) {
  NodeInfo info = clone_info(node);
  if (info.origins.empty()) info.origins = {node.label()};
  return info;
}

}  // namespace

int Builder::opset() const { return file_opset_.value_or(newest_opset("").value_or(1)); }

Wire* Builder::add(std::string_view op_type, const Wires& inputs, Attributes attributes) {
  return add_many(op_type, inputs, std::move(attributes), 1).front();
}

Wires Builder::add_many(std::string_view op_type, const Wires& inputs, Attributes attributes,
                        size_t output_count) {
  NodeInfo info;
  info.op_type = op_type;
  info.domain = find_op("", op_type) ? "" : kInternalDomain;
  info.opset = file_opset_.value_or(newest_opset(info.domain).value_or(1));
  require(!file_opset_ || standard_has(op_type, info.opset), "opset {} has no {}", info.opset, op_type);
  info.attributes = std::move(attributes);
  return insert(std::move(info), inputs, output_count);
}

Wires Builder::add_op(std::string_view op_type, std::shared_ptr<const Op> op, const Wires& inputs,
                      size_t output_count) {
  NodeInfo info;
  info.op_type = op_type;
  info.domain = kInternalDomain;
  info.op = std::move(op);
  return insert(std::move(info), inputs, output_count);
}

bool Builder::may_rewrite(const Wire* weight) const {
  constexpr size_t kMostCopiedBytes = 1 << 20;
  if (weight->has_one_use() && !weight->is_read_elsewhere) return true;
  const size_t readers = weight->uses().size() + (weight->is_read_elsewhere ? 1 : 0);
  return !file_opset_ && weight->constant() && weight->constant()->byte_size() * readers <= kMostCopiedBytes;
}

Wires Builder::add_copy(const Node& node, const Wires& inputs) {
  return insert(copy_of(node), inputs, node.outputs().size());
}

Wires Builder::add_twin(const Node& node, const Wires& inputs) {
  return insert(copy_of(node), inputs, node.outputs().size(), &node);
}

Wire* Builder::compute(std::string_view op_type, const Wires& inputs, Attributes attributes) {
  Graph scratch;
  Wires copies;
  for (const Wire* wire : inputs) copies.push_back(scratch.add_constant(wire->fact.constant.value()));
  const Wire* result = Builder(scratch).add(op_type, copies, std::move(attributes));
  return constant(result->constant() ? *result->constant()
                                     : evaluate_node(*result->producer()).front().tensor());
}

Wire* Builder::ints(const Ints& values) { return constant(ints_tensor(values)); }

Wire* Builder::scalar(DType dtype, double value) { return constant(scalar_tensor(dtype, value)); }

Wire* Builder::cast(Wire* input, DType dtype) {
  return input->fact.dtype == dtype ? input : add("Cast", {input}, {{"to", static_cast<int64_t>(dtype)}});
}

Wires Builder::insert(NodeInfo info, const Wires& inputs, size_t output_count, const Node* twin) {
  Wires outputs(output_count);
  for (size_t i = 0; i < output_count; ++i) {
    const Wire* model = twin ? twin->output(i) : nullptr;
    // What leaves a graph takes the name that it has outside.
    if (model || !twin) outputs[i] = graph_.add_wire(model && !model->is_graph_output() ? model->name : "");
  }
  Node& node = *added_.emplace_back(graph_.add_node(std::move(info), inputs, outputs, anchor_));
  if (!node.op) bind_node(node);
  infer_node(node);
  return outputs;
}

}  // namespace sardonyx
