#include "ops/core/kernel_context.h"

#include "base/copy.h"

namespace sardonyx {

void KernelContext::set_output(size_t index, const Value& value) const {
  if (!has_output(index)) return;
  if (!is_allocated(index)) {
    *outputs_[index] = retained(value);
    return;
  }
  const Tensor& from = value.tensor();
  Tensor& to = output(index);
  require(from.shape() == to.shape(), "output {} has the shape {}, but {} was expected", index, from.shape(),
          to.shape());
  copy_elements(from, 0, to, 0, to.size());
}

std::vector<Value> KernelContext::run_subgraph(size_t subgraph, std::span<const Value> inputs) const {
  require(subgraphs_ != nullptr, "a subgraph cannot run here");
  return subgraphs_->run(subgraph, inputs);
}

}  // namespace sardonyx
