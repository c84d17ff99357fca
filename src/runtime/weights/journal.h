#pragma once

#include <cstdint>
#include <vector>

#include "graph/graph.h"
#include "runtime/weights/block.h"

namespace sardonyx {

/// The blocks that one load of a model asks for, in order. Another load of the same model, with the same
/// options and engine, asks for the same, and can be given them without preparing any.
class WeightJournal {
 public:
  struct Request {
    /// Of what the block is made from. It guards against a load that takes another course after all.
    uint64_t fingerprint;
    WeightBlock block;
  };

  /// To be written.
  WeightJournal() = default;
  /// To be followed.
  explicit WeightJournal(std::vector<Request> requests)
      : requests_(std::move(requests)), state_(State::kFollowing) {}

  /// Says what the next blocks are for.
  void turn_to(const Node& node);
  void turn_to(const Tensor& constant);
  /// The next block, or an empty one if the caller must make it and then note() it.
  WeightBlock recall(size_t size);
  void note(const WeightBlock& block);

  bool is_open() const { return state_ != State::kClosed; }
  /// Whether every request so far was answered, and none is left.
  bool is_followed() const { return state_ == State::kFollowing && next_ == requests_.size(); }
  /// Ends the load. Programs that are made later find their blocks by content.
  std::vector<Request> close();

 private:
  enum class State : uint8_t { kWriting, kFollowing, kAstray, kClosed };

  std::vector<Request> requests_;
  State state_ = State::kWriting;
  size_t next_ = 0;
  uint64_t fingerprint_ = 0;
};

}  // namespace sardonyx
