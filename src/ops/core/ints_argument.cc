#include "ops/core/ints_argument.h"

#include "base/convert.h"

namespace sardonyx {

IntsArgument::IntsArgument(AttributeReader& attributes, std::string_view name, size_t input, int input_since)
    : attribute_(attributes.opset() < input_since ? attributes.find<Ints>(name) : std::nullopt),
      input_(input) {}

std::optional<Ints> IntsArgument::get(const ShapeContext& context) const {
  return context.has_input(input_) ? context.ints(input_) : attribute_;
}

std::optional<Ints> IntsArgument::get(const KernelContext& context) const {
  return context.has_input(input_) ? to_ints(context.input(input_)) : attribute_;
}

}  // namespace sardonyx
