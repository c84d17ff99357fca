#pragma once

#include <optional>
#include <vector>

#include "gpu/gpu_lowering.h"
#include "ops/fused/fused.h"

namespace sardonyx::gpu {

/// Whether a node is an elementwise one on floats of one type, which a Chain can compute among others.
bool may_join_chain(const Node& node);

std::optional<size_t> output_of_term(const Fused& fused, size_t term);

/// An elementwise term of a fused node as a function of its first argument, if it is an activation.
std::optional<Activation> activation_of(const Node& node, const Fused& fused, size_t index);

ActivationJob activation_job(const Memory& in, const Memory& out, const Activation& activation,
                             int64_t packs);
LaunchShape shape_of(const ActivationJob& job);

/// Builds one pass over a node's outputs, which all have one shape.
class Chain {
 public:
  using Source = MapJob::Source;
  /// Leaves room for a bias that the first term, if it is a convolution, could not add itself.
  static constexpr size_t kMostTerms = MapJob::kMostInstructions - 1;

  explicit Chain(const Planning& planning) : planning_(planning) {}

  /// Broadcast to the outputs' shape.
  Source input(size_t index) { return operand(index); }
  /// What an earlier job left there.
  Source output(size_t index) { return operand(planning_.shapes.inputs.size() + index); }
  /// Without a source, kCopy gives zeros.
  Source add(ElementFunction function, std::vector<Source> sources);
  /// Writes the result of the last instruction.
  void store(size_t index) { job_.instructions[job_.instruction_count - 1].target = output(index); }
  /// Adds the terms from `first` on, and stores those that are outputs. `earlier` is the result of the term
  /// before.
  void add_terms(const Fused& fused, size_t first, Source earlier = {});

  bool is_empty() const { return job_.instruction_count == 0; }
  Step finish();

 private:
  Source operand(size_t position);
  bool is_one_activation() const;
  Step plan_activation() const;
  std::optional<Step> plan_straight() const;

  const Planning& planning_;
  MapJob job_{};
  /// Each operand's position among the node's inputs and then its outputs.
  std::vector<size_t> positions_;
};

}  // namespace sardonyx::gpu
