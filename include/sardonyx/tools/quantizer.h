#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sardonyx/session.h"
#include "sardonyx/tools/optimizer.h"

// Quantising as the caller says, in the ways that docs/quantization-api.md describes. Nothing here measures
// the result. Nodes are identified by NodeSummary::key.
namespace sardonyx {

struct NodeSummary {
  /// The name of its first output, which is unique.
  std::string key;
  std::string name;
  std::string op_type;
  /// The name of the constant that makes it a layer, or "".
  std::string weights;
  bool is_in_subgraph = false;
};

/// The least and the greatest number that each value is to have a code for. NaN leaves a value in floats.
using ValueRanges = std::map<std::string, std::pair<float, float>>;

/// Settings for one tensor, in place of the general ones.
struct CodingOverride {
  std::optional<DType> dtype;
  std::optional<bool> is_symmetric, is_reduced;
  std::optional<float> least, greatest;
  /// Both or neither.
  std::optional<float> scale;
  std::optional<int64_t> zero_point;
  std::optional<int64_t> axis;
};

struct QuantizerOptions {
  std::set<std::string> nodes;
  DType weight_type = DType::kInt8;
  DType activation_type = DType::kUInt8;
  bool has_symmetric_weights = true;
  bool has_symmetric_activations = false;
  bool is_per_channel = false;
  /// For weights: whether about half of the codes are used.
  bool is_reduced = false;
  float least_width = 0;
  /// By the name of a value.
  std::map<std::string, CodingOverride> overrides;
  /// Whether a MatMul without constant weights is left alone.
  bool needs_constant_weights = false;

  // The rest is for static quantisation.
  /// QLinearConv and the like, or else QuantizeLinear and DequantizeLinear around float operators.
  bool uses_integer_operators = false;
  /// Whether operators that only move data round an input that nothing else would.
  bool rounds_moved_values = false;
  /// The operators whose results are not rounded for their own sake.
  std::set<std::string> float_results;
  /// By operator, in place of the axis of the output channels.
  std::map<std::string, int64_t> channel_axes;
  bool codes_bias = true;
  /// Whether the scales of weights grow where a bias would not fit 32 bits otherwise.
  bool makes_room_for_bias = true;
  bool dedicates_pairs = false;
  bool keeps_float_constants = false;
  bool keeps_idle_clamps = false;
  bool uses_contributed_operators = false;
};

/// For the weights of one layer.
struct BlockOptions {
  int bits = 4;
  /// Zero for the whole summed axis.
  int64_t block_size = 128;
  bool is_symmetric = false;
  /// Whether each block's range is searched for the least error. It is then never symmetric.
  bool is_searched = false;
  /// For a table, the axis along which the blocks lie.
  int64_t table_axis = 1;
  int64_t accuracy_level = 0;
  /// DequantizeLinear before the MatMul, or else MatMulNBits.
  bool is_decoded_apart = false;
  /// What is appended to the name of the weights for these three, and to the node's own.
  std::string codes_suffix, scales_suffix, zero_points_suffix, node_suffix;
};

struct Float16Options {
  /// Those that stay float32.
  std::set<std::string> kept_nodes;
  /// The float32 inputs and outputs that stay so, or nothing for all of them.
  std::optional<std::set<std::string>> kept_ports;
};

/// A model that has been read in order to quantise it.
class SARDONYX_API QuantizableModel {
 public:
  /// `constants` take the place of the inputs of these names, and are not copied.
  explicit QuantizableModel(const ModelSource& source, const std::map<std::string, Tensor>& constants = {});

  std::vector<NodeSummary> nodes() const;
  /// A description of a node that works on codes already, or "".
  std::string quantized_node() const;
  /// Whether the file keeps tensors in other files.
  bool has_external_data() const;
  /// The float tensors, other than constants, that these nodes read or give.
  std::vector<std::string> values_around(const std::set<std::string>& keys) const;
  /// Those whose ranges quantize_static() needs.
  std::vector<std::string> values_to_round(const QuantizerOptions& options) const;

  OptimizedModel quantize_dynamic(const QuantizerOptions& options) const;
  OptimizedModel quantize_static(const QuantizerOptions& options, const ValueRanges& ranges) const;
  OptimizedModel quantize_weights(const std::map<std::string, BlockOptions>& layers) const;
  OptimizedModel to_float16(const Float16Options& options) const;

 private:
  friend class Calibrator;
  std::shared_ptr<const Model> model_;
};

/// Gathers statistics of a model's values over many runs, in memory that does not grow with their number.
/// It is for one thread at a time.
class SARDONYX_API Calibrator {
 public:
  Calibrator(const QuantizableModel& model, std::vector<std::string> values, bool keeps_histograms);

  /// It tells what the feeds must be.
  const Session& session() const;
  /// Runs the model. Throws if a feed has NaN, or if both a watched value and an output have.
  void add(std::span<const Value> feeds, const RunOptions& options = {});

  /// All of these leave out the values that no run computed.
  ValueRanges extremes() const;
  /// The means of the runs' extremes since the last call.
  ValueRanges take_mean_extremes();
  ValueRanges percentile_ranges(double percentile, bool is_symmetric) const;
  ValueRanges entropy_ranges(int64_t bins, int64_t levels) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace sardonyx
