#include "ops/generation/score_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "base/interruption.h"

namespace sardonyx::generation {
namespace {

constexpr float kBarred = std::numeric_limits<float>::lowest();

/// Tokens outside the vocabulary are passed over.
void bar(std::span<float> scores, int64_t first, int64_t end) {
  for (int64_t token = std::max<int64_t>(first, 0); token < std::min(end, std::ssize(scores)); ++token)
    scores[token] = kBarred;
}

void bar(std::span<float> scores, int64_t token) { bar(scores, token, token + 1); }

void bar_unless(std::span<const int32_t> allowed, std::span<float> scores) {
  for (size_t token = 0; token < allowed.size(); ++token)
    scores[token] = allowed[token] != 0 ? scores[token] : kBarred;
}

void penalize_repeats(std::span<const int32_t> text, float penalty, std::span<float> scores) {
  std::vector<int32_t> tokens(text.begin(), text.end());
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  for (const int32_t token : tokens) {
    if (token < 0 || token >= std::ssize(scores)) continue;
    scores[token] = scores[token] < 0 ? scores[token] * penalty : scores[token] / penalty;
  }
}

/// Whether the timestamps together are likelier than any other token.
bool favours_time(std::span<const float> scores, int64_t first_time) {
  if (first_time <= 0 || first_time >= std::ssize(scores)) return false;
  const std::span<const float> times = scores.subspan(first_time);
  const float best = std::ranges::max(times);
  float sum = 0;
  for (const float score : times) sum += score > kBarred ? std::exp(score - best) : 0;
  return sum > 0 && best + std::log(sum) > std::ranges::max(scores.first(first_time));
}

void keep_times_in_order(std::span<const int32_t> text, const TimeTokens& tokens, int32_t end_token,
                         std::span<float> scores) {
  // One second, in Whisper's steps.
  constexpr int64_t kLatestFirstTime = 50;
  const auto is_time = [&](int32_t token) { return token >= tokens.first_time; };
  const auto first_time = std::ranges::find_if(text, is_time);
  const bool has_begun = text.end() - first_time > 1;
  bar(scores, tokens.no_times);
  bar(scores, tokens.start_of_model);
  if (has_begun) {
    for (const int64_t token : {tokens.start, tokens.translate, tokens.transcribe}) bar(scores, token);
  } else {
    bar(scores, tokens.first_time + kLatestFirstTime + 1, std::ssize(scores));
  }
  const bool awaits_partner = has_begun && is_time(text.back()) && !is_time(text[text.size() - 2]);
  if (awaits_partner) {
    bar(scores, 0, end_token);
  } else if (is_time(text.back())) {
    bar(scores, tokens.first_time, std::ssize(scores));
  }
  if (first_time != text.end()) {
    const int64_t latest = *std::find_if(text.rbegin(), text.rend(), is_time);
    bar(scores, tokens.first_time, latest + (awaits_partner ? 0 : 1));
  }
  if (favours_time(scores, tokens.first_time)) bar(scores, 0, tokens.first_time);
}

}  // namespace

template <class Token>
void for_each_repeating_token(std::span<const Token> text, size_t ngram_size,
                              FunctionRef<void(int64_t)> visit) {
  if (ngram_size == 0 || ngram_size > text.size()) return;
  const std::span<const Token> start = text.last(ngram_size - 1);
  WorkMeter meter;
  for (size_t i = 0; i + ngram_size <= text.size(); ++i) {
    meter.count(std::ssize(start));
    if (std::ranges::equal(start, text.subspan(i, start.size()))) visit(text[i + start.size()]);
  }
}

template void for_each_repeating_token(std::span<const int64_t>, size_t, FunctionRef<void(int64_t)>);

void ScoreRules::apply(std::span<const int32_t> text, int64_t sample, bool is_first_token,
                       std::span<float> scores) const {
  if (repetition_penalty != 1) penalize_repeats(text, repetition_penalty, scores);
  for_each_repeating_token(text, std::max<int64_t>(unrepeated_ngram_size, 0),
                           [&](int64_t token) { bar(scores, token); });
  bar_unless(allowed, scores);
  if (is_first_token && !allowed_first.empty())
    bar_unless(allowed_first.subspan(sample * scores.size(), scores.size()), scores);
  if (std::ssize(text) < least_length) bar(scores, end_token);
  if (temperature > 0 && temperature != 1) {
    for (float& score : scores) score /= temperature;
  }
  if (times) keep_times_in_order(text, *times, end_token, scores);
}

}  // namespace sardonyx::generation
