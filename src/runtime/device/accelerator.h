#pragma once

#include <functional>
#include <memory>
#include <string>

#include "runtime/device/device_activity.h"
#include "runtime/device/device_memory.h"
#include "runtime/provider.h"
#include "sardonyx/error.h"

namespace sardonyx {

/// Thrown by a step whose way of working has failed, if planning it again can find another.
class StepRefused final : public Error {
 public:
  StepRefused(const Error& cause, std::function<void()> on_avoiding)
      : Error(cause), avoid(std::move(on_avoiding)) {}

  /// Keeps later plans from that way.
  std::function<void()> avoid;
};

/// A provider whose kernels work in a device's own memory. It sees only regions: graphs made of the nodes
/// that it accepts, and of shape arithmetic. Its steps have `enqueue` in place of `run`.
class Accelerator : public Provider {
 public:
  /// Sees the whole graph, before it is cut.
  virtual void prepare(Graph& graph, OptimizationLevel level) const = 0;
  /// Why it cannot run a node, or nothing. It must accept every node that rewrite() makes of accepted ones.
  virtual std::string obstacle(const Node& node) const = 0;
  /// Whether an accepted node needs this input's elements when it is planned, and not when it runs.
  virtual bool is_argument(const Node& node, size_t input) const = 0;
  /// Whether to record a region's work and replay it.
  virtual bool replays() const = 0;
  /// For the work of runs. It is the user's, if the options name one.
  virtual std::unique_ptr<Stream> make_stream() const = 0;
  /// For a copy outside the regions, which does not follow the user's stream by itself.
  virtual void wait_for_user_stream() const = 0;
  virtual const DeviceMemory& memory() const = 0;
  virtual DeviceActivity& activity() const = 0;
};

/// The provider that cuts regions out of a graph and gives them to `accelerator`.
std::shared_ptr<const Provider> offload_to(std::shared_ptr<const Accelerator> accelerator);
/// Null unless offload_to() has made the provider.
const Accelerator* accelerator_of(const Provider& provider);

}  // namespace sardonyx
