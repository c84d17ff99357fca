#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/function_ref.h"

namespace sardonyx::generation {

/// Calls `visit` with each token that would end an n-gram which the text already has.
template <class Token>
void for_each_repeating_token(std::span<const Token> text, size_t ngram_size,
                              FunctionRef<void(int64_t)> visit);

/// Whisper's special tokens. All from `first_time` on are timestamps.
struct TimeTokens {
  int64_t first_time;
  int64_t no_times;
  int64_t start_of_model;
  int64_t start;
  int64_t translate;
  int64_t transcribe;
};

/// What changes the scores of a text's next token.
struct ScoreRules {
  void apply(std::span<const int32_t> text, int64_t sample, bool is_first_token,
             std::span<float> scores) const;

  int32_t end_token = -1;
  int64_t least_length = 0;
  float repetition_penalty = 1;
  int64_t unrepeated_ngram_size = 0;
  float temperature = 1;
  /// These are empty, or zero for each token that is barred. The second has a row for each sample.
  std::span<const int32_t> allowed;
  std::span<const int32_t> allowed_first;
  /// With them, timestamps come in pairs and never go back.
  std::optional<TimeTokens> times;
};

}  // namespace sardonyx::generation
