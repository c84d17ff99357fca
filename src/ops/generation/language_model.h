#pragma once

#include <optional>
#include <vector>

#include "ops/core/op.h"

// The subgraphs of ONNX Runtime's search operators, and the caches that pass from one call of them to the
// next.
namespace sardonyx::generation {

/// A subgraph that is prepared for the types and lengths which its inputs state.
class StatedGraph {
 public:
  StatedGraph(AttributeReader& attributes, std::string_view name);

  void infer(const ShapeContext& context) const;
  /// Checks the inputs against what is stated, and adds the captures.
  std::vector<Tensor> run(const KernelContext& context, const std::vector<Tensor>& inputs) const;

  std::vector<std::string> input_names;
  std::vector<Fact> input_facts;
  std::vector<std::string> output_names;

 private:
  std::string name_;
  size_t index_;
  size_t first_capture_;
};

struct LanguageModel {
  /// The values of the attribute model_type.
  enum class Kind : uint8_t { kDecoderOnly, kTextToText, kSpeechToText };

  explicit LanguageModel(AttributeReader& attributes);

  void infer(const ShapeContext& context) const;
  /// The decoder's outputs after the logits.
  size_t cache_count() const { return decoder.output_names.size() - 1; }

  Kind kind;
  int32_t pad_token;
  int32_t start_token;
  StatedGraph decoder;
  /// The encoder, or a decoder for the prompt alone.
  std::optional<StatedGraph> first;
  /// The decoder's inputs before its caches.
  size_t leading_inputs = 0;
};

using Tokens = std::vector<int32_t>;

/// One run's way through a model. It starts with a row for each sample.
class Decoding {
 public:
  /// `mask` and `forced_prompt` may be null.
  Decoding(const LanguageModel& model, const KernelContext& context, const Tensor& source, const Tensor* mask,
           const Tensor* forced_prompt);

  /// The tokens that each sample's text begins with.
  const std::vector<Tokens>& prompts() const { return prompts_; }
  /// Reads the prompts. Both give logits of [rows, positions, vocabulary].
  Tensor start();
  /// Each text continues the row of the last call that `origins` names, which is of the same sample.
  Tensor advance(const std::vector<Tokens>& texts, const Ints& origins);

 private:
  Tensor start_decoder();
  Tensor start_encoder();
  Tensor decode(const StatedGraph& graph, const Tensor& tokens);

  const LanguageModel& model_;
  const KernelContext& context_;
  Tensor source_;
  Tensor mask_;
  std::vector<Tokens> prompts_;
  int64_t rows_;
  /// Of a decoder without an encoder: the positions of the tokens that it reads next.
  Tensor positions_;
  Tensor encoded_;
  std::vector<Tensor> caches_;
  std::vector<Tensor> encoder_caches_;
};

}  // namespace sardonyx::generation
