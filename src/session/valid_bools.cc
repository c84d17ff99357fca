#include "session/valid_bools.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>

#include "sardonyx/tools/other_engines.h"

namespace sardonyx {
namespace {

std::byte bits_set_in_any(std::span<const std::byte> bytes) {
  // A block of a fixed length becomes vector code.
  constexpr size_t kBlock = 64;
  std::array<std::byte, kBlock> block{};
  for (; bytes.size() >= kBlock; bytes = bytes.subspan(kBlock)) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kBlock; ++i) block[i] |= bytes[i];
  }
  const std::byte rest = std::reduce(bytes.begin(), bytes.end(), std::byte{0}, std::bit_or());
  return std::reduce(block.begin(), block.end(), rest, std::bit_or());
}

/// Such a node needs no pass over its input beforehand, which would take about as long as the node.
bool takes_any_byte(const Use& use) {
  const Node& node = *use.node;
  return node.is("And") || node.is("Or") || node.is("Xor") || node.is("Not") ||
         (node.is("Where") && use.input == 0);
}

}  // namespace

Tensor with_valid_bools(Tensor tensor) {
  if (tensor.dtype() != DType::kBool || tensor.device() != kHost) return tensor;
  const std::span<const std::byte> bytes(tensor.bytes(), tensor.byte_size());
  if (bits_set_in_any(bytes) <= std::byte{1}) return tensor;
  Tensor valid(DType::kBool, tensor.shape());
  std::ranges::transform(bytes, valid.data<bool>(), [](std::byte byte) { return byte != std::byte{0}; });
  return valid;
}

std::optional<std::vector<Value>> with_valid_bools(const Graph& graph, std::span<const Value> inputs) {
  // Shape rules read the elements of small tensors too.
  constexpr int64_t kLeastUnchecked = 4096;
  std::optional<std::vector<Value>> changed;
  for (size_t i = 0; i < std::min(inputs.size(), graph.inputs().size()); ++i) {
    if (!inputs[i].is_tensor() || inputs[i].tensor().dtype() != DType::kBool) continue;
    const Tensor& given = inputs[i].tensor();
    const Wire& wire = *graph.inputs()[i];
    if (given.size() >= kLeastUnchecked && !wire.is_graph_output() &&
        std::ranges::all_of(wire.uses(), takes_any_byte))
      continue;
    Tensor valid = with_valid_bools(given);
    if (valid.bytes() == given.bytes()) continue;
    if (!changed) changed.emplace(inputs.begin(), inputs.end());
    (*changed)[i] = std::move(valid);
  }
  return changed;
}

}  // namespace sardonyx
