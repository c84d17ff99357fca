#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "ops/core/op.h"
#include "sardonyx/optimization_level.h"

namespace sardonyx {

class Stream;
class WeightJournal;

/// Where a step's values are on a device. What is omitted is null, and every address is aligned to 16 bytes.
struct DeviceCall {
  Stream& stream;
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  std::byte* scratch;
  /// A kernel sets this to report Step::fault.
  int32_t* fault;
};

/// A kernel fitted to one set of shapes.
struct Step {
  /// For profiles: "winograd F(4,3)".
  std::string description;
  /// Without one, the portable kernel runs. Concurrent runs share it, so it keeps no state.
  std::function<void(KernelContext&)> run;
  size_t scratch_bytes = 0;
  /// Inputs that may be the very memory of output 0, because each element is read before it is written.
  std::vector<size_t> overwritable_inputs;
  /// At these shapes, output 0 is the bytes of input 0 and nothing needs to run. For Transpose alone.
  bool is_view = false;
  /// Accepts StepShapes::offered_pitch.
  bool uses_pitch = false;
  /// An Accelerator's steps have this in place of `run`.
  std::function<void(const DeviceCall&)> enqueue;
  /// What may be wrong with the elements of such a step's inputs.
  std::string fault;
};

/// What a kernel is fitted to. Every shape is concrete and has passed the shape rule, and some output has
/// elements.
struct StepShapes {
  std::span<const Fact* const> inputs;
  std::span<const Fact> outputs;
  int threads = 1;
  /// If not zero, the kernel may write the rows of output 0 (its last axis) this many elements apart, which
  /// puts them straight into the Concat that reads them.
  int64_t offered_pitch = 0;

  bool has_input(size_t index) const { return index < inputs.size() && inputs[index]; }
  Shape input(size_t index) const { return to_shape(*inputs[index]->shape); }
  Shape output(size_t index = 0) const { return to_shape(*outputs[index].shape); }
  /// For asking an operator about its arguments.
  ShapeContext context() const { return {inputs, {}}; }
};

/// A node as a provider computes it, with its weights packed.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Called for each new set of shapes, so it must be cheap. The step may point into the kernel.
  virtual Step plan(const StepShapes& shapes) const = 0;
  /// Whether the kernel has its own copy of a constant input, whose elements may then be freed. Such a kernel
  /// must plan a step for every shape.
  virtual bool has_packed(size_t /*input*/) const { return false; }
};

/// Where a provider with a device has put a node.
struct Placement {
  std::string label;
  std::string op_type;
  std::vector<std::string> origins;
  /// Why it stays on the host, or nothing.
  std::string reason;
};

/// A way to run nodes: a device, and the kernels for it.
class Provider {
 public:
  virtual ~Provider() = default;
  /// Changes the types that a graph works in, before any other rewriting. Only the first provider is asked.
  virtual void choose_types(Graph& /*graph*/) const {}
  /// Brings a simplified graph into the form that this provider runs fastest. Every node that it adds still
  /// has a portable kernel.
  virtual void rewrite(Graph& graph, OptimizationLevel level) const = 0;
  /// Null leaves the node to the next provider.
  virtual std::unique_ptr<Kernel> compile(const Node& node, ThreadPool& pool) const = 0;
  /// Is given each constant that runs read as it is. May return one with the same elements that others share.
  virtual Tensor hold(const Tensor& constant) const { return constant; }
  /// Has it write or follow a journal of the weights that it packs and holds.
  virtual void keep_journal(const std::shared_ptr<WeightJournal>& /*journal*/) const {}
  /// Only such a provider is used without optimisation.
  virtual bool has_device() const { return false; }
  /// Of every graph that it has rewritten.
  virtual std::vector<Placement> placements() const { return {}; }
};

}  // namespace sardonyx
