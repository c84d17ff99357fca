#include "ops/elementwise/broadcast.h"

#include <algorithm>
#include <array>

#include "base/copy.h"
#include "ops/elementwise/broadcast_walk.h"
#include "ops/elementwise/simple_loops.h"

namespace sardonyx {
namespace {

Dims broadcast_shape(const ShapeContext& context) {
  Dims shape = context.shape(0);
  for (size_t i = 1; i < context.input_count(); ++i) shape = broadcast_shapes(shape, context.shape(i));
  return shape;
}

}  // namespace

ElementLoop simple_loop(Opcode function, DType dtype) {
  return SimpleLoops<PortableTarget>::find(function, dtype);
}

void run_broadcast(ElementLoop loop, std::initializer_list<const Tensor*> inputs, Tensor& output,
                   ThreadPool& pool, int64_t cost) {
  if (output.size() == 0) return;
  std::array<BroadcastWalk::Input, 3> layouts{};
  std::array<const std::byte*, 3> data{};
  std::vector<Tensor> expanded;
  size_t count = 0;
  for (const Tensor* input : inputs) {
    // Strings cannot be repeated byte by byte.
    if (input->dtype() == DType::kString) {
      expanded.reserve(inputs.size());
      input = &expanded.emplace_back(broadcast_to(*input, output.shape()));
    }
    layouts.at(count) = {.shape = input->shape(), .element_size = element_size(input->dtype())};
    data.at(count++) = input->bytes();
  }
  const size_t result_size = element_size(output.dtype());
  BroadcastWalk(std::span(layouts).first(count), output.shape())
      .run(std::span(data).first(count), pool, cost,
           [&](std::span<const Elements::Operand> operands, int64_t first, int64_t length) {
             Elements piece{.results = output.bytes() + first * result_size, .count = length};
             std::ranges::copy(operands, piece.operands.begin());
             loop(piece);
           });
}

void set_broadcast_shape(ShapeContext& context) { context.set_shape(0, broadcast_shape(context)); }

void follow_elements(ShapeContext& context, FunctionRef<std::optional<Dim>(std::span<const Dim>)> rule) {
  const size_t count = context.input_count();
  bool is_symbolic = false;
  for (size_t i = 0; i < count; ++i) is_symbolic |= context.input(i).elements.has_value();
  if (!is_symbolic) return;
  const Shape shape = to_shape(broadcast_shape(context));
  if (element_count(shape) == 0 || element_count(shape) > Fact::kMaxElements) return;
  std::vector<Dims> elements;
  std::vector<Ints> strides;
  for (size_t i = 0; i < count; ++i) {
    std::optional<Dims> known = context.input(i).known_elements();
    if (!known) return;
    elements.push_back(std::move(*known));
    strides.push_back(broadcast_strides(to_shape(context.shape(i)), shape));
  }
  Dims results;
  Dims operands(count);
  Ints index(shape.size());
  do {
    for (size_t i = 0; i < count; ++i) operands[i] = elements[i].at(offset_of(index, strides[i]));
    std::optional<Dim> result = rule(operands);
    if (!result) return;
    results.push_back(std::move(*result));
  } while (next_index(index, shape));
  context.set_elements(0, std::move(results));
}

}  // namespace sardonyx
