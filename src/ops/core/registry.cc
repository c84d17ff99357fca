#include "ops/core/registry.h"

#include <map>

namespace sardonyx {
namespace {

auto& factories() {
  static std::map<std::pair<std::string_view, std::string_view>, OpFactory> table;
  return table;
}

}  // namespace

std::shared_ptr<const Op> share(const Op* op) { return std::shared_ptr<const Op>(op); }

OpRegistration::OpRegistration(std::initializer_list<OpEntry> entries) {
  for (const OpEntry& entry : entries) {
    const bool is_new = factories().try_emplace({entry.domain, entry.op_type}, entry.factory).second;
    require(is_new, "the operator {} is registered twice", entry.op_type);
  }
}

OpFactory find_op(std::string_view domain, std::string_view op_type) {
  const auto found = factories().find({domain, op_type});
  return found == factories().end() ? nullptr : found->second;
}

std::vector<OpEntry> registered_ops() {
  std::vector<OpEntry> entries;
  for (const auto& [key, factory] : factories()) entries.push_back({key.second, factory, key.first});
  return entries;
}

}  // namespace sardonyx
