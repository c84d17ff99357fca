#include "ops/fused/channels_last.h"

#include "base/copy.h"

namespace sardonyx {

ChannelsLast::InnerInputs::InnerInputs(const ShapeContext& outer)
    : image_(Fact::tensor(outer.dtype(0), permuted(outer.shape(0), to_channels_first(outer.rank(0))))),
      facts_{&image_} {
  for (size_t i = 1; i < outer.input_count(); ++i)
    facts_.push_back(outer.has_input(i) ? &outer.input(i) : nullptr);
}

void ChannelsLast::infer(ShapeContext& context) const {
  Fact output = std::move(infer_outputs(*inner, InnerInputs(context).facts(), 1).front());
  const size_t rank = context.rank(0);
  output.shape = output.shape ? permuted(*output.shape, to_channels_last(rank)) : unknown_dims(rank);
  context.set_output(0, std::move(output));
}

void ChannelsLast::compute(KernelContext& context) const {
  const size_t rank = context.input(0).rank();
  const Value image = transposed(context.input(0), to_channels_first(rank));
  std::vector<const Value*> inputs{&image};
  for (size_t i = 1; i < context.input_count(); ++i)
    inputs.push_back(context.has_input(i) ? &context.input_value(i) : nullptr);
  context.set_output(
      0, transposed(evaluate(*inner, inputs, 1, context.pool()).front().tensor(), to_channels_last(rank)));
}

}  // namespace sardonyx
