#include <algorithm>
#include <list>

#include "base/interruption.h"
#include "ops/core/registry.h"
#include "ops/text/regex.h"
#include "ops/text/unicode.h"

namespace sardonyx {
namespace {

using Tokens = std::vector<std::string_view>;

/// In rough operations.
constexpr int64_t kSearchCost = 500;

/// Where the character after the one at `position` begins. After the end, that is beyond the end.
size_t next_character(std::string_view text, size_t position) {
  ++position;
  while (position < text.size() && !begins_character(text[position])) ++position;
  return position;
}

/// Cuts strings into characters, at separators, or into the matches of a pattern.
class Tokenizer final : public Op {
 public:
  explicit Tokenizer(AttributeReader& attributes)
      : marks_ends_(attributes.get<int64_t>("mark") != 0),
        padding_(attributes.get<std::string>("pad_value")),
        shortest_(attributes.get<int64_t>("mincharnum")) {
    auto sources = attributes.get<std::vector<std::string>>("separators", {});
    const auto token = attributes.get<std::string>("tokenexp", "");
    has_separators_ = !sources.empty();
    require(has_separators_ || !token.empty(),
            "one of the attributes 'separators' and 'tokenexp' is required");
    require(shortest_ >= 1, "the attribute 'mincharnum' is {}, but must be positive", shortest_);
    if (!has_separators_) sources = {token};
    if (sources.size() == 1 && sources[0] == (has_separators_ ? "" : ".")) {
      require(shortest_ == 1, "the tokens are single characters, but 'mincharnum' is {}", shortest_);
      return;
    }
    for (const std::string& source : sources) regexes_.emplace_back(source);
  }

  void infer(ShapeContext& context) const override {
    context.require_outputs_at_most(1);
    require(context.dtype(0) == DType::kString || context.dtype(0) == DType::kUndefined,
            "the input must be strings, but it is {}", context.dtype(0));
    Dims shape = context.shape(0);
    require(shape.size() == 1 || shape.size() == 2, "the input must have the shape [C] or [N, C]");
    // An input without strings gains no axis, so not even the rank is known before the lengths are.
    if (product(shape).value() == 0) {
      shape.back() = 0;
    } else {
      shape.push_back(Dim::unknown());
    }
    context.set_shape(0, std::move(shape));
  }

  void compute(KernelContext& context) const override {
    const std::span<const std::string> texts = context.input(0).values<std::string>();
    int64_t bytes = 0;
    for (const std::string& text : texts) bytes += std::ssize(text);
    const int64_t mean_length = bytes / std::max<int64_t>(std::ssize(texts), 1) + 1;
    std::vector<Tokens> rows(texts.size());
    context.pool().for_ranges(std::ssize(texts), mean_length * 50, [&](int64_t begin, int64_t end) {
      tokenize(texts.subspan(begin, end - begin), std::span(rows).subspan(begin, end - begin));
    });
    context.set_output(0, padded(rows, context.input(0).shape(), context.pool()));
  }

 private:
  void tokenize(std::span<const std::string> texts, std::span<Tokens> rows) const {
    const std::list<Regex::Matcher> matchers(regexes_.begin(), regexes_.end());
    WorkMeter meter;
    Tokens pieces;
    Tokens tokens;
    for (size_t i = 0; i < texts.size(); ++i) {
      const std::string_view text = texts[i];
      // This throws unless the text is UTF-8.
      if (!is_ascii(text)) decode_utf8(text);
      tokens.clear();
      if (matchers.empty()) {
        take_characters(text, tokens);
      } else if (!has_separators_) {
        take_matches(matchers.front(), text, tokens, meter);
      } else {
        tokens.push_back(text);
        for (const Regex::Matcher& separator : matchers) {
          pieces.swap(tokens);
          tokens.clear();
          for (const std::string_view piece : pieces) split(separator, piece, tokens, meter);
        }
      }
      rows[i] = tokens;
    }
  }

  static void take_characters(std::string_view text, Tokens& tokens) {
    for (size_t start = 0; start < text.size(); start += tokens.back().size())
      tokens.push_back(text.substr(start, next_character(text, start) - start));
  }

  void take_matches(const Regex::Matcher& matcher, std::string_view text, Tokens& tokens,
                    WorkMeter& meter) const {
    for (size_t start = 0; start < text.size();) {
      meter.count(kSearchCost);
      const std::optional<std::string_view> match = matcher.find(text, start);
      if (!match) return;
      const size_t position = match->data() - text.data();
      start = keep(*match, tokens) ? position + match->size() : next_character(text, position);
    }
  }

  void split(const Regex::Matcher& separator, std::string_view text, Tokens& tokens, WorkMeter& meter) const {
    for (size_t start = 0; start < text.size();) {
      meter.count(kSearchCost);
      const std::optional<std::string_view> match = separator.find(text, start);
      const size_t position = match ? match->data() - text.data() : text.size();
      keep(text.substr(start, position - start), tokens);
      // A separator that matches nothing takes the character after it, as in ONNX Runtime.
      start = match && !match->empty() ? position + match->size() : next_character(text, position);
    }
  }

  /// Appends the token if it is long enough.
  bool keep(std::string_view token, Tokens& tokens) const {
    if (token.empty() || (shortest_ > 1 && std::ranges::count_if(token, begins_character) < shortest_))
      return false;
    tokens.push_back(token);
    return true;
  }

  Tensor padded(const std::vector<Tokens>& rows, Shape shape, ThreadPool& pool) const {
    int64_t width = 0;
    for (const Tokens& row : rows) width = std::max(width, std::ssize(row));
    if (width > 0 && marks_ends_) width += 2;
    shape.push_back(width);
    Tensor result(DType::kString, std::move(shape));
    if (width == 0) return result;
    auto* cells = result.data<std::string>();
    pool.for_ranges(std::ssize(rows), width * 20, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        std::string* next = cells + i * width;
        if (marks_ends_) *next++ = "\x02";
        next = std::ranges::copy(rows[i], next).out;
        if (marks_ends_) *next++ = "\x03";
        if (!padding_.empty()) std::fill(next, cells + (i + 1) * width, padding_);
      }
    });
    return result;
  }

  bool marks_ends_;
  std::string padding_;
  /// In characters.
  int64_t shortest_;
  bool has_separators_;
  /// None if each character is a token.
  std::list<Regex> regexes_;
};

const OpRegistration kRegistration{
    {"Tokenizer", make_op<Tokenizer>, {PrecisionRole::kKept}, kMicrosoftDomain}};

}  // namespace
}  // namespace sardonyx
