#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/shape.h"
#include "graph/fact.h"

namespace sardonyx {

class Graph;

struct Attribute {
  /// Sparse tensors are made dense on reading. A Fact is a type.
  using Content = std::variant<std::monostate, int64_t, float, std::string, Tensor, Ints, std::vector<float>,
                               std::vector<std::string>, std::vector<Tensor>, std::shared_ptr<Graph>, Fact>;

  // Out of line: the variant's own members would otherwise be compiled into every file.
  Attribute(std::string name, Content content);
  Attribute(const Attribute&);
  Attribute(Attribute&&) noexcept;
  Attribute& operator=(const Attribute&);
  Attribute& operator=(Attribute&&) noexcept;
  ~Attribute();

  std::string name;
  Content content;
  /// In a function's body: the caller's attribute that supplies the content.
  std::string reference;
  /// Encoded fields of the file that are kept but not interpreted.
  std::string extra_fields;
};

using Attributes = std::vector<Attribute>;

const Attribute* find_attribute(const Attributes& attributes, std::string_view name);
/// Replaces the attribute of this name, or adds it.
void set_attribute(Attributes& attributes, std::string_view name, Attribute::Content content);
/// "an integer", "a list of floats".
std::string_view describe_kind(const Attribute::Content& content);

}  // namespace sardonyx
