#pragma once

#include <span>

#include "runtime/plan/plan.h"

namespace sardonyx {

/// Notices inputs that grow from each run to the next, as a KV cache does. Their shapes will not come back
/// soon, so a plan for exactly them would serve one run.
class Growth {
 public:
  /// Takes the inputs of a run, and returns whether they keep growing.
  bool note(std::span<const Value> inputs);
  /// That of the last inputs, where the axes that have just grown are open.
  const Signature& open_signature() const { return open_; }

 private:
  Signature last_;
  Signature open_;
  bool has_grown_ = false;
};

}  // namespace sardonyx
