#pragma once

#include <functional>
#include <optional>

#include "gpu/gpu_lowering.h"

namespace sardonyx::gpu {

/// The first term of a node, if that is a convolution or a product.
struct LibraryOp {
  /// For the step's description.
  std::string library;
  /// The input of that term that is added to each row.
  std::optional<size_t> own_bias;
  /// Null if the library has none.
  FunctionRef<std::shared_ptr<const Routine>(const Finish&)> routine;
  /// Our own kernel for the plain sums.
  std::function<void(Stream&, const Routine::Arguments&)> fallback;
  /// Where the weights are in a run, which may have to put them into this much scratch memory.
  std::function<const void*(const DeviceCall&)> weights;
  size_t weights_scratch_bytes = 0;
  /// The term as a convolution, if its weights are constant and lie as that wants them.
  std::optional<ConvProblem> as_convolution;
  /// Whether the library has any routine for Finish::activation.
  bool takes_activation = false;
};

/// For LibraryOp::fallback, from a ConvJob or a ProductJob.
template <class Given>
auto plain_sums(const Planning& planning, const Given& job) {
  return [&backend = planning.target.backend, job](Stream& stream, const Routine::Arguments& arguments) {
    Given bound = job;
    bound.x.data = const_cast<void*>(arguments.x);
    bound.weights.data = const_cast<void*>(arguments.weights);
    bound.y.data = arguments.y;
    backend.launch(stream, bound, thread_for_each(job.count));
  };
}

/// Gives the library or our tiled kernel as much of the fused node as it takes well, and computes the rest in
/// one more pass.
Step plan_with_library(const Planning& planning, const LibraryOp& main_op);

}  // namespace sardonyx::gpu
