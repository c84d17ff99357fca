// Joining, splitting and normalising strings.

#include <algorithm>
#include <unordered_set>

#include "base/copy.h"
#include "ops/core/registry.h"
#include "ops/text/unicode.h"

namespace sardonyx {
namespace {

class StringConcat final : public Op {
 public:
  void infer(ShapeContext& context) const override {
    context.set_shape(0, broadcast_shapes(context.shape(0), context.shape(1)));
  }

  void compute(KernelContext& context) const override {
    Tensor& output = context.output();
    const Tensor heads = broadcast_to(context.input(0), output.shape());
    const Tensor tails = broadcast_to(context.input(1), output.shape());
    std::ranges::transform(heads.values<std::string>(), tails.values<std::string>(),
                           output.data<std::string>(), std::plus{});
  }
};

class StringSplit final : public Op {
 public:
  explicit StringSplit(AttributeReader& attributes)
      : delimiter_(attributes.get<std::string>("delimiter", "")),
        most_splits_(attributes.get<int64_t>("maxsplit", -1)) {}

  void infer(ShapeContext& context) const override {
    context.set_dtype(1, DType::kInt64);
    Dims shape = context.shape(0);
    context.set_shape(1, shape);
    shape.push_back(Dim::unknown());
    context.set_shape(0, shape);
  }

  void compute(KernelContext& context) const override {
    const Tensor& input = context.input(0);
    std::vector<std::string_view> pieces;
    Ints counts;
    int64_t widest = 0;
    for (const std::string& text : input.values<std::string>()) {
      counts.push_back(split(text, pieces));
      widest = std::max(widest, counts.back());
    }
    Shape shape = input.shape();
    shape.push_back(widest);
    Tensor padded(DType::kString, shape);
    auto piece = pieces.begin();
    for (int64_t i = 0; i < input.size(); piece += counts[i++]) {
      std::copy_n(piece, counts[i], padded.data<std::string>() + i * widest);
    }
    context.set_output(0, padded);
    context.set_output(1, Tensor::of(input.shape(), counts));
  }

 private:
  /// Appends the pieces and returns their number.
  int64_t split(std::string_view text, std::vector<std::string_view>& pieces) const {
    if (delimiter_.empty()) return split_at_spaces(text, pieces);
    for (int64_t splits = 0;; ++splits) {
      const size_t end = splits == most_splits_ ? std::string_view::npos : text.find(delimiter_);
      pieces.push_back(text.substr(0, end));
      if (end == std::string_view::npos) return splits + 1;
      text.remove_prefix(end + delimiter_.size());
    }
  }

  int64_t split_at_spaces(std::string_view text, std::vector<std::string_view>& pieces) const {
    const auto is_space = [](char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); };
    while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
    int64_t count = 0;
    for (auto rest = text.begin(); rest != text.end(); ++count) {
      const auto start = std::find_if_not(rest, text.end(), is_space);
      rest = count == most_splits_ ? text.end() : std::find_if(start, text.end(), is_space);
      pieces.emplace_back(start, rest);
    }
    return count;
  }

  std::string delimiter_;
  /// Negative for no limit.
  int64_t most_splits_;
};

class StringNormalizer final : public Op {
 public:
  explicit StringNormalizer(AttributeReader& attributes)
      : alphabet_(alphabet_of_locale(attributes.get<std::string>("locale", ""))),
        result_case_(attributes.choice<Case>(
            "case_change_action", {{"NONE", Case::kSame}, {"LOWER", Case::kLower}, {"UPPER", Case::kUpper}})),
        compared_case_(attributes.get<bool>("is_case_sensitive", false) ? Case::kSame : Case::kLower) {
    for (const std::string& word : attributes.get<std::vector<std::string>>("stopwords", {})) {
      stop_words_.insert(in_case(word, compared_case_));
    }
  }

  void infer(ShapeContext& context) const override {
    Dims shape = context.shape(0);
    require(shape.size() == 1 || (shape.size() == 2 && may_equal(shape[0], 1)),
            "the input must have the shape [C] or [1, C]");
    shape.back() = stop_words_.empty() ? max(shape.back(), 1) : Dim::unknown();
    context.set_shape(0, shape);
  }

  void compute(KernelContext& context) const override {
    std::vector<std::string> words;
    for (const std::string& word : context.input(0).values<std::string>()) {
      if (stop_words_.empty() || !stop_words_.contains(in_case(word, compared_case_))) {
        words.push_back(in_case(word, result_case_));
      }
    }
    if (words.empty()) words.emplace_back();
    Shape shape = context.input(0).shape();
    shape.back() = std::ssize(words);
    context.set_output(0, Tensor::of(shape, words));
  }

 private:
  enum class Case { kSame, kLower, kUpper };

  std::string in_case(const std::string& text, Case wanted) const {
    if (wanted == Case::kSame) return text;
    return wanted == Case::kLower ? lower_case(text, alphabet_) : upper_case(text, alphabet_);
  }

  Alphabet alphabet_;
  Case result_case_;
  Case compared_case_;
  std::unordered_set<std::string> stop_words_;
};

const OpRegistration kRegistration{
    {"StringConcat", make_op<StringConcat>, {PrecisionRole::kKept}},
    {"StringNormalizer", make_op<StringNormalizer>, {PrecisionRole::kKept}},
    {"StringSplit", make_op<StringSplit>, {PrecisionRole::kKept}},
};

}  // namespace
}  // namespace sardonyx
