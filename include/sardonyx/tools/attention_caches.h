#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sardonyx/export.h"
#include "sardonyx/model_source.h"

namespace sardonyx {

/// An input of a model that GroupQueryAttention or Concat extends, with what its stated shape need not tell.
struct AttentionCache {
  std::string input;
  /// The length of its last axis, or zero if that is not known.
  int64_t features = 0;
  /// The least length of a cache that slides, or zero for one that grows.
  int64_t window = 0;
};

/// Those of a model's main graph.
SARDONYX_API std::vector<AttentionCache> find_attention_caches(const ModelSource& source);

}  // namespace sardonyx
