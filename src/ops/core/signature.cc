#include "ops/core/signature.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <limits>

#include "base/dtype.h"
#include "ops/core/tolerated.h"

namespace sardonyx {
namespace {

struct Domain {
  std::string_view name;
  int newest_opset;
};

/// An operator that files used before the standard had it.
struct Adoption {
  std::string_view op_type;
  int opset;
};

struct TypeSet {
  /// One bit for each element type.
  uint32_t tensors;
  uint32_t sequences;
  /// Whether those may also come inside an optional.
  bool optionals;
  bool maps;
};

enum Presence : uint8_t { kRequired, kOptional, kOneOrMore, kAnyNumber };

struct Parameter {
  const char* name;
  Presence presence;
  uint8_t type_set;
  /// Inputs with the same number, other than zero, have the same type.
  uint8_t variable;

  bool is_variadic() const { return presence == kOneOrMore || presence == kAnyNumber; }
};

constexpr size_t kUnbounded = std::numeric_limits<size_t>::max();

struct Signature {
  std::string_view op_type;
  std::string_view domain;
  int since;
  std::initializer_list<Parameter> inputs;
  /// How many leading outputs cannot be omitted.
  size_t required_outputs;
  size_t min_outputs;
  size_t max_outputs;

  const Parameter& input(size_t index) const { return inputs.begin()[std::min(index, inputs.size() - 1)]; }
};

/// One version of an operator, to the letter. Loading is more lenient.
struct Version {
  std::string_view op_type;
  std::string_view domain;
  int since;
  std::initializer_list<uint8_t> type_sets;
  uint8_t first_output_type_set;
  /// With spaces between.
  std::string_view attributes;

