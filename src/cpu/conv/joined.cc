#include "cpu/conv/joined.h"

#include <algorithm>
#include <numeric>

#include "ops/fused/channels_last.h"

namespace sardonyx::cpu {

Joined::Joined(const Node& reader, bool takes_transpose)
    : transpose(takes_transpose ? reader.input(0)->producer()->input(0)->producer()->op : nullptr),
      first(reader.input(0)->producer()->op),
      second(reader.op),
      split(reader.inputs().size()) {
  std::vector<int> first_arguments(reader.input(0)->producer()->inputs().size());
  std::iota(first_arguments.begin(), first_arguments.end(), static_cast<int>(split));
  std::vector<int> second_arguments(split);
  std::iota(second_arguments.begin(), second_arguments.end(), 0);
  whole_.input_count = static_cast<int>(split + first_arguments.size());
  const auto add_term = [&](const std::shared_ptr<const Op>& op, const std::vector<int>& arguments) {
    whole_.terms.push_back({op, arguments});
    return whole_.result_of(whole_.terms.size() - 1);
  };
  if (transpose) first_arguments.front() = add_term(transpose, {0});
  second_arguments.front() = add_term(first, first_arguments);
  whole_.outputs = {add_term(second, second_arguments)};
  whole_.is_uniform = false;
}

Wires Joined::add(Builder& builder, const std::string& op_type, std::shared_ptr<const Joined> op,
                  const Node& reader) {
  Wires earlier = reader.input(0)->producer()->inputs();
  if (op->transpose) earlier[0] = earlier[0]->producer()->input(0);
  Wires inputs = reader.inputs();
  inputs[0] = earlier[0];
  inputs.insert(inputs.end(), earlier.begin(), earlier.end());
  return builder.add_op(op_type, std::move(op), inputs);
}

JoinedNodes::JoinedNodes(const Lowering& lowering, const Joined& op) : lowering_(lowering) {
  Wires inputs = lowering.node.inputs();
  for (Wire*& wire : inputs) {
    if (!wire) continue;
    const Fact& fact = wire->fact;
    wire = graph_.add_wire();
    wire->fact = fact;
  }
  Builder builder(graph_);
  Wires first_inputs(inputs.begin() + static_cast<ptrdiff_t>(op.split), inputs.end());
  if (op.transpose) first_inputs[0] = builder.add_op("Transpose", op.transpose, {first_inputs[0]}).front();
  inputs[0] = builder.add_op("First", op.first, first_inputs).front();
  inputs.resize(op.split);
  first_ = builder.added().back();
  builder.add_op("Second", op.second, inputs);
  second_ = builder.added().back();
}

Epilogue JoinedNodes::epilogue_of(const Node& node, bool takes_addend) const {
  const Fused fused = Fused::of(node);
  const Lowering part{node, fused, lowering_.kernels, lowering_.pool, lowering_.memory};
  return {part, convolution_main_op(part, takes_addend)};
}

const Conv* convolution_of(const Node* node) {
  if (!node || node->outputs().size() != 1 || !node->input(1) || !node->input(1)->constant()) return nullptr;
  const Tensor& weights = *node->input(1)->constant();
  return weights.rank() == 4 && weights.size() > 0
             ? channels_last<Conv>(Fused::of(*node).terms.front().op.get())
             : nullptr;
}

bool is_pointwise(const Node& node, const Conv& conv) {
  const Tensor& weights = *node.input(1)->constant();
  const auto is_zero = [](int64_t pad) { return pad == 0; };
  return conv.groups == 1 && weights.size() == weights.dim(0) * weights.dim(1) &&
         conv.window.stride(0) == 1 && conv.window.stride(1) == 1 &&
         std::ranges::all_of(conv.window.pads, is_zero);
}

}  // namespace sardonyx::cpu
