#pragma once

#include <span>
#include <vector>

#include "base/error.h"
#include "base/platform/thread_pool.h"
#include "sardonyx/value.h"

namespace sardonyx {

/// Runs a node's subgraph on all its inputs, captures included. The results own their memory. It throws
/// when the run is being terminated, so even an endless loop ends.
class SubgraphRunner {
 public:
  virtual std::vector<Value> run(size_t subgraph, std::span<const Value> inputs) = 0;

 protected:
  ~SubgraphRunner() = default;
};

/// What a kernel reads and writes. An output that the shape rule sized arrives allocated but uninitialised,
/// and shares no memory with an input. The kernel supplies any other output with set_output().
class KernelContext {
 public:
  KernelContext(std::span<const Value* const> inputs, std::span<Value* const> outputs, ThreadPool& pool,
                SubgraphRunner* subgraphs = nullptr, std::byte* scratch = nullptr)
      : inputs_(inputs), outputs_(outputs), pool_(pool), subgraphs_(subgraphs), scratch_(scratch) {}

  size_t input_count() const { return inputs_.size(); }
  bool has_input(size_t index) const { return index < inputs_.size() && inputs_[index]; }
  const Value& input_value(size_t index) const {
    require(has_input(index), "input {} is required", index);
    return *inputs_[index];
  }
  const Tensor& input(size_t index) const { return input_value(index).tensor(); }
  /// Null if the input is omitted.
  const Tensor* optional_input(size_t index) const { return has_input(index) ? &input(index) : nullptr; }

  size_t output_count() const { return outputs_.size(); }
  bool has_output(size_t index) const { return index < outputs_.size() && outputs_[index]; }
  bool is_allocated(size_t index) const { return has_output(index) && outputs_[index]->is_tensor(); }
  Tensor& output(size_t index = 0) const {
    require(is_allocated(index), "output {} is omitted, or too large to be sized", index);
    return outputs_[index]->tensor();
  }
  /// Null if the output is omitted.
  Tensor* optional_output(size_t index) const { return has_output(index) ? &output(index) : nullptr; }
  /// Copies into an allocated output; otherwise keeps the value, copying what it only borrows. Does nothing
  /// if the output is omitted.
  void set_output(size_t index, const Value& value) const;

  ThreadPool& pool() const { return pool_; }
  std::vector<Value> run_subgraph(size_t subgraph, std::span<const Value> inputs) const;
  /// The working memory that a provider's step asked for, aligned to a cache line.
  std::byte* scratch() const { return scratch_; }

 private:
  std::span<const Value* const> inputs_;
  std::span<Value* const> outputs_;
  ThreadPool& pool_;
  SubgraphRunner* subgraphs_;
  std::byte* scratch_;
};

}  // namespace sardonyx
