#include "ops/generation/beams.h"

#include <algorithm>
#include <cmath>

#include "ops/index/shortlist.h"

namespace sardonyx::generation {

Beams::Beams(const BeamSettings& settings, const std::vector<Tokens>& prompts)
    : settings_(settings), samples_(prompts.size()) {
  // Only a sample's first row counts at first, or all would pick the same token.
  constexpr float kIdleScore = -1e9F;
  for (const Tokens& prompt : prompts) {
    texts_.insert(texts_.end(), settings.width, prompt);
    scores_.push_back(0);
    scores_.insert(scores_.end(), settings.width - 1, kIdleScore);
  }
}

bool Beams::is_done() const { return std::ranges::all_of(samples_, &Sample::is_done); }

float Beams::penalized(float score, size_t length) const {
  return score / std::pow(static_cast<float>(length), settings_.length_penalty);
}

void Beams::keep_finished(Sample& sample, const Tokens& text, float score) const {
  const float rating = penalized(score, text.size());
  const auto is_worse = [&](const ScoredText& other) { return other.score < rating; };
  sample.finished.insert(std::ranges::find_if(sample.finished, is_worse), {text, rating});
  if (std::ssize(sample.finished) > settings_.width) sample.finished.pop_back();
}

Ints Beams::advance(std::span<const float> scores) {
  const int64_t width = settings_.width;
  const int64_t vocabulary = std::ssize(scores) / std::ssize(texts_);
  Ints origins = iota(texts_.size());
  Tokens tokens(texts_.size(), settings_.pad_token);
  std::ranges::fill(scores_, 0.0F);
  // Each row may end once, which leaves enough that go on.
  Shortlist<float, true> shortlist(2 * width, width * vocabulary);
  for (int64_t index = 0; index < std::ssize(samples_); ++index) {
    Sample& sample = samples_[index];
    if (sample.is_done) continue;
    const int64_t first_row = index * width;
    const float* own = scores.data() + first_row * vocabulary;
    const std::span<const Keyed> best = shortlist.select(own);
    for (int64_t rank = 0, row = first_row; row < first_row + width; ++rank) {
      const int64_t choice = best[rank].position;
      const int64_t origin = first_row + choice / vocabulary;
      if (choice % vocabulary != settings_.end_token) {
        origins[row] = origin;
        tokens[row] = static_cast<int32_t>(choice % vocabulary);
        scores_[row++] = own[choice];
      } else if (rank < width) {
        keep_finished(sample, texts_[origin], own[choice]);
      }
    }
    const float hope = penalized(own[best.front().position], texts_[first_row].size());
    sample.is_done = std::ssize(sample.finished) == width &&
                     (settings_.stops_early || !(sample.finished.back().score < hope));
  }
  std::vector<Tokens> longer = permuted(texts_, origins);
  for (size_t row = 0; row < longer.size(); ++row) longer[row].push_back(tokens[row]);
  texts_ = std::move(longer);
  return origins;
}

const std::vector<ScoredText>& Beams::finish(int64_t sample) {
  Sample& own = samples_[sample];
  if (std::exchange(own.is_done, true)) return own.finished;
  for (int64_t row = sample * settings_.width; row < (sample + 1) * settings_.width; ++row)
    keep_finished(own, texts_[row], scores_[row]);
  return own.finished;
}

}  // namespace sardonyx::generation
