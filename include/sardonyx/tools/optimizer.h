#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sardonyx/export.h"
#include "sardonyx/model_source.h"
#include "sardonyx/tensor.h"

// Rewriting an ONNX model into another one, with the passes that docs/optimizer.md lists. The result is not
// compared with the original.
namespace sardonyx {

class StagedFile;
struct Model;

struct PassInfo {
  std::string name;
  bool is_fuse_or_elimination = false;
  bool is_simplification = false;
};

SARDONYX_API std::vector<PassInfo> optimizer_passes();

/// In the order in which they take effect.
struct OptimizerOptions {
  ExternalDataSource external_data;
  std::map<std::string, Tensor> initializers;
  bool inline_functions = false;
  bool freeze_initializers = false;
  std::map<std::string, int64_t> dimensions;
  std::map<std::string, Shape> input_shapes;
  /// As SessionOptions::denotation_overrides.
  std::map<std::string, int64_t> denotations;
  /// Whether an input that has an initializer stays, though nothing reads it.
  bool keeps_inputs = false;
  std::vector<std::string> passes;
  bool fixed_point = false;
  /// In bytes. By default 1% of the model or 1 MB, whichever is more.
  std::optional<int64_t> max_growth;
  bool to_float16 = false;
  bool infer_shapes = false;
  /// Stops after this many of the steps that a whole run reports.
  std::optional<size_t> most_steps;
};

struct OptimizerReport {
  /// The passes that changed something, in the order in which they did.
  std::vector<std::string> steps;
  /// Why standard nodes were left as they are.
  std::vector<std::string> problems;
  /// Names in the options that fit nothing.
  std::vector<std::string> unknown_initializers, unknown_dimensions;
  /// The inputs that still have a default value.
  int64_t overridable_count = 0;
  /// As in ModelSummary.
  std::map<std::string, int64_t> operators_before, operators_after;
  /// As one file, with any external data inside.
  uint64_t bytes_before = 0, bytes_after = 0;
  bool fits_one_file = true;
  /// Whether any value has 16 bits or fewer, so that rewriting changes results by more.
  bool has_narrow_floats = false;
  /// With to_float16, for each input that indexes tables: the length of the shortest, and its largest rows.
  std::map<std::string, std::pair<int64_t, std::vector<int64_t>>> tables;
};

/// A model after the passes, in memory. StagedModel saves it.
class SARDONYX_API OptimizedModel {
 public:
  OptimizedModel(const ModelSource& source, const OptimizerOptions& options);
  /// For the engine's other tools: a model that they have rewritten. Only the report's "after" is filled in.
  explicit OptimizedModel(Model&& model);

  const OptimizerReport& report() const { return report_; }
  /// Whether the path names a file from which the original's external data was read.
  bool was_read_from(const std::string& path) const;
  /// Fills report().bytes_after bytes.
  void copy_to(char* destination) const;
  /// With a `data` file, which belongs in the same folder, the larger tensors go there.
  void write_to(StagedFile& file, StagedFile* data) const;

 private:
  void encode();

  struct State;
  std::shared_ptr<State> state_;
  OptimizerReport report_;
};

}  // namespace sardonyx
