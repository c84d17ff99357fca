#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "quantizer/float_model.h"
#include "sardonyx/tools/quantizer.h"

// Which values static quantisation rounds. It does not depend on their ranges.
namespace sardonyx::quantizer {

struct RoundedValue {
  DType dtype = DType::kFloat32;
  /// The value whose coding it gets: itself, or one that it is a part of, or a clamped form of it.
  std::string source;
  /// Whether its own node wants it rounded. Otherwise only `readers` see it so.
  bool is_for_all = false;
  std::set<std::string> readers;
  /// A range that needs no calibration.
  std::optional<std::pair<float, float>> known_range;
  std::optional<Tensor> constant;
  /// For a constant: whether it takes the weights' type, and their axis if they have one for each channel.
  bool is_weight = false;
  std::optional<int64_t> axis;
  bool is_in_subgraph = false;
};

struct Roundings {
  std::map<std::string, RoundedValue> values;
  std::vector<Layer> layers;
  /// Their third input is a constant, which is to be int32.
  std::vector<std::pair<const Node*, Tensor>> shifted_norms;
};

Roundings find_roundings(const Model& model, const QuantizerOptions& options);

}  // namespace sardonyx::quantizer