  uint8_t input_type_set(size_t index) const {
    return type_sets.begin()[std::min(index, type_sets.size() - 1)];
  }
};

// kSignatures and kVersions are sorted by name, then domain, then version.
#include "ops/core/signatures.inc"

/// The signature in force at `opset`, or the first one if the operator begins later.
const Signature* find_signature(std::string_view domain, std::string_view op_type, int opset) {
  const Signature* found = nullptr;
  const Signature* next = std::ranges::lower_bound(kSignatures, op_type, {}, &Signature::op_type);
  for (; next != std::end(kSignatures) && next->op_type == op_type; ++next) {
    if (next->domain == domain && (!found || next->since <= opset)) found = next;
  }
  return found;
}

const Version* find_version(std::string_view domain, std::string_view op_type, int opset) {
  const Version* found = nullptr;
  for (const Version& next : std::ranges::equal_range(kVersions, op_type, {}, &Version::op_type)) {
    if (next.domain == domain && next.since <= opset) found = &next;
  }
  return found;
}

bool contains(uint32_t mask, DType dtype) { return (mask >> static_cast<int>(dtype) & 1) != 0; }

bool allows(const TypeSet& types, const Fact& fact) {
  switch (fact.kind) {
    case Fact::Kind::kMap: return types.maps;
    case Fact::Kind::kOptional: return types.optionals && allows(types, *fact.content);
    case Fact::Kind::kSequence:
      if (!fact.content->is_tensor() || fact.content->dtype == DType::kUndefined) return types.sequences != 0;
      return contains(types.sequences, fact.content->dtype);
    case Fact::Kind::kTensor: break;
  }
  return fact.dtype == DType::kUndefined || contains(types.tensors, fact.dtype);
}

std::string describe(const TypeSet& types) {
  const auto list = [](uint32_t mask) {
    std::vector<std::string> names;
    for (int number = 1; number < kDTypeCount; ++number) {
      const DType dtype = dtype_from_onnx(number);
      if (contains(mask, dtype)) names.push_back(to_string(dtype));
    }
    return join(names, ", ");
  };
  std::vector<std::string> choices;
  if (types.tensors) choices.push_back("a tensor of " + list(types.tensors));
  if (types.sequences) choices.push_back("a sequence of " + list(types.sequences));
  if (types.maps) choices.emplace_back("a map");
  return join(choices, "; or ");
}

void check_input_count(const Node& node, const Signature& signature, size_t count) {
  const size_t listed = signature.inputs.size();
  const bool is_variadic = listed > 0 && signature.input(listed).is_variadic();
  require(is_variadic || count <= listed, "{} takes at most {} input{} at opset {}, but has {}", node.op_type,
          listed, listed == 1 ? "" : "s", node.opset, count);
  for (size_t i = 0; i < std::max(count, listed); ++i) {
    const Parameter& parameter = signature.input(i);
    const bool may_omit = parameter.presence == kOptional || (parameter.presence == kAnyNumber && i >= count);
    require(may_omit || (i < count && node.input(i)), "the required input '{}' (number {}) is missing",
            parameter.name, i);
  }
}

void check_input_types(const Node& node, const Signature& signature, size_t count) {
  // For each type variable, the first input that gave it a type.
  std::array<std::optional<size_t>, 16> bound;
  for (size_t i = 0; i < count; ++i) {
    const Wire* wire = node.input(i);
    if (!wire) continue;
    const Parameter& parameter = signature.input(i);
    const Fact& fact = wire->fact;
    if (const TypeSet& types = kTypeSets[parameter.type_set]; !allows(types, fact)) {
      fail("the input '{}' is {}, but must be {}", parameter.name,
           fact.is_tensor() ? to_string(fact.dtype) : onnx_type_name(fact), describe(types));
    }
    if (parameter.variable == 0 || !fact.is_tensor() || fact.dtype == DType::kUndefined) continue;
    std::optional<size_t>& first = bound.at(parameter.variable);
    if (!first) first = i;
    const DType expected = node.input(*first)->fact.dtype;
    require(fact.dtype == expected, "the input '{}' is {}, but must have the same type as '{}', {}",
            parameter.name, fact.dtype, signature.input(*first).name, expected);
  }
}

void check_outputs(const Node& node, const Signature& signature) {
  const size_t count = node.outputs().size();
  const size_t nearest = std::clamp(count, signature.min_outputs, signature.max_outputs);
  require(count == nearest, "{} gives at {} {} output{} at opset {}, but the node lists {}", node.op_type,
          count < nearest ? "least" : "most", nearest, nearest == 1 ? "" : "s", node.opset, count);
  for (size_t i = 0; i < signature.required_outputs; ++i) {
    require(node.output(i) != nullptr, "the required output number {} has no name", i);
  }
}

}  // namespace

std::optional<int> newest_opset(std::string_view domain) {
  const Domain* found = std::ranges::find(kDomains, domain, &Domain::name);
  return found == std::end(kDomains) ? std::nullopt : std::optional(found->newest_opset);
}

int newest_ir_version() { return kNewestIrVersion; }

std::optional<int> first_opset(std::string_view domain, std::string_view op_type) {
  const Signature* signature = find_signature(domain, op_type, 0);
  return signature ? std::optional(signature->since) : std::nullopt;
}

bool standard_has(std::string_view op_type, int opset) {
  const auto* adoption = std::ranges::find(kAdoptions, op_type, &Adoption::op_type);
  if (adoption != std::end(kAdoptions)) return adoption->opset <= opset;
  const std::optional<int> first = first_opset("", op_type);
  return first && *first <= opset;
}

bool standard_takes(std::string_view op_type, int opset, size_t input, DType dtype) {
  const Version* version = find_version("", op_type, opset);
  return version && version->type_sets.size() > 0 &&
         contains(kTypeSets[version->input_type_set(input)].tensors, dtype);
}

bool standard_gives(std::string_view op_type, int opset, DType dtype) {
  const Version* version = find_version("", op_type, opset);
  return version && contains(kTypeSets[version->first_output_type_set].tensors, dtype);
}

void check_signature(const Node& node) {
  const Signature* signature = find_signature(node.domain, node.op_type, node.opset);
  if (!signature) return;
  const size_t count = node.inputs().size() - node.capture_count;
  check_input_count(node, *signature, count);
  check_input_types(node, *signature, count);
  check_outputs(node, *signature);
}

void check_version(const Node& node) {
  refuse_tolerated_forms(node);
  const Version* version = find_version(node.domain, node.op_type, node.opset);
  if (!version) return;
  const std::string known = format_text(" {} ", version->attributes);
  for (const Attribute& attribute : node.attributes) {
    require(attribute.name.starts_with("__") ||
                known.find(format_text(" {} ", attribute.name)) != std::string::npos,
            "the attribute '{}' is not one that {} has at opset {}", attribute.name, node.op_type,
            node.opset);
  }
  for (size_t i = 0; i + node.capture_count < node.inputs().size() && version->type_sets.size() > 0; ++i) {
    const TypeSet& types = kTypeSets[version->input_type_set(i)];
    require(!node.input(i) || node.input(i)->fact.is_blank() || allows(types, node.input(i)->fact),
            "input {} has a type that {} does not take at opset {}", i, node.op_type, node.opset);
  }
  require(
      !node.is("Split") || node.opset < 18 || node.input(1) || find_attribute(node.attributes, "num_outputs"),
      "from opset 18 it needs either the sizes or 'num_outputs'");
}

}  // namespace sardonyx
