#include "ops/fused/lengths.h"

#include "base/convert.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

const InternalOpRegistration kLengths{"Lengths", {.role = PrecisionRole::kKept, .reads_any_precision = true}};
const InternalOpRegistration kRegroup{"Regroup", {PrecisionRole::kMovement}};

}  // namespace

void Lengths::infer(ShapeContext& context) const {
  context.set_output(0, Fact::tensor(dtype_, to_dims(shape_)));
  Dims values;
  for (const Element& element : elements_) {
    values.push_back(element.input ? context.shape(*element.input).at(element.value) : element.value);
  }
  context.set_elements(0, std::move(values));
}

void Lengths::compute(KernelContext& context) const {
  Ints values;
  for (const Element& element : elements_) {
    values.push_back(element.input ? context.input(*element.input).dim(element.value) : element.value);
  }
  convert_into(ints_tensor(values), context.output());
}

void Regroup::infer(ShapeContext& context) const {
  const Dims& input = context.shape(0);
  Dims output;
  for (const Length& length : lengths_) {
    output.push_back(floor_div(product(permuted(input, length.axes)) * length.factor, length.divisor));
  }
  require(may_equal(product(input), product(output)), "cannot reshape {} to {}", input, output);
  context.set_shape(0, std::move(output));
}

}  // namespace sardonyx
