#include "graph/attribute.h"

#include <algorithm>
#include <array>

namespace sardonyx {

Attribute::Attribute(std::string name, Content content)
    : name(std::move(name)), content(std::move(content)) {}
Attribute::Attribute(const Attribute&) = default;
Attribute::Attribute(Attribute&&) noexcept = default;
Attribute& Attribute::operator=(const Attribute&) = default;
Attribute& Attribute::operator=(Attribute&&) noexcept = default;
Attribute::~Attribute() = default;

const Attribute* find_attribute(const Attributes& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

void set_attribute(Attributes& attributes, std::string_view name, Attribute::Content content) {
  const auto found = std::ranges::find(attributes, name, &Attribute::name);
  if (found == attributes.end()) {
    attributes.emplace_back(std::string(name), std::move(content));
  } else {
    found->content = std::move(content);
  }
}

std::string_view describe_kind(const Attribute::Content& content) {
  constexpr std::array<std::string_view, std::variant_size_v<Attribute::Content>> kNames{"empty",
                                                                                         "an integer",
                                                                                         "a float",
                                                                                         "a string",
                                                                                         "a tensor",
                                                                                         "a list of integers",
                                                                                         "a list of floats",
                                                                                         "a list of strings",
                                                                                         "a list of tensors",
                                                                                         "a graph",
                                                                                         "a type"};
  return kNames.at(content.index());
}

}  // namespace sardonyx
