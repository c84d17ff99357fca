#pragma once

#include <span>
#include <vector>

#include "base/shape.h"
#include "graph/graph.h"

namespace sardonyx {

/// A condition on symbolic lengths that nearly every run meets, such as that a batch is not empty.
struct Assumption {
  std::vector<Dims> lists;
  /// Is given the lists' values.
  bool (*holds)(std::span<const Ints> lists);

  bool operator==(const Assumption&) const = default;
};

/// For shape rules. True if the rule may rely on the condition: a program is being prepared that will check
/// it before each run. Otherwise the rule must say only what holds for every input.
bool assume(Assumption assumption);
/// Also true where that is certain.
bool assume_nonnegative(const Dim& value);

/// Thrown, before any step has run, by a program whose assumptions its inputs do not meet.
struct BrokenAssumption {};

/// What the facts of one graph rely on.
class Assumptions {
 public:
  Assumptions() = default;
  /// Only what follows from the lengths of this graph's inputs can be assumed.
  explicit Assumptions(const Graph& graph);

  /// While it exists, assume() on its thread adds to these.
  class Recording {
   public:
    explicit Recording(Assumptions& assumptions);
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
    ~Recording();

   private:
    Assumptions* outer_;
  };

  bool empty() const { return made_.empty(); }
  /// Throws BrokenAssumption unless all hold for these inputs of the graph.
  void check(std::span<const Value> inputs) const;

 private:
  friend bool assume(Assumption assumption);

  std::vector<Dims> input_shapes_;
  /// Has arbitrary values for the inputs' lengths, to find out what follows from them.
  SymbolValues checkable_;
  std::vector<Assumption> made_;
};

}  // namespace sardonyx
