#include "onnx/write/wire_names.h"

#include <algorithm>

#include "base/text.h"

namespace sardonyx {

WireNames::WireNames(const Graph& graph, const WireNames* outer, const Node* owner) {
  const auto captures =
      owner ? std::span(owner->inputs()).last(owner->capture_count) : std::span<Wire* const>();
  const std::span inputs(graph.inputs());
  const std::span stand_ins = inputs.last(captures.size());
  for (size_t i = 0; i < captures.size(); ++i) taken_.insert(names_[stand_ins[i]] = outer->of(captures[i]));
  if (!owner || owner->domain.empty()) outer_ = outer;
  for (const Wire* wire : inputs.first(inputs.size() - captures.size())) names_[wire] = claim(wire->name);
  name_outputs(graph, stand_ins);
  outer_ = outer;
  // Every free name is claimed before any is made up, so that a made-up one displaces none.
  for (const Wire& wire : graph.wires()) {
    if (!names_.contains(&wire) && !wire.name.empty() && !is_taken(wire.name))
      names_[&wire] = claim(wire.name);
  }
  for (const Wire& wire : graph.wires()) {
    if (!names_.contains(&wire)) names_[&wire] = claim(wire.name);
  }
}

void WireNames::name_outputs(const Graph& graph, std::span<Wire* const> stand_ins) {
  for (const GraphOutput& output : graph.outputs()) {
    const auto named = names_.find(output.wire);
    // A subgraph must make its outputs itself.
    const bool is_outer = std::ranges::find(stand_ins, output.wire) != stand_ins.end();
    if (named != names_.end() && named->second == output.name && !is_outer) {
      outputs_.push_back(output.name);
      continue;
    }
    outputs_.push_back(claim(output.name));
    names_.try_emplace(output.wire, outputs_.back());
  }
}

bool WireNames::is_taken(const std::string& name) const {
  return taken_.contains(name) || (outer_ && outer_->is_taken(name));
}

std::string WireNames::claim(const std::string& wanted) {
  std::string name = wanted;
  while (name.empty() || is_taken(name))
    name = format_text("{}_{}", wanted.empty() ? "value" : wanted, ++serial_);
  taken_.insert(name);
  return name;
}

}  // namespace sardonyx
