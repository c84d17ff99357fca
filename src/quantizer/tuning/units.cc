#include "quantizer/tuning/units.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "passes/core/arguments.h"
#include "quantizer/statistics.h"

namespace sardonyx::quantizer::tuning {
namespace {

bool has_usual_form(const Layer& layer) {
  const Node& node = *layer.node;
  if (layer.weights.dtype() != DType::kFloat32 || layer.weights.size() == 0) return false;
  if (is_conv(layer)) return !node.input(2) || layer.bias;
  if (layer.weights.rank() != 2 || node.is("ConvTranspose")) return false;
  if (is_table(layer)) return layer.channel_axis == 0;
  return attribute_or<int64_t>(node, "transA", 0) == 0 && attribute_or(node, "alpha", 1.0F) == 1 &&
         attribute_or(node, "beta", 1.0F) == 1 && (!node.input(2) || layer.bias);
}

bool has_finite_weights(const Layer& layer) {
  const Range range = *find_extremes(layer.weights.values<float>());
  return std::isfinite(range.greatest - range.least);
}

std::vector<Layer> find_suitable_layers(const Model& model, bool with_convolutions) {
  std::vector<Layer> layers = find_layers(model);
  int64_t total = 0;
  for (const Layer& layer : layers) total += layer.weights.size();
  std::erase_if(layers, [&](const Layer& layer) {
    // Looking up takes no time, so a table repays its error only by its size.
    const bool is_small_table = is_table(layer) && layer.weights.size() < total / 100;
    return is_small_table || (is_conv(layer) && !with_convolutions) || !has_usual_form(layer) ||
           !has_finite_weights(layer);
  });
  std::ranges::stable_partition(layers, [](const Layer& layer) { return !is_table(layer); });
  return layers;
}

/// It goes by the numbers, since a language model's table is often a transposed copy of its last layer.
bool have_same_matrix(const Layer& first, const Layer& second) {
  const WeightMatrix a(first);
  const WeightMatrix b(second);
  if (is_conv(first) != is_conv(second) || a.depth != b.depth || a.columns != b.columns ||
      a.groups != b.groups || (is_conv(first) && first.weights.shape() != second.weights.shape()))
    return false;
  if (a.data == b.data && a.has_adjacent_columns == b.has_adjacent_columns) return true;
  for (int64_t column = 0; column < a.columns; ++column) {
    for (int64_t k = 0; k < a.depth; ++k) {
      if (a.at(k, column) != b.at(k, column)) return false;
    }
  }
  return true;
}

/// For each layer, the first of those that it is linked with.
std::vector<size_t> find_leaders(const std::vector<Layer>& layers, const std::vector<size_t>& owners) {
  std::vector<size_t> leaders = owners;
  std::map<std::string, size_t> first_readers;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (is_conv(layers[i]) || is_table(layers[i])) continue;
    const size_t own = leaders[i];
    const size_t other = leaders[first_readers.emplace(layers[i].input, i).first->second];
    if (own != other) std::ranges::replace(leaders, std::max(own, other), std::min(own, other));
  }
  return leaders;
}

std::vector<size_t> find_owners(const std::vector<Layer>& layers) {
  std::vector<size_t> owners(layers.size());
  // A few elements tell most matrices apart.
  std::multimap<std::pair<float, float>, size_t> known;
  for (size_t i = 0; i < layers.size(); ++i) {
    const std::span<const float> weights = layers[i].weights.values<float>();
    const std::pair corners(weights.front(), weights.back());
    const auto [begin, end] = known.equal_range(corners);
    const auto twin = std::find_if(
        begin, end, [&](const auto& other) { return have_same_matrix(layers[other.second], layers[i]); });
    owners[i] = twin == end ? known.emplace(corners, i)->second : twin->second;
  }
  return owners;
}

}  // namespace

WeightMatrix::WeightMatrix(const Layer& layer)
    : data(layer.weights.data<float>()),
      depth(layer.weights.size() / layer.weights.dim(layer.channel_axis)),
      columns(layer.weights.dim(layer.channel_axis)),
      has_adjacent_columns(layer.channel_axis != 0) {
  if (!is_conv(layer)) return;
  taps = depth / layer.weights.dim(1);
  groups = attribute_or<int64_t>(*layer.node, "group", 1);
}

int64_t Unit::weight_count() const {
  int64_t count = 0;
  for (size_t i = 0; i < layers.size(); ++i) count += owners[i] == i ? layers[i].weights.size() : 0;
  return count;
}

std::vector<Unit> find_units(const Model& model, bool with_convolutions) {
  const std::vector<Layer> layers = find_suitable_layers(model, with_convolutions);
  const std::vector<size_t> owners = find_owners(layers);
  const std::vector<size_t> leaders = find_leaders(layers, owners);
  std::vector<Unit> units;
  std::vector<size_t> unit_of_leader(layers.size());
  std::vector<size_t> places(layers.size());
  for (size_t i = 0; i < layers.size(); ++i) {
    if (leaders[i] == i) {
      unit_of_leader[i] = units.size();
      units.emplace_back();
    }
    Unit& unit = units[unit_of_leader[leaders[i]]];
    places[i] = unit.layers.size();
    unit.layers.push_back(layers[i]);
    unit.owners.push_back(places[owners[i]]);
  }
  return units;
}

}  // namespace sardonyx::quantizer::tuning
