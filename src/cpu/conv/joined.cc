#include "cpu/conv/joined.h"

#include <algorithm>
#include <numeric>

#include "ops/fused/channels_last.h"

namespace sardonyx::cpu {

Joined::Joined(const Node& convolution)
    : first(convolution.input(0)->producer()->op),
      second(convolution.op),
      split(convolution.inputs().size()) {
  std::vector<int> first_arguments(convolution.input(0)->producer()->inputs().size());
  std::iota(first_arguments.begin(), first_arguments.end(), static_cast<int>(split));
  std::vector<int> second_arguments(split);
  std::iota(second_arguments.begin(), second_arguments.end(), 0);
  whole_.input_count = static_cast<int>(split + first_arguments.size());
  second_arguments.front() = whole_.result_of(0);
  whole_.terms = {{first, first_arguments}, {second, second_arguments}};
  whole_.outputs = {whole_.result_of(1)};
  whole_.is_uniform = false;
}

Wires Joined::add(Builder& builder, const std::string& op_type, std::shared_ptr<const Joined> op,
                  const Node& convolution) {
  const Wires& earlier = convolution.input(0)->producer()->inputs();
  Wires inputs = convolution.inputs();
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
  const Wires first_inputs(inputs.begin() + static_cast<ptrdiff_t>(op.split), inputs.end());
  inputs[0] = builder.add_op("First", op.first, first_inputs).front();
  inputs.resize(op.split);
  builder.add_op("Second", op.second, inputs);
  first_ = builder.added()[0];
  second_ = builder.added()[1];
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
