// ONNX Runtime's operators that generate whole texts with the model in their subgraphs.

#include <algorithm>
#include <cmath>

#include "base/convert.h"
#include "base/copy.h"
#include "ops/control/subgraph.h"
#include "ops/core/registry.h"
#include "ops/generation/beams.h"
#include "ops/generation/score_rules.h"
#include "ops/index/shortlist.h"
#include "ops/microsoft/attributes.h"

namespace sardonyx::generation {
namespace {

void take_log_softmax(std::span<float> scores) {
  const float greatest = std::ranges::max(scores);
  double sum = 0;
  for (const float score : scores) sum += std::exp(score - greatest);
  const auto log_of_sum = static_cast<float>(std::log(sum));
  for (float& score : scores) score = score - greatest - log_of_sum;
}

Tensor padded(const Shape& shape, int32_t pad_token) {
  Tensor tokens(DType::kInt32, shape);
  std::ranges::fill(tokens.values<int32_t>(), pad_token);
  return tokens;
}

class Search : public Op {
 protected:
  /// Where the operator has the inputs that both kinds of search take, after the first three.
  struct Inputs {
    size_t repetition_penalty;
    size_t allowed;
    size_t allowed_first;
    size_t mask;
  };
  static constexpr size_t kMostLength = 1;
  static constexpr size_t kLeastLength = 2;

  Search(AttributeReader& attributes, Inputs inputs)
      : model_(attributes),
        end_token_(static_cast<int32_t>(attributes.get<int64_t>("eos_token_id"))),
        inputs_(inputs),
        own_inputs_(own_input_count(attributes.node())),
        ngram_size_(attributes.get<int64_t>("no_repeat_ngram_size", 0)),
        vocabulary_(attributes.get<int64_t>("vocab_size", -1)) {
    require(own_inputs_ > kMostLength, "the node needs a prompt and the greatest length");
  }

  /// Captures follow the node's own inputs.
  const Tensor* given(const KernelContext& context, size_t index) const {
    return index < own_inputs_ ? context.optional_input(index) : nullptr;
  }

  double number(const KernelContext& context, size_t index, double usual) const {
    return given(context, index) ? to_double(context.input(index)) : usual;
  }

  int64_t integer(const KernelContext& context, size_t index, int64_t usual) const {
    return given(context, index) ? to_int(context.input(index)) : usual;
  }

  Decoding begin(const KernelContext& context, const Tensor* forced_prompt) const {
    Decoding decoding(model_, context, context.input(0), given(context, inputs_.mask), forced_prompt);
    const int64_t length = std::ssize(decoding.prompts().front());
    require(most_length(context) > length, "max_length is {}, but the prompt already has {} tokens",
            most_length(context), length);
    return decoding;
  }

  static int64_t most_length(const KernelContext& context) { return to_int(context.input(kMostLength)); }

  /// The logits may have more columns, as padding.
  int64_t vocabulary_of(const Tensor& logits) const {
    require(logits.rank() == 3 && logits.dim(2) >= std::max<int64_t>(vocabulary_, 2),
            "the logits have the shape {}, which lacks a vocabulary", logits.shape());
    return vocabulary_ > 1 ? vocabulary_ : logits.dim(2);
  }

  ScoreRules rules_for(const KernelContext& context, int64_t vocabulary) const {
    const auto mask = [&](size_t index, const Shape& shape) {
      const Tensor* tensor = given(context, index);
      require(!tensor || tensor->shape() == shape, "input {} must have the shape {}", index, shape);
      return tensor ? tensor->values<int32_t>() : std::span<const int32_t>();
    };
    const ScoreRules rules{
        .end_token = end_token_,
        .least_length = integer(context, kLeastLength, 0),
        .repetition_penalty = static_cast<float>(number(context, inputs_.repetition_penalty, 1)),
        .unrepeated_ngram_size = ngram_size_,
        .allowed = mask(inputs_.allowed, {vocabulary}),
        .allowed_first = mask(inputs_.allowed_first, {context.input(0).dim(0), vocabulary})};
    require(rules.repetition_penalty > 0, "repetition_penalty must be positive");
    return rules;
  }

