#include "ops/generation/language_model.h"

#include <algorithm>

#include "base/copy.h"
#include "ops/control/subgraph.h"
#include "ops/microsoft/attributes.h"

namespace sardonyx::generation {
namespace {

using Kind = LanguageModel::Kind;

constexpr size_t kInputsOfDecoderOnly = 3;
/// An encoder that also reads the prompt gives logits and its own result before the caches.
constexpr size_t kFirstCacheOfEncoder = 2;

Kind read_kind(AttributeReader& attributes) {
  const auto number = attributes.get<int64_t>("model_type", 0);
  require(number >= 0 && number <= 2, "the attribute 'model_type' is {}, but must be 0, 1 or 2", number);
  return static_cast<Kind>(number);
}

/// Gives each open length a symbol of its own.
Fact stated_fact(const Wire& input) {
  require(input.declared && input.declared->is_tensor() && !input.declared->is_blank(),
          "the input '{}' of a subgraph must state its type", input.name);
  Fact fact = input.declared->without_values();
  for (size_t axis = 0; fact.shape && axis < fact.shape->size(); ++axis) {
    if (!(*fact.shape)[axis].is_known()) (*fact.shape)[axis] = Dim::unknown();
  }
  return fact;
}

bool gives_only_caches(const StatedGraph& encoder) {
  return encoder.output_names.front().find("cross") != std::string::npos;
}

/// The last `count` tokens of each text.
Tensor last_tokens(const std::vector<Tokens>& texts, int64_t count) {
  Tensor tensor(DType::kInt32, {std::ssize(texts), count});
  int32_t* next = tensor.data<int32_t>();
  for (const Tokens& text : texts) next = std::copy(text.end() - count, text.end(), next);
  return tensor;
}

std::vector<Tokens> rows_of(const Tensor& tokens, int64_t batch) {
  require(tokens.rank() == 2 && tokens.dim(0) == batch && tokens.dim(1) > 0,
          "a prompt needs some tokens for each of {} samples, but its shape is {}", batch, tokens.shape());
  std::vector<Tokens> rows;
  for (int64_t row = 0; row < batch; ++row)
    rows.emplace_back(tokens.data<int32_t>() + row * tokens.dim(1),
                      tokens.data<int32_t>() + (row + 1) * tokens.dim(1));
  return rows;
}

/// Zeros at padding. An encoder's padding counts only before the text, which may end in the same token.
Tensor mask_of(const Tensor& tokens, int32_t pad_token, bool is_only_leading) {
  Tensor mask(DType::kInt32, tokens.shape());
  bool has_begun = false;
  for (int64_t i = 0; i < tokens.size(); ++i) {
    const bool continues = is_only_leading && has_begun && i % tokens.dim(1) != 0;
    has_begun = continues || tokens.data<int32_t>()[i] != pad_token;
    mask.data<int32_t>()[i] = has_begun ? 1 : 0;
  }
  return mask;
}

/// A cache of no positions, whose other lengths are those that the decoder states.
Tensor empty_cache(const Fact& stated, size_t row_axis, int64_t rows) {
  const size_t rank = row_axis + 4;
  require(stated.shape && stated.shape->size() == rank, "a cache must have {} axes, but is {}", rank, stated);
  Dims shape = *stated.shape;
  shape[row_axis] = rows;
  shape[rank - 2] = 0;
  require(all_known(shape), "a cache must state its heads and their size, but is {}", stated);
  return {stated.dtype, to_shape(shape)};
}

Tensor gather_rows(const Tensor& tensor, size_t axis, int64_t rows, const Ints& origins, ThreadPool& pool) {
  require(tensor.rank() > axis && tensor.shape()[axis] == rows, "a subgraph gives the shape {} for {} rows",
          tensor.shape(), rows);
  const AxisSplit split = split_at_axis(tensor.shape(), axis);
  Shape shape = tensor.shape();
  shape[axis] = std::ssize(origins);
  Tensor result(tensor.dtype(), shape);
  pool.for_ranges(split.outer * shape[axis], split.inner / 4, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t from = i / shape[axis] * rows + origins[i % shape[axis]];
      copy_elements(tensor, from * split.inner, result, i * split.inner, split.inner);
    }
  });
  return result;
}

Tensor with_one_more(const Tensor& mask) {
  const int64_t length = mask.dim(1);
  Tensor longer(DType::kInt32, {mask.dim(0), length + 1});
  for (int64_t row = 0; row < mask.dim(0); ++row)
    *std::copy_n(mask.data<int32_t>() + row * length, length, longer.data<int32_t>() + row * (length + 1)) =
        1;
  return longer;
}

}  // namespace

