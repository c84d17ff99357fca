#pragma once

#include <cstdint>

namespace sardonyx {

/// What one token does to one state of a linear attention, and what one query then reads from it:
///   decayed = decay * state
///   state   = decayed + key ⊗ (rate ? *rate * (value - key · decayed) : value)
///   output  = scale * (query · state)
struct StateUpdate {
  /// [key features, value features]
  float* state;
  int64_t key_features;
  int64_t value_features;
  /// A factor for each key feature.
  const float* decay;
  const float* key;
  const float* value;
  const float* rate;
  const float* query;
  float scale;
  float* output;
};

}  // namespace sardonyx
