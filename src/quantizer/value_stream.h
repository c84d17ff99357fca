#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "graph/model.h"
#include "sardonyx/session.h"

namespace sardonyx::quantizer {

struct StreamOptions {
  /// As SessionOptions::threads.
  int threads = 0;
  /// Whether a tensor may come with its axes in another order, which saves transposing images.
  bool allows_any_layout = false;
};

/// Runs a model on the CPU, and shows some of its values as they are computed. None is kept.
class ValueStream {
 public:
  /// Gets the position of the name. A float of 16 bits comes as float32. The tensor is valid only in the
  /// call.
  using Visitor = FunctionRef<void(size_t position, const Tensor& value)>;

  /// `model` must be as read_float_model() gives it, and is not needed afterwards. The names may be of inputs
  /// and of values in subgraphs, which are shown each time that they are computed.
  ValueStream(const Model& model, const std::vector<std::string>& names, const StreamOptions& options = {});

  /// Returns the model's outputs. Calls the visitor on this thread.
  std::vector<Value> run(const std::map<std::string, Value>& feeds, Visitor visitor) const;
  /// The same, with feeds as for Session::run_by_index.
  std::vector<Value> run_by_index(std::span<const Value> feeds, Visitor visitor,
                                  const RunOptions& options = {}) const;

  /// A run of the session itself shows nothing.
  const Session& session() const { return session_; }

 private:
  Session session_;
};

}  // namespace sardonyx::quantizer
