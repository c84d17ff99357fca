#include "optimizer/signed_zeros.h"

#include <algorithm>
#include <unordered_set>

#include "base/convert.h"
#include "base/dtype.h"
#include "passes/core/pattern.h"
#include "passes/precision/roles.h"

namespace sardonyx {
namespace {

constexpr size_t kMostFollowedValues = 256;

bool shows_sign(const Node& node, size_t input) {
  if (node.is("Div")) return input == 1;
  if (node.is("Pow")) return input == 0 && scalar_value(node.input(1)).value_or(-1) < 0;
  if (node.is("Cast") || node.is("CastLike")) return node.output()->fact.dtype == DType::kString;
  return node.is("Reciprocal") || node.is("BitCast") || node.is_sealed || !node.subgraphs().empty();
}

bool loses_sign(const Node& node, size_t input) {
  if (node.is("Add") || node.is("Sub")) return scalar_value(node.input(1 - input)).value_or(0) != 0;
  return operator_role(node) == PrecisionRole::kLayer || node.is("Abs") || node.is("Cos") || node.is("Exp") ||
         node.is("Log") || node.is("Sigmoid") || node.is("Softmax");
}

}  // namespace

bool may_show_sign_of_zero(const Wire* value) {
  std::unordered_set<const Wire*> seen;
  for (std::vector<const Wire*> pending{value}; !pending.empty();) {
    const Wire* wire = pending.back();
    pending.pop_back();
    if (!wire || !is_float(wire->fact.dtype) || !seen.insert(wire).second) continue;
    if (seen.size() > kMostFollowedValues) return true;
    for (const auto& [node, input] : wire->uses()) {
      if (shows_sign(*node, input)) return true;
      if (!loses_sign(*node, input))
        pending.insert(pending.end(), node->outputs().begin(), node->outputs().end());
    }
  }
  return false;
}

}  // namespace sardonyx