StatedGraph::StatedGraph(AttributeReader& attributes, std::string_view name)
    : name_(name), index_(attributes.subgraph(name)), first_capture_(own_input_count(attributes.node())) {
  const Graph& graph = *attributes.node().subgraphs()[index_];
  for (const Wire* input :
       std::span(graph.inputs()).first(graph.inputs().size() - attributes.node().capture_count)) {
    input_names.push_back(input->name);
    input_facts.push_back(stated_fact(*input));
  }
  for (const GraphOutput& output : graph.outputs()) output_names.push_back(output.name);
  require(!input_names.empty() && !output_names.empty(), "the {} needs inputs and outputs", name_);
}

void StatedGraph::infer(const ShapeContext& context) const {
  std::vector<Fact> inputs = input_facts;
  append_inputs(context, first_capture_, inputs);
  context.infer_subgraph(index_, std::move(inputs));
}

std::vector<Tensor> StatedGraph::run(const KernelContext& context, const std::vector<Tensor>& inputs) const {
  require(inputs.size() == input_facts.size(), "the {} takes {} values, but there are {} for it", name_,
          input_facts.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Fact& stated = input_facts[i];
    require(inputs[i].dtype() == stated.dtype &&
                (!stated.shape || may_equal(*stated.shape, to_dims(inputs[i].shape()))),
            "the {} takes {} as '{}', but is given {}{}", name_, stated, input_names[i], inputs[i].dtype(),
            inputs[i].shape());
  }
  std::vector<Value> values(inputs.begin(), inputs.end());
  append_inputs(context, first_capture_, values);
  std::vector<Tensor> outputs;
  for (const Value& output : context.run_subgraph(index_, values)) outputs.push_back(output.tensor());
  return outputs;
}

LanguageModel::LanguageModel(AttributeReader& attributes)
    : kind(read_kind(attributes)),
      pad_token(static_cast<int32_t>(attributes.get<int64_t>("pad_token_id"))),
      start_token(static_cast<int32_t>(attributes.get<int64_t>("decoder_start_token_id", -1))),
      decoder(attributes, "decoder") {
  const std::vector<std::string>& names = decoder.input_names;
  refuse_if(std::ranges::count(names, "past_sequence_length") != 0,
            "a decoder that updates its caches in place");
  if (kind == Kind::kDecoderOnly) {
    if (find_attribute(attributes.node().attributes, "init_decoder"))
      first.emplace(attributes, "init_decoder");
    leading_inputs = kInputsOfDecoderOnly;
    require(names.size() == leading_inputs + cache_count(),
            "the decoder must take tokens, positions, a mask and {} caches, but takes {} values",
            cache_count(), names.size());
    return;
  }
  first.emplace(attributes, "encoder");
  const auto is_of_encoder = [](const std::string& name) { return name.starts_with("encoder_"); };
  leading_inputs = std::find_if_not(names.begin() + 1, names.end(), is_of_encoder) - names.begin();
  require(names.size() == leading_inputs + 2 * cache_count(),
          "the decoder must take {} caches of its own and as many of the encoder's, but takes {} in all",
          cache_count(), names.size() - leading_inputs);
  const size_t wanted = gives_only_caches(*first) ? cache_count() : kFirstCacheOfEncoder + 2 * cache_count();
  require(first->output_names.size() == wanted, "the encoder must give {} values, but gives {}", wanted,
          first->output_names.size());
}

void LanguageModel::infer(const ShapeContext& context) const {
  decoder.infer(context);
  if (first) first->infer(context);
}

Decoding::Decoding(const LanguageModel& model, const KernelContext& context, const Tensor& source,
                   const Tensor* mask, const Tensor* forced_prompt)
    : model_(model), context_(context), source_(source), rows_(source.rank() > 0 ? source.dim(0) : 0) {
  const size_t rank = model.kind == Kind::kSpeechToText ? 3 : 2;
  require(source.rank() == rank && rows_ > 0, "input 0 must have {} axes and a sample, but its shape is {}",
          rank, source.shape());
  if (model.kind != Kind::kSpeechToText) {
    require(!mask || mask->shape() == source.shape(), "the attention mask must have the shape {}",
            source.shape());
    mask_ = mask ? *mask : mask_of(source, model.pad_token, model.kind == Kind::kTextToText);
  }
  if (model.kind == Kind::kDecoderOnly) {
    prompts_ = rows_of(source, rows_);
  } else if (forced_prompt && model.kind == Kind::kSpeechToText) {
    prompts_ = rows_of(*forced_prompt, rows_);
  } else {
    require(model.start_token >= 0, "the attribute 'decoder_start_token_id' is required");
    prompts_.assign(rows_, {model.start_token});
  }
}

