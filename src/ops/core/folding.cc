#include "ops/core/folding.h"

#include <algorithm>

#include "base/interruption.h"
#include "ops/core/inference.h"
#include "ops/core/op.h"

namespace sardonyx {
namespace {

// In rough operations. The first is a few seconds' work.
constexpr double kFreeWork = 0x1p32;
constexpr double kWorkPerStoredByte = 256;
constexpr double kWorkPerElement = 8;
// Shape arithmetic is folded whatever has been spent.
constexpr double kFreeWorkPerNode = 1 << 14;
// A smaller product does not repay choosing a kernel.
constexpr double kLeastMultiplyAddsForShortcut = 1 << 20;
constexpr double kWorkPerTunedMultiplyAdd = 0.125;

thread_local double* shared_budget = nullptr;
thread_local const FoldingShortcut::Evaluate* current_shortcut = nullptr;

/// No shape tells the length of a string, and a chain of nodes can double it with each.
bool multiplies_text(const Node& node, std::span<const Fact> outputs) {
  constexpr double kMostLetters = 1 << 16;
  double copies = 0;
  for (const Fact& output : outputs) {
    if (output.dtype == DType::kString)
      copies += output.is_sized() ? static_cast<double>(output.size()) : kMostLetters;
  }
  if (copies == 0 || node.is("Constant")) return false;
  // An attribute or a number's digits may supply the text too.
  size_t longest = 16;
  const auto note = [&](const std::string& text) { longest = std::max(longest, text.size()); };
  for (const Wire* wire : node.inputs()) {
    if (wire && wire->fact.dtype == DType::kString)
      std::ranges::for_each(wire->constant()->values<std::string>(), note);
  }
  for (const Attribute& attribute : node.attributes) {
    if (const auto* text = std::get_if<std::string>(&attribute.content)) note(*text);
    if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute.content))
      std::ranges::for_each(*texts, note);
    if (const auto* tensor = std::get_if<Tensor>(&attribute.content);
        tensor && tensor->dtype() == DType::kString)
      std::ranges::for_each(tensor->values<std::string>(), note);
  }
  return copies * static_cast<double>(longest) > kMostLetters;
}

double element_total(std::span<const Fact* const> inputs, std::span<const Fact> outputs) {
  double total = 0;
  for (const Fact* input : inputs) total += input ? static_cast<double>(input->size()) : 0;
  for (const Fact& output : outputs) total += output.is_sized() ? static_cast<double>(output.size()) : 0;
  return total;
}

}  // namespace

uint64_t weight_bytes(const Graph& graph) {
  uint64_t bytes = 0;
  for (const Wire& wire : graph.wires()) {
    const bool is_stored = wire.producer() ? wire.producer()->is("Constant") : !wire.is_graph_input();
    if (is_stored && wire.constant()) bytes += wire.constant()->byte_size();
  }
  for (const Node& node : graph.nodes()) {
    for (const Graph* subgraph : node.subgraphs()) bytes += weight_bytes(*subgraph);
  }
  return bytes;
}

FoldingBudget::FoldingBudget(const Graph& graph, uint64_t granted_bytes) {
  if (shared_budget) return;
  left_ = kFreeWork + kWorkPerStoredByte * static_cast<double>(weight_bytes(graph) + granted_bytes);
  shared_budget = &left_;
}

FoldingBudget::~FoldingBudget() {
  if (shared_budget == &left_) shared_budget = nullptr;
}

FoldingShortcut::FoldingShortcut(Evaluate evaluate)
    : evaluate_(std::move(evaluate)), outer_(std::exchange(current_shortcut, &evaluate_)) {}

FoldingShortcut::~FoldingShortcut() { current_shortcut = outer_; }

std::optional<std::vector<Value>> fold_node(const Node& node, std::span<const Fact> outputs) {
  if (multiplies_text(node, outputs)) return std::nullopt;
  double own_budget = kFreeWork;
  double& left = shared_budget ? *shared_budget : own_budget;
  left = std::max(left, kFreeWorkPerNode);
  const std::vector<const Fact*> inputs = input_facts(node);
  const bool is_sized = !outputs.empty() && outputs[0].is_sized();
  const auto multiply_adds =
      static_cast<double>(is_sized ? node.op->multiply_adds(inputs, outputs[0].size()) : 0);
  if (multiply_adds > left) return std::nullopt;
  try {
    const WorkLimit limit(left);
    // Many nodes may each pick a little from one large table.
    const bool reads_all = !node.is("Gather") && !node.is("Slice");
    WorkLimit::spend(kWorkPerElement *
                     element_total(reads_all ? inputs : std::span<const Fact* const>(), outputs));
    if (!current_shortcut || multiply_adds < kLeastMultiplyAddsForShortcut) return evaluate_node(node);
    WorkLimit::spend(kWorkPerTunedMultiplyAdd * multiply_adds);
    return (*current_shortcut)(node);
  } catch (const WorkLimit::Reached&) {
    return std::nullopt;
  } catch (const std::bad_alloc&) {
    // The node may lie in a branch that is never taken.
    return std::nullopt;
  }
}

}  // namespace sardonyx
