#pragma once

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "sardonyx/declined_rewrite.h"

namespace sardonyx {

/// Why a rule leaves a node alone. Where its pattern is simply not there, the reason is empty.
struct Decline {
  std::string reason;
};

/// For a value within a pattern that would have to be computed anyway.
Decline has_another_reader(const Wire& value);
/// For a fusion that exists only for float32.
Decline is_not_float32(const Wire& value);

/// A rule's answer: the values that replace a node's outputs, or none and perhaps the reason.
struct Proposal {
  Proposal() = default;
  Proposal(Wires replacements) : results(std::move(replacements)) {}
  Proposal(std::initializer_list<Wire*> replacements) : results(replacements) {}
  Proposal(Decline why) : decline(std::move(why)) {}

  Wires results;
  Decline decline;
};

/// While one lives, it collects what the rules decline on its thread.
class DeclineLog {
 public:
  explicit DeclineLog(std::vector<DeclinedRewrite>& entries);
  DeclineLog(const DeclineLog&) = delete;
  DeclineLog& operator=(const DeclineLog&) = delete;
  ~DeclineLog();

  /// Does nothing if there is no log.
  static void add(std::vector<DeclinedRewrite> entries);

 private:
  std::vector<DeclinedRewrite>* outer_;
};

/// The labels of the file's nodes that a node stands for.
std::vector<std::string> origins_of(const Node& node);

}  // namespace sardonyx
