// RegexFullMatch, on the standard library's engine.

#include <algorithm>
#include <regex>

#include "ops/core/registry.h"
#include "ops/text/unicode.h"

namespace sardonyx {
namespace {

/// Rewrites RE2's syntax as ECMAScript's. The two read much of the same text differently, so everything that
/// is passed on is spelled out here, and what is not known here is an error.
class Translator {
 public:
  explicit Translator(const std::string& pattern)
      : pattern_(pattern), wide_(decode_utf8(pattern)), rest_(wide_) {
    const size_t end = rest_.starts_with(L"(?") ? rest_.find_first_not_of(L"is", 2) : 2;
    if (end > 2 && end < rest_.size() && rest_[end] == ')') {
      ignores_case_ = rest_.substr(0, end).find('i') != kNone;
      dot_takes_newline_ = rest_.substr(0, end).find('s') != kNone;
      rest_.remove_prefix(end + 1);
    }
    while (!rest_.empty()) translate_item();
    check(sizes_.size() == 1, "a group is not closed");
  }

  const std::wstring& result() const { return out_; }
  bool ignores_case() const { return ignores_case_; }

 private:
  static constexpr size_t kNone = std::wstring_view::npos;
  /// The engine recurses over a pattern's items, with repetitions written out.
  static constexpr int64_t kMostItems = 4000;
  static constexpr size_t kDeepest = 100;

  void check(bool condition, std::string_view problem) const {
    require(condition, "the pattern '{}' is not valid: {}", pattern_, problem);
  }
  void support(bool condition, std::string_view feature) const {
    if (!condition)
      fail(ErrorCode::kNotImplemented, "the pattern '{}' uses {}, which is not supported", pattern_, feature);
  }

  bool accept(std::wstring_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }
  wchar_t take() {
    check(!rest_.empty(), "it ends too early");
    const wchar_t next = rest_.front();
    rest_.remove_prefix(1);
    return next;
  }
  /// Up to `most` digits, or nothing if there are none.
  std::optional<int64_t> take_number(int base, size_t most) {
    const std::wstring_view digits = base == 16   ? L"0123456789abcdefABCDEF"
                                     : base == 10 ? L"0123456789"
                                                  : L"01234567";
    const std::wstring number(rest_.substr(0, std::min(rest_.find_first_not_of(digits), most)));
    if (number.empty()) return std::nullopt;
    rest_.remove_prefix(number.size());
    return std::stoll(number, nullptr, base);
  }

  /// Accounts for something that a repetition may follow, or with `size` 0, that none may.
  void count_item(int64_t size) {
    last_size_ = size;
    sizes_.back() += std::max<int64_t>(size, 1);
    support(sizes_.back() <= kMostItems, "too many items, counting repetitions");
  }
  void emit(std::wstring_view text, int64_t size = 1) {
    out_ += text;
    count_item(size);
  }

  std::wstring literal(wchar_t letter) const {
    support(letter < 128 || !ignores_case_, "(?i) with letters beyond ASCII");
    if (letter >= 128) return {letter};
    constexpr std::wstring_view kHex = L"0123456789abcdef";
    return {'\\', 'x', kHex[letter / 16], kHex[letter % 16]};
  }

  /// The members of \d, \s, \w or their opposites, as they are written between brackets.
  std::optional<std::wstring> take_class_escape() {
    if (accept(L"\\s")) return LR"(\t\n\f\r )";
    if (accept(L"\\S")) return L"\\x00-\\x08\\x0b\\x0e-\\x1f!-\U0010ffff";
    for (const wchar_t* escape : {L"\\d", L"\\D", L"\\w", L"\\W"}) {
      if (accept(escape)) return escape;
    }
    return std::nullopt;
  }

  wchar_t take_character() {
    if (!accept(L"\\")) return take();
    if (rest_.starts_with('0')) return static_cast<wchar_t>(*take_number(8, 3));
    const wchar_t letter = take();
    if (const size_t i = std::wstring_view(L"afnrtv").find(letter); i != kNone) return L"\a\f\n\r\t\v"[i];
    if (letter == 'x') {
      const bool is_braced = accept(L"{");
      const size_t before = rest_.size();
      const auto code = take_number(16, is_braced ? 8 : 2);
      check(code && *code <= 0x10ffff && (is_braced ? accept(L"}") : before - rest_.size() == 2),
            "\\x is not followed by a character code");
      return static_cast<wchar_t>(*code);
    }
    support(letter < 128 && !std::isalnum(letter, std::locale::classic()), "\\" + encode_utf8({&letter, 1}));
    return letter;
  }

