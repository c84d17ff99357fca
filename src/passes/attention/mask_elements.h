#pragma once

#include <array>
#include <optional>
#include <vector>

#include "graph/graph.h"

// Follows one element of an attention's mask back through the graph, with the sample, head, query and key as
// unknowns.
namespace sardonyx::masks {

/// The axes of the scores, and the first two of them as one.
enum Role : uint8_t { kSample, kHead, kQuery, kKey, kSampleAndHead, kNoRole };

/// A place on an axis: one of the unknowns, if any, plus an offset.
struct Index {
  Role role = kNoRole;
  Dim offset = 0;

  bool operator==(const Index&) const = default;
};

struct Element {
  Wire* wire;
  std::vector<Index> indices;

  bool depends_on(Role role) const;
  bool operator==(const Element&) const = default;
};

/// An integer that is linear in the unknowns.
struct Position {
  std::array<int64_t, kNoRole> slopes{};
  Dim offset = 0;

  static Position of(const Index& index);
  /// This plus a multiple of another.
  Position plus(const Position& other, int64_t factor = 1) const;
  Position minus(const Position& other) const { return plus(other, -1); }
  bool operator==(const Position&) const = default;
};

/// Thrown where the mask is not a function that is understood.
struct Unreadable {
  std::string reason;
};

/// Whether each element of the node's output comes from the like elements of its inputs, once broadcast.
bool is_elementwise(const Node& node);
/// Whether there are elements, and all have the same bytes.
bool is_uniform(const Tensor& tensor);

/// Its answers hold if some conditions on lengths do, which it collects. A symbolic length might be 1, for
/// instance, and be broadcast.
class Tracer {
 public:
  void need_equal(const Dim& a, const Dim& b);
  void need_nonnegative(const Dim& value);
  /// Whether all the conditions are certain, or else have now been assumed.
  bool settle(bool may_assume) const;

  /// The element of `input` that broadcasting puts at these indices of that shape.
  Element broadcast(Wire* input, const Dims& shape, const std::vector<Index>& indices);
  Element operand(const Element& result, size_t input);
  /// Where the element comes from, if its producer only moves it there.
  std::optional<Element> origin(const Element& element);
  /// Its value, if it is an integer made from counting along axes.
  std::optional<Position> position(Element element, int depth = 0);

  /// Bounds the work and the depth of recursion, however the graph is tangled.
  void count_step(int depth = 0);

 private:
  std::optional<Element> through_view(const Element& element);
  std::optional<Element> through_slice(const Element& element);
  bool overwrites_in_order(const Node& scatter);
  std::optional<Position> computed_position(const Element& element, int depth);

  Dims lefts_;
  Dims rights_;
  Dims nonnegatives_;
  int steps_ = 0;
};

}  // namespace sardonyx::masks
