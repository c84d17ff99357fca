#pragma once

#include <memory>
#include <string>

#include "runtime/device/device_memory.h"
#include "runtime/provider.h"

namespace sardonyx {

/// A provider whose kernels work in a device's own memory. It sees only regions: graphs made of the nodes
/// that it accepts, and of shape arithmetic. Its steps have `enqueue` in place of `run`.
class Accelerator : public Provider {
 public:
  /// Sees the whole graph, before it is cut.
  virtual void prepare(Graph& graph) const = 0;
  /// Why it cannot run a node, or nothing. It must accept every node that rewrite() makes of accepted ones.
  virtual std::string obstacle(const Node& node) const = 0;
  /// Whether an accepted node needs this input's elements when it is planned, and not when it runs.
  virtual bool is_argument(const Node& node, size_t input) const = 0;
  /// Whether to record a region's work and replay it.
  virtual bool replays() const = 0;
  virtual const DeviceMemory& memory() const = 0;
};

/// The provider that cuts regions out of a graph and gives them to `accelerator`.
std::shared_ptr<const Provider> offload_to(std::shared_ptr<const Accelerator> accelerator);

}  // namespace sardonyx
