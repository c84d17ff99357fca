#include "runtime/weights/journal.h"

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "base/text.h"
#include "passes/core/decline.h"

namespace sardonyx {
namespace {

/// Its type, its shape and a few runs of its bytes.
std::string sample_of(const Tensor& tensor) {
  constexpr size_t kRuns = 4;
  constexpr size_t kBytesOfRun = 61;
  std::string sample = format_text("{}{}", tensor.dtype(), tensor.shape());
  if (tensor.dtype() == DType::kString) return sample;
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes()), tensor.byte_size());
  const size_t last = bytes.size() - std::min(bytes.size(), kBytesOfRun);
  for (size_t run = 0; run < kRuns; ++run) sample += bytes.substr(last * run / (kRuns - 1), kBytesOfRun);
  return sample;
}

}  // namespace

void WeightJournal::turn_to(const Node& node) {
  if (!is_open()) return;
  std::string description = node.op_type + join(origins_of(node), " ");
  for (const Wire* input : node.inputs())
    description += input && input->constant() ? sample_of(*input->constant()) : ",";
  fingerprint_ = std::hash<std::string>()(description);
}

void WeightJournal::turn_to(const Tensor& constant) {
  if (is_open()) fingerprint_ = std::hash<std::string>()(sample_of(constant));
}

WeightBlock WeightJournal::recall(size_t size) {
  if (state_ != State::kFollowing) return {};
  if (next_ < requests_.size() && requests_[next_].fingerprint == fingerprint_ &&
      requests_[next_].block.bytes.size() == size)
    return requests_[next_++].block;
  state_ = State::kAstray;
  return {};
}

void WeightJournal::note(const WeightBlock& block) {
  if (state_ == State::kWriting) requests_.push_back({fingerprint_, block});
}

std::vector<WeightJournal::Request> WeightJournal::close() {
  state_ = State::kClosed;
  return std::exchange(requests_, {});
}

}  // namespace sardonyx
