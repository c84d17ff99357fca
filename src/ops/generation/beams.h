#pragma once

#include <span>
#include <vector>

#include "ops/generation/language_model.h"

namespace sardonyx::generation {

struct BeamSettings {
  int64_t width;
  int32_t end_token;
  int32_t pad_token;
  /// A finished text's score is divided by this power of its length.
  float length_penalty;
  /// Whether a sample is done once it has `width` finished texts, even if an open one could still beat them.
  bool stops_early;
};

struct ScoredText {
  Tokens tokens;
  float score;
};

/// The open texts of a beam search, in `width` rows for each sample, and the finished ones.
class Beams {
 public:
  Beams(const BeamSettings& settings, const std::vector<Tokens>& prompts);

  const std::vector<Tokens>& texts() const { return texts_; }
  /// The sum of the log-probabilities of a row's tokens.
  float score(int64_t row) const { return scores_[row]; }
  bool is_done() const;

  /// Takes the score of each row with each next token. Returns the row that each new one continues.
  Ints advance(std::span<const float> scores);
  /// Closes a sample's open texts. The best come first.
  const std::vector<ScoredText>& finish(int64_t sample);

 private:
  struct Sample {
    /// At most `width`, the best first.
    std::vector<ScoredText> finished;
    bool is_done = false;
  };

  float penalized(float score, size_t length) const;
  void keep_finished(Sample& sample, const Tokens& text, float score) const;

  BeamSettings settings_;
  std::vector<Tokens> texts_;
  std::vector<float> scores_;
  std::vector<Sample> samples_;
};

}  // namespace sardonyx::generation
