#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/device/accelerator.h"
#include "sardonyx/device.h"

namespace sardonyx {

/// Nodes that run together on a device, as one node of the graph around them. It has plans and arenas of its
/// own, and supplies its outputs itself.
class Region final : public Op {
 public:
  /// Uploads the weights. `is_read_on_host` has an entry for each output.
  Region(Graph graph, std::shared_ptr<const Accelerator> accelerator, std::vector<bool> is_read_on_host);
  ~Region() override;

  /// The one on which its inputs may be.
  int device() const;
  /// `bindings` has an entry for each output: the caller's wish for an output of the whole graph, or else
  /// null. An output that no one wants on the host stays on the device.
  std::vector<Value> run(std::span<const Value* const> inputs, std::span<const OutputBinding* const> bindings,
                         ThreadPool& pool) const;
  void release_memory() const;

  void infer(ShapeContext& context) const override;
  /// Leaves every output on the host.
  void compute(KernelContext& context) const override;
  bool is_deterministic() const override { return false; }

 private:
  struct State;

  std::vector<Value> run_as_planned(std::span<const Value> values,
                                    std::span<const OutputBinding* const> bindings, ThreadPool& pool) const;

  std::unique_ptr<State> state_;
};

}  // namespace sardonyx
