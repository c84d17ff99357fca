#include "api/tools.h"

#include <chrono>
#include <set>

#include "api/loaded_model.h"
#include "base/core_count.h"
#include "base/dtype.h"
#include "cpu/cpu_provider.h"
#include "onnx/model_reader.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

std::vector<std::optional<Shape>> shapes_of(std::span<const Value* const> values) {
  std::vector<std::optional<Shape>> shapes(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] && values[i]->is_tensor()) shapes[i] = values[i]->tensor().shape();
  }
  return shapes;
}

class StepTimer final : public StepObserver {
 public:
  void before_step() override { starts_.push_back(Clock::now()); }

  void after_step(const StepRecord& step) override {
    const std::chrono::nanoseconds elapsed = Clock::now() - starts_.back();
    starts_.pop_back();
    const Node& node = step.node;
    timings_.push_back({.label = node.label(),
                        .op_type = node.op_type,
                        .domain = node.domain,
                        .origins = node.origins.empty() ? std::vector{node.label()} : node.origins,
                        .kernel = step.kernel,
                        .input_shapes = shapes_of(step.inputs),
                        .output_shapes = shapes_of(step.outputs),
                        .nanoseconds = elapsed.count()});
  }

  std::vector<StepTiming> take() { return std::move(timings_); }

 private:
  using Clock = std::chrono::steady_clock;
  /// A stack, since the steps of a subgraph lie within a step.
  std::vector<Clock::time_point> starts_;
  std::vector<StepTiming> timings_;
};

/// Counts what a model's graph and functions hold.
class Census {
 public:
  Census(const Model& model, ModelSummary& summary) : summary_(summary) {
    for (const Function& function : model.functions) functions_.emplace(function.domain, function.name);
    count(model.graph);
    for (const Function& function : model.functions) count(function.body);
    summary.unsupported_operators.assign(unsupported_.begin(), unsupported_.end());
  }

 private:
  void count(const Graph& graph) {
    for (const Wire& wire : graph.wires()) {
      if (const Tensor* tensor = wire.default_value ? &*wire.default_value : wire.constant()) count(*tensor);
    }
    for (const Node& node : graph.nodes()) count(node);
  }

  void count(const Node& node) {
    const std::string name = node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
    ++summary_.operators[name];
    const bool is_registered = node.domain != kInternalDomain && find_op(node.domain, node.op_type);
    if (!is_registered && !functions_.contains({node.domain, node.op_type})) unsupported_.insert(name);
    for (const Graph* subgraph : node.subgraphs()) count(*subgraph);
    if (!node.is("Constant")) return;
    for (const Attribute& attribute : node.attributes) {
      if (const auto* tensor = std::get_if<Tensor>(&attribute.content)) count(*tensor);
    }
  }

  void count(const Tensor& tensor) {
    summary_.parameter_count += tensor.size();
    summary_.parameter_bytes += ceil_div(tensor.size() * bit_width(tensor.dtype()), 8);
    if (tensor.dtype() != DType::kString) return;
    for (const std::string& text : tensor.values<std::string>()) summary_.parameter_bytes += std::ssize(text);
  }

  ModelSummary& summary_;
  std::set<std::pair<std::string, std::string>> functions_;
  std::set<std::string> unsupported_;
};

}  // namespace

std::vector<StepTiming> profile_steps(const Session& session, std::span<const Value> feeds) {
  StepTimer timer;
  LoadedModel::of(session).run(feeds, {}, &timer);
  return timer.take();
}

std::vector<NodePlace> node_places(const Session& session) {
  std::vector<NodePlace> places;
  for (const Placement& node : LoadedModel::of(session).placements()) {
    places.push_back({node.label, node.op_type, node.origins,
                      node.reason.empty() ? session.providers().front().name : "CPUExecutionProvider",
                      node.reason});
  }
  return places;
}

ModelSummary summarize_model(const std::string& path) {
  const Model model = read_model_file(path);
  const ModelInterface interface(model);
  ModelSummary summary{.ir_version = model.ir_version,
                       .metadata = metadata_of(model),
                       .inputs = interface.inputs(),
                       .outputs = interface.outputs()};
  for (const auto& [domain, version] : model.opsets)
    summary.opsets[domain.empty() ? "ai.onnx" : domain] = version;
  const Census census(model, summary);
  return summary;
}

std::vector<std::pair<std::string, std::string>> registered_operators() {
  std::vector<std::pair<std::string, std::string>> operators;
  for (const OpEntry& entry : registered_ops()) {
    if (entry.domain != kInternalDomain) operators.emplace_back(entry.domain, entry.op_type);
  }
  return operators;
}

CpuSummary summarize_cpu() { return {default_isa(), available_isas(), usable_cores()}; }

}  // namespace sardonyx