  /// Fills `scores` with the logits of a row's last position. There must be `rows` of them.
  static void read_logits(const Tensor& logits, int64_t rows, int64_t row, std::span<float> scores) {
    require(logits.rank() == 3 && logits.dim(0) == rows && logits.dim(1) > 0 &&
                logits.dim(2) >= std::ssize(scores),
            "the logits have the shape {}, but there are {} rows of {} tokens", logits.shape(), rows,
            scores.size());
    const int64_t offset = ((row + 1) * logits.dim(1) - 1) * logits.dim(2);
    const Tensor last(logits.dtype(), {std::ssize(scores)},
                      Tensor(logits).bytes() + offset * element_size(logits.dtype()));
    Tensor target(DType::kFloat32, last.shape(), scores.data());
    convert_into(last, target);
  }

  const LanguageModel model_;
  const int32_t end_token_;

 private:
  Inputs inputs_;
  size_t own_inputs_;
  int64_t ngram_size_;
  int64_t vocabulary_;
};

/// Takes the best token at each step. The token that ends a text is written as padding.
class GreedySearch final : public Search {
 public:
  explicit GreedySearch(AttributeReader& attributes)
      : Search(attributes, {.repetition_penalty = 3, .allowed = 4, .allowed_first = 5, .mask = 6}) {}

  void infer(ShapeContext& context) const override {
    context.require_outputs_at_most(1);
    context.set_output(0, Fact::tensor(DType::kInt32, unknown_dims(2)));
    model_.infer(context);
  }

  void compute(KernelContext& context) const override {
    Decoding decoding = begin(context, nullptr);
    std::vector<Tokens> texts = decoding.prompts();
    const int64_t rows = std::ssize(texts);
    const int64_t length = most_length(context);
    Tensor result = padded({rows, length}, model_.pad_token);
    Tensor logits = decoding.start();
    std::vector<float> scores(vocabulary_of(logits));
    const ScoreRules rules = rules_for(context, std::ssize(scores));
    Shortlist<float, true> shortlist(1, std::ssize(scores));
    std::vector<bool> has_ended(rows);
    for (bool is_first = true;; is_first = false) {
      for (int64_t row = 0; row < rows; ++row) {
        read_logits(logits, rows, row, scores);
        rules.apply(texts[row], row, is_first, scores);
        const auto token = static_cast<int32_t>(shortlist.select(scores.data()).front().position);
        if (token == end_token_) has_ended[row] = true;
        texts[row].push_back(has_ended[row] ? model_.pad_token : token);
      }
      if (std::ssize(texts.front()) == length || std::ranges::count(has_ended, false) == 0) break;
      logits = decoding.advance(texts, iota(rows));
    }
    for (int64_t row = 0; row < rows; ++row)
      std::ranges::copy(texts[row], result.data<int32_t>() + row * length);
    context.set_output(0, result);
  }
};

/// Follows the several best texts of each sample. It gives the best finished ones, their scores, and the
/// scores of every step.
class BeamSearch final : public Search {
 public:
  explicit BeamSearch(AttributeReader& attributes)
      : Search(attributes, {.repetition_penalty = 6, .allowed = 7, .allowed_first = 8, .mask = 9}),
        stops_early_(attributes.get<int64_t>("early_stopping", 0) == 1) {
    const Node& node = attributes.node();
    if (node.op_type == "WhisperBeamSearch") times_ = read_time_tokens(attributes);
    refuse_if(node.output(3) || node.output(4), "giving cross-attention scores or the chance of no speech");
    refuse_if(own_input_count(node) > kExtraTokens && node.input(kExtraTokens),
              "the input extra_decoding_ids");
  }

  void infer(ShapeContext& context) const override {
    context.set_output(0, Fact::tensor(DType::kInt32, unknown_dims(3)));
    context.set_output(1, Fact::tensor(DType::kFloat32, unknown_dims(2)));
    context.set_output(2, Fact::tensor(DType::kFloat32, unknown_dims(4)));
    model_.infer(context);
  }

