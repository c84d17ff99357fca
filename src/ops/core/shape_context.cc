#include "ops/core/shape_context.h"

#include "base/convert.h"
#include "base/error.h"

namespace sardonyx {

const Fact& ShapeContext::input(size_t index) const {
  require(has_input(index), "input {} is required", index);
  return *inputs_[index];
}

const Dims& ShapeContext::shape(size_t index) const {
  const Fact& fact = input(index);
  require(fact.is_tensor(), "input {} must be a tensor, but it is {}", index, fact);
  if (!fact.shape) throw NotKnownYet{};
  return *fact.shape;
}

Dims ShapeContext::shape_of_rank(size_t index, size_t rank) const {
  if (input(index).is_tensor() && !input(index).shape) return unknown_dims(rank);
  const Dims& dims = shape(index);
  require(dims.size() == rank, "input {} must have rank {}, but its shape is {}", index, rank, dims);
  return dims;
}

const Tensor& ShapeContext::constant(size_t index) const {
  const Fact& fact = input(index);
  if (!fact.constant) throw NotKnownYet{};
  return *fact.constant;
}

Ints ShapeContext::ints(size_t index) const { return to_ints(constant(index)); }

Dims ShapeContext::lengths(size_t index) const {
  const Fact& fact = input(index);
  if (fact.constant) return to_dims(to_ints(*fact.constant));
  if (fact.elements) return *fact.elements;
  const int64_t count = product(shape(index)).value();
  if (count > Fact::kMaxElements) throw NotKnownYet{};
  return unknown_dims(count);
}

void ShapeContext::set_dtype(size_t index, DType dtype) {
  if (index < outputs_.size()) outputs_[index].dtype = dtype;
}

void ShapeContext::set_shape(size_t index, Dims shape) {
  for (const Dim& length : shape) {
    require(!length.is_known() || length.value() >= 0, "output {} would have the shape {}", index, shape);
  }
  if (index < outputs_.size()) outputs_[index].shape = std::move(shape);
}

void ShapeContext::require_outputs_at_most(size_t count) const {
  require(outputs_.size() <= count, "the operator has only {} output{}", count, count == 1 ? "" : "s");
}

void ShapeContext::set_output(size_t index, Fact fact) {
  if (index < outputs_.size()) outputs_[index] = std::move(fact);
}

void ShapeContext::set_elements(size_t index, std::optional<Dims> elements) {
  if (index >= outputs_.size() || !elements || std::ssize(*elements) > Fact::kMaxElements) return;
  Fact& fact = outputs_[index];
  if (fact.shape && product(*fact.shape) == std::ssize(*elements)) fact.elements = std::move(elements);
}

std::vector<Fact> ShapeContext::infer_subgraph(size_t subgraph, std::vector<Fact> inputs) const {
  if (!subgraphs_) throw NotKnownYet{};
  return subgraphs_->infer(subgraph, std::move(inputs));
}

}  // namespace sardonyx
