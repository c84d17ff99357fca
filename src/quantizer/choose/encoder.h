#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "quantizer/coding.h"
#include "sardonyx/tools/quantizer.h"

namespace sardonyx::quantizer {

/// How one tensor is to be coded, apart from its range.
struct CodingRequest {
  /// Of the value, for overrides and messages.
  std::string name;
  CodeType type;
  std::optional<int64_t> axis;
};

CodeType weight_code_type(const QuantizerOptions& options, DType value_type);
CodeType activation_code_type(const QuantizerOptions& options, DType value_type);

/// Both heed QuantizerOptions::overrides.
Coding coding_of_range(Range range, CodingRequest request, const QuantizerOptions& options);
Coding coding_of_constant(const Tensor& values, CodingRequest request, const QuantizerOptions& options);

/// Encodes many weights side by side, and only once where layers share them.
class WeightEncoder {
 public:
  /// `target` is set by run(). Requests for the same `name` with the same `variant` must be alike.
  void add(CodedTensor& target, const std::string& name, const std::string& variant, Tensor weights,
           std::function<Coding(const Tensor&)> choose);
  /// The same, with coding_of_constant().
  void add(CodedTensor& target, Tensor weights, const CodingRequest& request,
           const QuantizerOptions& options);
  void run();

 private:
  struct Job {
    std::string name;
    Tensor weights;
    std::function<Coding(const Tensor&)> choose;
    std::vector<CodedTensor*> targets;
  };

  std::map<std::pair<std::string, std::string>, Job> jobs_;
};

}  // namespace sardonyx::quantizer