  void compute(KernelContext& context) const override {
    constexpr int64_t kMostWidth = 128;
    const int64_t width = integer(context, kWidth, 1);
    const int64_t kept = integer(context, kKeptTexts, 1);
    require(kept >= 1 && kept <= width && width <= kMostWidth,
            "there must be 1 to {} beams and no more returned sequences, but there are {} and {}", kMostWidth,
            width, kept);
    Decoding decoding = begin(context, given(context, kForcedPrompt));
    const int64_t batch = std::ssize(decoding.prompts());
    const int64_t length = most_length(context);
    Tensor texts = padded({batch, kept, length}, model_.pad_token);
    Beams beams({.width = width,
                 .end_token = end_token_,
                 .pad_token = model_.pad_token,
                 .length_penalty = static_cast<float>(number(context, kLengthPenalty, 1)),
                 .stops_early = stops_early_},
                decoding.prompts());
    context.set_output(2, search(context, decoding, beams));

    Tensor scores(DType::kFloat32, {batch, kept});
    for (int64_t i = 0; i < batch * kept; ++i) {
      const ScoredText& text = beams.finish(i / kept)[i % kept];
      std::ranges::copy(text.tokens, texts.data<int32_t>() + i * length);
      scores.data<float>()[i] = text.score;
    }
    context.set_output(0, texts);
    context.set_output(1, scores);
  }

 private:
  enum Input : uint8_t {
    kWidth = 3,
    kKeptTexts = 4,
    kLengthPenalty = 5,
    kForcedPrompt = 10,
    kKeepsTimes = 11,
    kExtraTokens = 13,
    kTemperature = 14
  };

  TimeTokens read_time_tokens(AttributeReader& attributes) const {
    require_default(attributes, "decoder_output_cross_qk", 0);
    // It serves only the chance of no speech.
    attributes.ignore("no_speech_token_id");
    const auto token = [&](std::string_view name) {
      return static_cast<int32_t>(attributes.get<int64_t>(name, -1));
    };
    return {.first_time = token("beginning_timestamp_token_id"),
            .no_times = token("no_timestamps_token_id"),
            .start_of_model = token("start_of_lm_token_id"),
            .start = model_.start_token,
            .translate = token("translate_token_id"),
            .transcribe = token("transcribe_token_id")};
  }

  /// Returns the scores of every step, or without that output only those of the last.
  Tensor search(const KernelContext& context, Decoding& decoding, Beams& beams) const {
    const int64_t batch = std::ssize(decoding.prompts());
    const int64_t rows = std::ssize(beams.texts());
    const int64_t width = rows / batch;
    const int64_t steps = most_length(context) - std::ssize(decoding.prompts().front());
    Tensor logits = decoding.start();
    const int64_t vocabulary = vocabulary_of(logits);
    ScoreRules rules = rules_for(context, vocabulary);
    rules.temperature = static_cast<float>(number(context, kTemperature, 1));
    if (model_.kind == LanguageModel::Kind::kSpeechToText && integer(context, kKeepsTimes, 0) == 1) {
      require(times_ && times_->first_time > 0,
              "timestamps need the attribute 'beginning_timestamp_token_id'");
      rules.times = times_;
    }
    Tensor history = zeros(DType::kFloat32, {context.has_output(2) ? steps : 1, batch, width, vocabulary});
    for (int64_t step = 0;; ++step) {
      // The prompt is read once for all of a sample's rows.
      const int64_t sharing = step == 0 ? width : 1;
      const std::span<float> scores =
          history.values<float>().subspan(step % history.dim(0) * rows * vocabulary, rows * vocabulary);
      context.pool().for_ranges(rows, vocabulary * 8, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          const std::span<float> own = scores.subspan(row * vocabulary, vocabulary);
          read_logits(logits, rows / sharing, row / sharing, own);
          take_log_softmax(own);
          rules.apply(beams.texts()[row], row / width, step == 0, own);
          const float so_far = beams.score(row);
          for (float& score : own) score += so_far;
        }
      });
      Ints origins = beams.advance(scores);
      if (step + 1 == steps || beams.is_done()) return history;
      for (int64_t& origin : origins) origin /= sharing;
      logits = decoding.advance(beams.texts(), origins);
    }
  }

  bool stops_early_;
  std::optional<TimeTokens> times_;
};

const OpRegistration kRegistration{
    {"BeamSearch", make_op<BeamSearch>, {PrecisionRole::kKept}, kMicrosoftDomain},
    {"GreedySearch", make_op<GreedySearch>, {PrecisionRole::kKept}, kMicrosoftDomain},
    {"WhisperBeamSearch", make_op<BeamSearch>, {PrecisionRole::kKept}, kMicrosoftDomain},
};

}  // namespace
}  // namespace sardonyx::generation
