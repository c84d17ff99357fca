#pragma once

#include <map>
#include <vector>

#include "base/function_ref.h"
#include "ops/core/op.h"

// What Loop and Scan share: a body that maps states to their next values, and gives an item for each of the
// "scan outputs", which stack the items of all iterations.
//
// Without any iteration a kernel cannot know the type of those items. It leaves the scan outputs unset, and
// the runtime asks IteratingOp for them.
namespace sardonyx {

struct BodyFacts {
  /// The states after any number of iterations, none included.
  std::vector<Fact> states;
  /// One iteration's items.
  std::vector<Fact> items;
};

/// Calls `infer_body`, which maps states to the next states followed by the items, until the facts it was
/// last given hold for every iteration. Those are the facts that stay on the body's wires.
BodyFacts infer_iterations(std::span<const Fact> initial_states,
                           FunctionRef<std::vector<Fact>(const std::vector<Fact>&)> infer_body);

/// The fact of `count` items stacked along a new axis.
Fact stacked_fact(const Fact& item, const Dim& count, int64_t axis);

class IteratingOp : public Op {
 public:
  /// A scan output without iterations. A length that `fact` leaves open is the one that the body states, as
  /// in ONNX Runtime, or else 0.
  Tensor empty_output(size_t output, const Fact& fact) const;

 protected:
  /// Notes that the node's `output` stacks `item` along `axis`.
  void note_stated_shape(size_t output, const GraphOutput& item, int64_t axis);

 private:
  std::map<size_t, Dims> stated_shapes_;
};

/// The states, and the items so far, of a running loop.
class Iterations {
 public:
  Iterations(std::vector<Value> initial_states, size_t scan_output_count)
      : states(std::move(initial_states)), items(scan_output_count) {}

  /// Takes what one iteration gave: the next states, then the items.
  void advance(std::span<Value> results);

  std::vector<Value> states;
  /// By scan output, then by iteration.
  std::vector<std::vector<Value>> items;
};

}  // namespace sardonyx
