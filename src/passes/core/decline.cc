#include "passes/core/decline.h"

#include <algorithm>
#include <iterator>

#include "base/dtype.h"
#include "base/text.h"

namespace sardonyx {
namespace {

thread_local std::vector<DeclinedRewrite>* current_log = nullptr;

}  // namespace

Decline has_another_reader(const Wire& value) {
  const char* fate = value.is_graph_output() ? "is also an output of the graph" : "has another reader";
  if (value.name.empty() && value.producer())
    return {format_text("a value within '{}' {}", origins_of(*value.producer()).front(), fate)};
  return {format_text("the intermediate value '{}' {}", value.name, fate)};
}

Decline is_not_float32(const Wire& value) {
  if (value.fact.dtype == DType::kUndefined) return {"the type is not known on loading"};
  return {format_text("the type is {}, and only float32 is fused", value.fact.dtype)};
}

DeclineLog::DeclineLog(std::vector<DeclinedRewrite>& entries)
    : outer_(std::exchange(current_log, &entries)) {}

DeclineLog::~DeclineLog() { current_log = outer_; }

void DeclineLog::add(std::vector<DeclinedRewrite> entries) {
  if (current_log) std::ranges::move(entries, std::back_inserter(*current_log));
}

std::vector<std::string> origins_of(const Node& node) {
  return node.origins.empty() ? std::vector{node.label()} : node.origins;
}

}  // namespace sardonyx
