#pragma once

#include "cpu/conv/joined.h"
#include "cpu/kernels/kernels.h"
#include "graph/graph.h"

namespace sardonyx::cpu {

/// A pointwise convolution, and then a depthwise one. With a Transpose, its input is planar.
class Banded final : public Joined {
 public:
  using Joined::Joined;

  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    return inputs[0]->size() * inputs[split + 1]->shape->front().value() +
           second->multiply_adds(inputs, output_size);
  }
};

/// A Banded, and then a pointwise convolution, or the Transpose that makes its result planar.
class ContinuedBanded final : public Joined {
 public:
  using Joined::Joined;

  bool ends_in_product() const { return split > 1; }
  int64_t multiply_adds(std::span<const Fact* const> inputs, int64_t output_size) const override {
    if (!ends_in_product()) return first->multiply_adds(inputs.subspan(split), output_size);
    const Dims& filters = *inputs[1]->shape;
    return first->multiply_adds(inputs.subspan(split),
                                output_size / filters[0].value() * filters[1].value()) +
           second->multiply_adds(inputs, output_size);
  }
};

/// Joins a pointwise convolution to the depthwise one that reads it. Of the image between them, only a few
/// lines of a few channels then ever exist. Where images are much larger than the cache, the same goes for a
/// Transpose before the two, and for a Transpose or a pointwise convolution after them. Epilogues must be
/// fused already.
void join_pointwise_to_depthwise(Graph& graph, const Kernels& kernels);

}  // namespace sardonyx::cpu
