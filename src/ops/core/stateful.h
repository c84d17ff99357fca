#pragma once

#include <cstddef>
#include <vector>

namespace sardonyx {

/// An input that holds a state, and the output that holds that state after the operator has run.
struct StateLink {
  size_t input;
  size_t output;
};

/// A second base of operators that can update a state in place, such as a KV cache.
///
/// A link's output may be the very memory of its input, and every kernel of the operator must allow for that.
/// It then has the input's shape, even where the shape rule could not yet tell. No output keeps an input's
/// memory in any other way.
class Stateful {
 public:
  virtual std::vector<StateLink> state_links() const = 0;

 protected:
  ~Stateful() = default;
};

}  // namespace sardonyx