  void translate_brackets() {
    std::wstring text = accept(L"^") ? L"[^" : L"[";
    do {
      if (const auto members = take_class_escape()) {
        text += *members;
      } else if (const size_t end = rest_.find(L":]", 2); rest_.starts_with(L"[:") && end != kNone) {
        const std::wstring_view name = rest_.substr(0, end + 2);
        rest_.remove_prefix(name.size());
        text += name == L"[:word:]" ? L"\\w" : name == L"[:ascii:]" ? LR"(\x00-\x7f)" : name;
      } else {
        text += literal(take_character());
        if (!rest_.starts_with(L"-]") && accept(L"-")) text += L"-" + literal(take_character());
      }
    } while (!accept(L"]"));
    emit(text + L"]");
  }

  void open_group() {
    support(!rest_.starts_with(L"?<=") && !rest_.starts_with(L"?<!"), "a look-behind");
    if (accept(L"?P<") || accept(L"?<")) {
      while (!accept(L">")) take();
    } else if (!accept(L"?:")) {
      support(!rest_.starts_with('?'), "a look-ahead, or flags other than a leading (?i) or (?s)");
    }
    support(sizes_.size() < kDeepest, "groups nested too deeply");
    emit(L"(?:", 0);
    sizes_.push_back(0);
  }

  void close_group() {
    check(sizes_.size() > 1, "a group is not opened");
    const int64_t size = sizes_.back() + 1;
    sizes_.pop_back();
    emit(L")", size);
  }

  /// Passes on *, +, ? or a count in braces, if one is next. Other braces are plain characters.
  bool translate_repetition() {
    const std::wstring_view start = rest_;
    int64_t copies = 1;
    if (!accept(L"*") && !accept(L"+") && !accept(L"?")) {
      const auto least = accept(L"{") ? take_number(10, 9) : std::nullopt;
      const auto most = least && accept(L",") ? take_number(10, 9) : least;
      if (!least || !accept(L"}")) {
        rest_ = start;
        return false;
      }
      copies = std::max<int64_t>({*least, most.value_or(0), 1});
    }
    check(last_size_ > 0, "a repetition has nothing to repeat");
    sizes_.back() += (copies - 1) * last_size_;
    emit(start.substr(0, start.size() - rest_.size()), 0);
    // Laziness cannot change whether the whole text matches.
    accept(L"?");
    return true;
  }

  void translate_item() {
    if (translate_repetition()) return;
    if (accept(L"(")) return open_group();
    if (accept(L")")) return close_group();
    if (accept(L"[")) return translate_brackets();
    if (accept(L"|")) return emit(L"|", 0);
    if (accept(L".")) return emit(dot_takes_newline_ ? LR"([\d\D])" : LR"([^\n])");
    if (accept(L"^") || accept(L"\\A")) return emit(L"(?:^)");
    if (accept(L"$") || accept(L"\\z")) return emit(L"(?:$)");
    if (accept(L"\\b")) return emit(LR"((?:\b))");
    if (accept(L"\\B")) return emit(LR"((?:\B))");
    if (accept(L"\\Q")) {
      while (!rest_.empty() && !accept(L"\\E")) emit(literal(take()));
      return;
    }
    const auto members = take_class_escape();
    emit(members ? L"[" + *members + L"]" : literal(take_character()));
  }

  std::string pattern_;
  std::wstring wide_;
  std::wstring_view rest_;
  std::wstring out_;
  bool ignores_case_ = false;
  bool dot_takes_newline_ = false;
  /// The number of items in each group that is open.
  Ints sizes_{0};
  int64_t last_size_ = 0;
};

class RegexFullMatch final : public Op {
 public:
  explicit RegexFullMatch(AttributeReader& attributes) {
    const auto pattern = attributes.get<std::string>("pattern");
    const Translator translator(pattern);
    auto flags = std::regex::ECMAScript | std::regex::nosubs;
#ifdef __GLIBCXX__
    // Follows all alternatives at once. Otherwise this library recurses for each character of the text.
    flags |= std::regex_constants::__polynomial;
#endif
    if (translator.ignores_case()) flags |= std::regex::icase;
    // RE2's classes of characters are ASCII, whatever the process's locale.
    regex_.imbue(std::locale::classic());
    try {
      regex_.assign(translator.result(), flags);
    } catch (const std::regex_error& error) {
      fail("the pattern '{}' cannot be used: {}", pattern, error.what());
    }
  }

  void infer(ShapeContext& context) const override {
    context.set_dtype(0, DType::kBool);
    context.set_shape(0, context.shape(0));
  }

  void compute(KernelContext& context) const override {
    const auto* texts = context.input(0).data<std::string>();
    bool* out = context.output().data<bool>();
    context.pool().for_ranges(context.output().size(), 10000, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const std::wstring text = decode_utf8(texts[i]);
        out[i] = std::regex_match(text, regex_);
      }
    });
  }

 private:
  std::wregex regex_;
};

const OpRegistration kRegistration{{"RegexFullMatch", make_op<RegexFullMatch>}};

}  // namespace
}  // namespace sardonyx
