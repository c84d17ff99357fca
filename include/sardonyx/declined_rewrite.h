#pragma once

#include <string>

namespace sardonyx {

/// A rule that found its pattern at a node, but did not rewrite it.
struct DeclinedRewrite {
  std::string rule;
  /// The label of the node in the file.
  std::string node;
  std::string op_type;
  std::string reason;
};

}  // namespace sardonyx
