#pragma once

#include <string>
#include <vector>

#include "quantizer/tuning/workshop.h"

// How far the outputs of one model are from those of another.
namespace sardonyx::quantizer::tuning {

/// The names of the outputs that count.
std::vector<std::string> judged_outputs(const Model& model, const TuningOptions& options);

/// Those outputs. A language model's logits become the roots of their probabilities, so that a token counts
/// by how likely it is.
std::vector<Value> run_for_judging(const Session& session, const Sample& sample,
                                   const std::vector<std::string>& outputs, const TuningOptions& options);

class OutputError {
 public:
  void add(const std::vector<Value>& expected, const std::vector<Value>& actual);

  /// The position of the output with the greatest error.
  size_t worst_output() const;
  /// For floats, the root mean square of the differences over the standard deviation of what is expected. For
  /// other types, and for results of another shape, the share that differs.
  double worst() const { return tallies_.empty() ? 0 : tallies_[worst_output()].error(); }

 private:
  struct Tally {
    double count = 0, sum = 0, squares = 0, squared_errors = 0;
    double items = 0, wrong_items = 0;

    void add(const Value& expected, const Value& actual);
    void add_floats(const Tensor& expected, const Tensor& actual);
    double error() const;
  };

  std::vector<Tally> tallies_;
};

}  // namespace sardonyx::quantizer::tuning
