#include "session/saving/census.h"

#include <set>

#include "base/dtype.h"
#include "ops/core/registry.h"

namespace sardonyx {
namespace {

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

ModelSummary take_census(const Model& model) {
  ModelSummary summary;
  const Census census(model, summary);
  return summary;
}

}  // namespace sardonyx