Tensor Decoding::start() { return model_.kind == Kind::kDecoderOnly ? start_decoder() : start_encoder(); }

Tensor Decoding::start_decoder() {
  positions_ = Tensor(DType::kInt32, source_.shape());
  Tensor lengths(DType::kInt32, {rows_, 1});
  int32_t* position = positions_.data<int32_t>();
  for (int64_t row = 0; row < rows_; ++row) {
    int32_t length = 0;
    for (const int32_t token : prompts_[row]) *position++ = token == model_.pad_token ? 0 : length++;
    lengths.data<int32_t>()[row] = length;
  }
  for (size_t i = 0; i < model_.cache_count(); ++i)
    caches_.push_back(empty_cache(model_.decoder.input_facts[model_.leading_inputs + i], 1, rows_));
  Tensor logits = decode(model_.first ? *model_.first : model_.decoder, source_);
  positions_ = lengths;
  return logits;
}

Tensor Decoding::start_encoder() {
  const StatedGraph& encoder = *model_.first;
  const Tensor prompts = last_tokens(prompts_, std::ssize(prompts_.front()));
  std::vector<Tensor> inputs{source_};
  if (model_.kind == Kind::kTextToText) inputs.push_back(mask_);
  if (inputs.size() < encoder.input_facts.size()) inputs.push_back(prompts);
  const std::vector<Tensor> outputs = encoder.run(context_, inputs);
  const auto own_caches_end = outputs.end() - static_cast<ptrdiff_t>(model_.cache_count());
  encoder_caches_.assign(own_caches_end, outputs.end());
  if (!gives_only_caches(encoder)) {
    if (std::ranges::count(model_.decoder.input_names, "encoder_hidden_states") != 0) encoded_ = outputs[1];
    caches_.assign(outputs.begin() + kFirstCacheOfEncoder, own_caches_end);
    return outputs.front();
  }
  for (size_t i = 0; i < model_.cache_count(); ++i)
    caches_.push_back(empty_cache(model_.decoder.input_facts[model_.leading_inputs + i], 0, rows_));
  return decode(model_.decoder, prompts);
}

Tensor Decoding::advance(const std::vector<Tokens>& texts, const Ints& origins) {
  const bool is_decoder_only = model_.kind == Kind::kDecoderOnly;
  const auto follow = [&](Tensor& tensor, size_t axis) {
    if (tensor.dtype() != DType::kUndefined)
      tensor = gather_rows(tensor, axis, rows_, origins, context_.pool());
  };
  if (origins != iota(rows_)) {
    for (Tensor& cache : caches_) follow(cache, is_decoder_only ? 1 : 0);
  }
  // The rest is the same in all of a sample's rows.
  if (std::ssize(origins) != rows_) {
    for (Tensor* tensor : {&source_, &mask_, &positions_, &encoded_}) follow(*tensor, 0);
    for (Tensor& cache : encoder_caches_) follow(cache, 0);
    rows_ = std::ssize(origins);
  }
  if (!is_decoder_only) {
    const std::optional<Dims>& stated = model_.decoder.input_facts.front().shape;
    const bool takes_one = stated && stated->size() == 2 && stated->back() == 1;
    return decode(model_.decoder, last_tokens(texts, takes_one ? 1 : std::ssize(texts.front())));
  }
  mask_ = with_one_more(mask_);
  Tensor logits = decode(model_.decoder, last_tokens(texts, 1));
  positions_ = positions_.clone();
  for (int32_t& position : positions_.values<int32_t>()) ++position;
  return logits;
}

Tensor Decoding::decode(const StatedGraph& graph, const Tensor& tokens) {
  std::vector<Tensor> inputs{tokens};
  if (model_.kind == Kind::kDecoderOnly) inputs.insert(inputs.end(), {positions_, mask_});
  while (inputs.size() < model_.leading_inputs) {
    const std::string& name = graph.input_names[inputs.size()];
    inputs.push_back(name == "encoder_input_ids"       ? source_
                     : name == "encoder_hidden_states" ? encoded_
                                                       : mask_);
  }
  inputs.insert(inputs.end(), caches_.begin(), caches_.end());
  inputs.insert(inputs.end(), encoder_caches_.begin(), encoder_caches_.end());
  const std::vector<Tensor> outputs = graph.run(context_, inputs);
  caches_.assign(outputs.begin() + 1, outputs.end());
  return outputs.front();
}

}  // namespace sardonyx::generation
