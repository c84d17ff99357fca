#include "quantizer/value_stream.h"

#include <unordered_map>

#include "base/convert.h"
#include "ops/core/registry.h"
#include "quantizer/float_model.h"
#include "session/loaded_model.h"

namespace sardonyx::quantizer {
namespace {

/// Passes a value on. No rule sees through it, so the value exists as a tensor whatever is fused around it.
class Tap final : public Op {
 public:
  explicit Tap(size_t place) : position(place) {}

  void infer(ShapeContext& context) const override {
    context.set_output(0, context.input(0).without_values());
  }
  void compute(KernelContext& context) const override { context.set_output(0, context.input_value(0)); }
  bool is_deterministic() const override { return false; }

  const size_t position;
};

const InternalOpRegistration kTap{"Tap", {.role = PrecisionRole::kPrecise}};
const InternalOpRegistration kTapInAnyLayout{"TapInAnyLayout",
                                             {.role = PrecisionRole::kPrecise, .ignores_layout = true}};

class TapReader final : public StepObserver {
 public:
  explicit TapReader(ValueStream::Visitor visitor) : visitor_(visitor) {}

  void before_step(const StepRecord& step) override {
    const auto* tap = step.node.as<Tap>();
    if (!tap) return;
    const Tensor& value = step.inputs[0]->tensor();
    const bool is_narrow = value.dtype() == DType::kFloat16 || value.dtype() == DType::kBFloat16;
    visitor_(tap->position, is_narrow ? converted(value, DType::kFloat32) : value);
  }
  void after_step(const StepRecord& /*step*/) override {}

 private:
  ValueStream::Visitor visitor_;
};

Model with_taps(const Model& source, const std::vector<std::string>& names, bool allows_any_layout) {
  Model model = clone_model(source);
  std::unordered_map<std::string, std::vector<Origin>> values;
  const std::list<Scope> scopes = scopes_of(model.graph);
  for (const Scope& scope : scopes) {
    // Loading binds the nodes again, and reports those that it cannot run.
    for (Node& node : scope.graph.nodes()) {
      node.op = nullptr;
      node.is_sealed = false;
    }
    for (Wire& wire : scope.graph.wires()) {
      if (origin_of(scope, &wire).wire == &wire) values[wire.name].push_back({&scope, &wire});
    }
  }
  for (size_t position = 0; position < names.size(); ++position) {
    const auto found = values.find(names[position]);
    if (found == values.end())
      fail(ErrorCode::kInvalidArgument, "The model has no value named '{}'.", names[position]);
    for (const auto [scope, wire] : found->second) {
      Wire* passed = scope->graph.add_wire();
      scope->graph.replace_uses(wire, passed);
      scope->graph.add_node({.op_type = allows_any_layout ? "TapInAnyLayout" : "Tap",
                             .domain = std::string(kInternalDomain),
                             .op = share(new Tap(position))},
                            {wire}, {passed});
    }
  }
  for (const Scope& scope : scopes) scope.graph.sort();
  return model;
}

}  // namespace

ValueStream::ValueStream(const Model& model, const std::vector<std::string>& names,
                         const StreamOptions& options)
    : session_(LoadedModel::load(with_taps(model, names, options.allows_any_layout),
                                 {.threads = options.threads})) {}

std::vector<Value> ValueStream::run(const std::map<std::string, Value>& feeds, Visitor visitor) const {
  std::vector<Value> ordered(session_.inputs().size() + session_.overridable_initializers().size());
  for (const auto& [name, value] : feeds) ordered[session_.input_index(name)] = value;
  return run_by_index(ordered, visitor);
}

std::vector<Value> ValueStream::run_by_index(std::span<const Value> feeds, Visitor visitor,
                                             const RunOptions& options) const {
  TapReader reader(visitor);
  return LoadedModel::of(session_).run(feeds, options, &reader);
}

}  // namespace sardonyx::quantizer
