#pragma once

#include "gpu/target.h"

namespace sardonyx::gpu {

/// A layer that suits tiles, with the library as the other way to compute it.
struct TiledLayer {
  /// Its Finish has no activation.
  ConvProblem problem;
  Activation activation;
  /// Whether the library would need a pass over the result for the activation alone.
  bool spares_pass;
  /// Called only if the choice depends on it.
  FunctionRef<std::shared_ptr<const Routine>()> library;
};

/// Our own kernel for the layer and its activation. Null if the library is faster.
std::shared_ptr<const Routine> tiled_routine(const Target& target, const TiledLayer& layer);

}  // namespace sardonyx::gpu
