#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "ops/core/op.h"
#include "ops/core/traits.h"

namespace sardonyx {

inline constexpr std::string_view kMlDomain = "ai.onnx.ml";
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

using OpFactory = std::shared_ptr<const Op> (*)(AttributeReader&);

struct OpEntry {
  /// A constructor, so that an entry without traits does not compile.
  constexpr OpEntry(std::string_view op_type, OpFactory factory, OpTraits traits,
                    std::string_view domain = {})
      : op_type(op_type), factory(factory), traits(traits), domain(domain) {}

  std::string_view op_type;
  OpFactory factory;
  OpTraits traits;
  std::string_view domain;
};

/// Takes ownership. Out of line, so that a shared_ptr's machinery is not compiled for each operator.
std::shared_ptr<const Op> share(const Op* op);

/// The factory of T(attributes, kArgs...), or of T(kArgs...) for an operator without attributes.
template <class T, auto... kArgs>
std::shared_ptr<const Op> make_op(AttributeReader& attributes) {
  if constexpr (std::is_constructible_v<T, AttributeReader&, decltype(kArgs)...>) {
    return share(new T(attributes, kArgs...));
  } else {
    return share(new T(kArgs...));
  }
}

/// Throws if the name is taken, or the traits have no role.
void register_op(const OpEntry& entry);

/// A constant of this type registers a file's operators, for every opset:
///   const OpRegistration kRegistration{{"Squeeze", make_op<Squeeze>, {PrecisionRole::kMovement}}};
struct OpRegistration {
  OpRegistration(std::initializer_list<OpEntry> entries);
};

/// Gives traits to an operator that only passes create, and that therefore has no factory.
struct InternalOpRegistration {
  InternalOpRegistration(std::string_view op_type, OpTraits traits);
};

/// Null if there is no such operator.
OpFactory find_op(std::string_view domain, std::string_view op_type);
/// Those of the node's operator. A sealed or unknown node is kKept, which makes passes leave it alone.
const OpTraits& traits_of(const Node& node);
/// Sorted by domain, then name.
std::vector<OpEntry> registered_ops();

}  // namespace sardonyx
