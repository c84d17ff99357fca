#include "gpu/library_step.h"

#include "gpu/chain.h"
#include "gpu/tiled_routine.h"
#include "ops/elementwise/unary.h"
#include "passes/core/decline.h"
#include "passes/fuse/elementwise.h"

namespace sardonyx::gpu {
namespace {

Finish::Activation activation_at(const Fused& fused, size_t term, DType dtype) {
  const auto* unary =
      continues_alone(fused, term) ? dynamic_cast<const UnaryOp*>(fused.terms[term].op.get()) : nullptr;
  // The library's tanh is an approximation that only the narrow types cannot tell from the real one.
  const bool takes_gelu = unary && unary->function == Opcode::kGeluTanh && dtype != DType::kFloat32;
  return takes_gelu ? Finish::Activation::kGeluTanh : Finish::Activation::kNone;
}

/// A share of the terms that a library might take.
struct Share {
  LeadingSums sums;
  Finish::Activation activation = Finish::Activation::kNone;

  Finish finish() const { return {sums.bias_input.has_value(), sums.addend_input.has_value(), activation}; }
  size_t next_term() const { return sums.next_term + (activation == Finish::Activation::kNone ? 0 : 1); }
};

constexpr Share kNoShare{.sums = {.next_term = 1}};

struct SharedWork {
  LeadingSums sums;
  /// The first term that the routine leaves undone.
  size_t next_term;
  std::shared_ptr<const Routine> routine;
  std::string description;
};

/// The first share for which the library has a good routine, or else any. One more pass over the result
/// costs less than a last resort.
SharedWork choose_share(const LibraryOp& main_op, std::initializer_list<Share> shares) {
  SharedWork chosen{kNoShare.sums, kNoShare.next_term(), nullptr, "plain sums"};
  for (const Share& share : shares) {
    SharedWork offer{share.sums, share.next_term(), main_op.routine(share.finish()), main_op.library};
    if (is_good(offer.routine)) return offer;
    if (offer.routine && !chosen.routine) chosen = std::move(offer);
  }
  return chosen;
}

SharedWork choose_work(const Planning& planning, const LibraryOp& main_op, const Fused& fused) {
  const LeadingSums sums = find_leading_sums(planning.node, fused, main_op.own_bias, true);
  const Share most{sums, activation_at(fused, sums.next_term, planning.shapes.outputs[0].dtype)};
  const auto from_library = [&] { return choose_share(main_op, {most, Share{sums}, kNoShare}); };
  if (!main_op.as_convolution || !suits_tiles(*main_op.as_convolution, planning.target.features))
    return from_library();

  const std::optional<Activation> activation = continues_alone(fused, sums.next_term)
                                                   ? activation_of(planning.node, fused, sums.next_term)
                                                   : std::nullopt;
  const size_t next_term = sums.next_term + (activation ? 1 : 0);
  const bool library_activates = main_op.takes_activation && most.activation != Finish::Activation::kNone;
  const auto library = [&] { return from_library().routine; };
  TiledLayer layer{.problem = *main_op.as_convolution,
                   .activation = activation.value_or(Activation{}),
                   .spares_pass = activation && !library_activates && next_term == fused.terms.size(),
                   .library = library};
  layer.problem.finish = Share{sums}.finish();
  std::shared_ptr<const Routine> own = tiled_routine(planning.target, layer);
  return own ? SharedWork{sums, next_term, std::move(own), "tiles"} : from_library();
}

}  // namespace

Step plan_with_library(const Planning& planning, const LibraryOp& main_op) {
  const Fused fused = Fused::of(planning.node);
  const auto [sums, next_term, routine, description] = choose_work(planning, main_op, fused);
  if (!is_good(routine)) {
    const std::string label = origins_of(planning.node).front();
    DeviceActivity& activity = planning.target.activity;
    routine ? activity.note_last_resort(label) : activity.note_plain_sums(label);
  }
  require(!sums.addend_input || planning.shapes.input(*sums.addend_input) == planning.shapes.output(),
          "a fused residual differs in shape from the result");

  const std::optional<size_t> as_output = output_of_term(fused, next_term - 1);
  // Only the last instruction writes output 0, so until then its memory is free.
  const size_t output = as_output.value_or(0);
  const size_t workspace_bytes = routine ? routine->workspace_bytes() : 0;
  std::vector<Step> steps(1);
  steps[0].scratch_bytes = main_op.weights_scratch_bytes +
                           (workspace_bytes == 0 ? 0 : workspace_bytes + Routine::kWorkspaceAlignment);
  steps[0].enqueue = [routine = routine, output, taken = sums, fallback = main_op.fallback,
                      weights = main_op.weights,
                      skipped = main_op.weights_scratch_bytes](const DeviceCall& call) {
    std::byte* workspace = call.scratch + skipped;
    workspace += -reinterpret_cast<uintptr_t>(workspace) % Routine::kWorkspaceAlignment;
    const Routine::Arguments arguments{call.inputs[0],
                                       weights(call),
                                       taken.bias_input ? call.inputs[*taken.bias_input] : nullptr,
                                       taken.addend_input ? call.inputs[*taken.addend_input] : nullptr,
                                       call.outputs[output],
                                       workspace};
    routine ? routine->enqueue(call.stream, arguments) : fallback(call.stream, arguments);
  };

  Chain rest(planning);
  Chain::Source result = rest.output(output);
  if (main_op.own_bias && !sums.bias_input) {
    result = rest.add({Opcode::kAdd}, {result, rest.input(*main_op.own_bias)});
    if (as_output) rest.store(output);
  }
  rest.add_terms(fused, next_term, result);
  if (!rest.is_empty()) steps.push_back(rest.finish());
  return in_sequence(description, std::move(steps));
}

}  // namespace sardonyx::gpu
