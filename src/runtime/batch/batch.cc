#include "runtime/batch/batch.h"

#include "base/copy.h"
#include "base/interruption.h"

namespace sardonyx {
namespace {

/// Null unless the input is a tensor with axes.
const Fact* stated_fact(const Schedule& schedule, std::span<const Value> inputs, size_t index) {
  if (schedule.inputs[index] == kNoSlot || !inputs[index].is_tensor() || inputs[index].tensor().rank() == 0)
    return nullptr;
  return &schedule.wires[schedule.inputs[index]]->fact;
}

bool has_open_first_axis(const Fact& input) { return !input.shape || !input.shape->front().is_known(); }

/// The number of inputs if there is none.
size_t first_batched_input(const Schedule& schedule, std::span<const Value> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const Fact* fact = stated_fact(schedule, inputs, i); fact && has_open_first_axis(*fact)) return i;
  }
  return inputs.size();
}

Strided place_of(const SampleRange& samples, const Tensor& whole, size_t axis) {
  Ints strides = strides_of(whole.shape());
  const int64_t offset = whole.shape()[axis] / samples.total * samples.first * strides[axis];
  return {whole.size() == 0 ? 0 : offset, std::move(strides)};
}

}  // namespace

double bytes_of(const Fact& fact) {
  return fact.is_sized() ? static_cast<double>(fact.size()) * static_cast<double>(element_size(fact.dtype))
                         : 0;
}

int64_t batch_size(const Schedule& schedule, std::span<const Value> inputs) {
  const size_t index = first_batched_input(schedule, inputs);
  return index < inputs.size() ? inputs[index].tensor().dim(0) : 1;
}

BatchAxes batch_axes(const Schedule& schedule, std::span<const Value> inputs) {
  BatchAxes axes(inputs.size());
  const size_t first = first_batched_input(schedule, inputs);
  if (first == inputs.size()) return axes;
  const std::optional<Dims>& first_shape = stated_fact(schedule, inputs, first)->shape;
  const std::string name = first_shape ? first_shape->front().name() : "";
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Fact* fact = stated_fact(schedule, inputs, i);
    if (!fact) continue;
    const Shape& shape = inputs[i].tensor().shape();
    // Last to first, so that the first of several such axes stands.
    for (size_t axis = shape.size(); axis-- > 0;) {
      const bool is_namesake = !name.empty() && fact->shape && fact->shape->at(axis).name() == name;
      const bool may_be_batch = is_namesake || (axis == 0 && !axes[i] && has_open_first_axis(*fact));
      if (may_be_batch && shape[axis] == inputs[first].tensor().dim(0)) axes[i] = axis;
    }
  }
  return axes;
}

std::vector<Value> shapes_of_part(const Schedule& schedule, std::span<const Value> inputs, int64_t samples) {
  const BatchAxes axes = batch_axes(schedule, inputs);
  std::vector<Value> part(inputs.begin(), inputs.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<size_t> axis = axes[i];
    if (!axis) continue;
    Shape shape = inputs[i].tensor().shape();
    shape[*axis] = samples;
    part[i] = Tensor(inputs[i].tensor().dtype(), std::move(shape), nullptr);
  }
  return part;
}

bool try_part(FunctionRef<void()> plan) try {
  plan();
  return true;
} catch (const BrokenAssumption&) {
  return false;
} catch (const NotKnownYet&) {
  return false;
} catch (const Error&) {
  // Unless the run is being stopped.
  Interruption::check();
  return false;
}

bool SampleRange::are_adjacent(const Tensor& whole, size_t axis) {
  return element_count(whole.shape(), 0, axis) <= 1;
}

Tensor SampleRange::take(Tensor whole, size_t axis) const {
  Shape shape = whole.shape();
  shape[axis] = shape[axis] / total * count;
  if (are_adjacent(whole, axis))
    return {whole.dtype(), std::move(shape), whole.bytes() + whole.byte_size() / total * first};
  Tensor part(whole.dtype(), shape);
  copy_strided(shape, whole, place_of(*this, whole, axis), part, {0, strides_of(shape)});
  return part;
}

void SampleRange::put(const Tensor& part, Tensor whole, size_t axis) const {
  if (are_adjacent(whole, axis) && part.bytes() == take(whole, axis).bytes()) return;
  copy_strided(part.shape(), part, {0, strides_of(part.shape())}, whole, place_of(*this, whole, axis));
}

}  // namespace sardonyx
