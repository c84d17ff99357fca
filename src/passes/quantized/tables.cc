// Codes that depend on nothing but one other code each are looked up in a table.

#include <cstring>
#include <numeric>

#include "ops/elementwise/binary.h"
#include "ops/elementwise/clip.h"
#include "ops/elementwise/unary.h"
#include "ops/fused/look_up.h"
#include "passes/core/pattern.h"
#include "passes/quantized/layers.h"

namespace sardonyx {
namespace {

/// Evaluates elementwise nodes on every code of the one wire that feeds them.
class Tabulator {
 public:
  /// Null if no such wire was found.
  Wire* source() const { return source_; }

  std::optional<Value> results_of(const Node& node) {
    if (--nodes_left_ < 0) return std::nullopt;
    std::vector<Value> values(node.inputs().size());
    std::vector<const Value*> inputs(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      if (!node.input(i)) continue;
      std::optional<Value> value = values_of(node.input(i));
      if (!value) return std::nullopt;
      inputs[i] = &(values[i] = std::move(*value));
    }
    return evaluate(*node.op, inputs, 1).front();
  }

 private:
  std::optional<Value> values_of(Wire* wire) {
    if (const Tensor* constant = wire->constant())
      return constant->size() == 1 ? std::optional<Value>(constant->reshaped({})) : std::nullopt;
    const Node* node = wire->producer();
    const DType dtype = wire->fact.dtype;
    if (dtype == DType::kFloat32) {
      const bool is_elementwise =
          node && (node->as<UnaryOp>() || node->as<BinaryOp>() || node->as<Clip>() || linear_code(node));
      return is_elementwise ? results_of(*node) : std::nullopt;
    }
    if (node && node->as<LookUp>()) return results_of(*node);
    if ((dtype != DType::kInt8 && dtype != DType::kUInt8) || (source_ && source_ != wire))
      return std::nullopt;
    source_ = wire;
    Tensor codes(dtype, {256});
    auto* bytes = reinterpret_cast<uint8_t*>(codes.bytes());
    std::iota(bytes, bytes + codes.size(), uint8_t{0});
    return codes;
  }

  Wire* source_ = nullptr;
  int nodes_left_ = 32;
};

Wires tabulate(const Node& node, Builder& builder) {
  if (!linear_code(&node)) return {};
  Tabulator tabulator;
  const std::optional<Value> results = tabulator.results_of(node);
  Wire* source = tabulator.source();
  if (!results || !source || rank_of(source) != rank_of(node.output())) return {};
  LookUp::Table table;
  std::memcpy(table.data(), results->tensor().bytes(), table.size());
  return builder.add_op("LookUp", std::make_shared<LookUp>(table, node.output()->fact.dtype), {source});
}

}  // namespace

void tabulate_functions_of_codes(Graph& graph) {
  apply_rules(graph, Stage::kLower, {{"tabulate", {"QuantizeLinear"}, tabulate}});
}

}  // namespace sardonyx
