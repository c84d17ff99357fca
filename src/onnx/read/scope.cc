#include "onnx/read/scope.h"

#include <unordered_set>

namespace sardonyx {

Wire* Scope::reach(ScopedWire value) {
  return !value.wire || value.scope == this ? value.wire : stand_in(outer_->reach(value));
}

Wire* Scope::stand_in(Wire* outer_wire) {
  Wire*& wire = stand_ins_[outer_wire];
  if (!wire) {
    wire = graph_.add_wire(outer_wire->name);
    captured_.push_back(outer_wire);
  }
  return wire;
}

Node* SubgraphScopes::add_node(NodeInfo info, Wires inputs, const Wires& outputs) {
  const size_t listed = inputs.size();
  std::unordered_set<const Wire*> seen;
  for (const Scope& scope : scopes_) {
    for (Wire* wire : scope.captured_) {
      if (seen.insert(wire).second) inputs.push_back(wire);
    }
  }
  for (Scope& scope : scopes_) {
    for (Wire* wire : std::span(inputs).subspan(listed)) scope.graph().add_input(scope.stand_in(wire));
  }
  info.capture_count = inputs.size() - listed;
  return outer_.graph().add_node(std::move(info), inputs, outputs);
}

}  // namespace sardonyx
