#pragma once

#include <vector>

#include "sardonyx/config.h"

/// Pairs of strings, which callers can also read as two arrays.
struct OrtKeyValuePairs {
  explicit OrtKeyValuePairs(sardonyx::Config given = {});
  OrtKeyValuePairs(const OrtKeyValuePairs&) = delete;
  OrtKeyValuePairs& operator=(const OrtKeyValuePairs&) = delete;

  /// Must follow a change of `entries`.
  void update_arrays();

  sardonyx::Config entries;
  std::vector<const char*> keys;
  std::vector<const char*> values;
};
