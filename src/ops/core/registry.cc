#include "ops/core/registry.h"

#include <map>

namespace sardonyx {
namespace {

auto& entries_by_name() {
  static std::map<std::pair<std::string_view, std::string_view>, OpEntry> table;
  return table;
}

const OpEntry* find_entry(std::string_view domain, std::string_view op_type) {
  const auto found = entries_by_name().find({domain, op_type});
  return found == entries_by_name().end() ? nullptr : &found->second;
}

}  // namespace

std::shared_ptr<const Op> share(const Op* op) { return std::shared_ptr<const Op>(op); }

void register_op(const OpEntry& entry) {
  require(entry.traits.role != PrecisionRole::kUnstated,
          "the operator {} is registered without a precision role", entry.op_type);
  const bool is_new = entries_by_name().try_emplace({entry.domain, entry.op_type}, entry).second;
  require(is_new, "the operator {} is registered twice", entry.op_type);
}

OpRegistration::OpRegistration(std::initializer_list<OpEntry> entries) {
  for (const OpEntry& entry : entries) register_op(entry);
}

InternalOpRegistration::InternalOpRegistration(std::string_view op_type, OpTraits traits) {
  register_op({op_type, nullptr, traits, kInternalDomain});
}

OpFactory find_op(std::string_view domain, std::string_view op_type) {
  const OpEntry* entry = find_entry(domain, op_type);
  return entry ? entry->factory : nullptr;
}

const OpTraits& traits_of(const Node& node) {
  static constexpr OpTraits kLeftAlone{PrecisionRole::kKept};
  if (node.is_sealed) return kLeftAlone;
  const OpEntry* entry = find_entry(node.domain, node.op_type);
  // A pass may make an internal node of a standard operator.
  if (!entry && node.domain == kInternalDomain) entry = find_entry("", node.op_type);
  return entry ? entry->traits : kLeftAlone;
}

std::vector<OpEntry> registered_ops() {
  std::vector<OpEntry> entries;
  for (const auto& [name, entry] : entries_by_name()) {
    if (entry.factory) entries.push_back(entry);
  }
  return entries;
}

}  // namespace sardonyx
