"""The operators on strings."""

# ruff: noqa: SIM905 (patterns are easier to read without quotes around each)

import numpy as np
import pytest

from models import assert_at_every_level, assert_same, ints, node_model, run, run_node
from peer import run_peer


def strings(*values):
    return np.array(values, object)


def test_concat_broadcasts():
    result = run_node("StringConcat", [strings(["a"], ["é"]), strings("", "x")], dynamic=True)
    assert_same(result, [strings(["a", "ax"], ["é", "éx"])])


@pytest.mark.parametrize("delimiter", ["", " ", "ab"])
@pytest.mark.parametrize("maxsplit", [None, 0, 1])
def test_split_agrees_with_python(delimiter, maxsplit):
    texts = strings("", "   ", " a  b\tc ", "abab", "xaby€ab z")
    limit = -1 if maxsplit is None else maxsplit
    pieces = [
        text.split(delimiter, limit) if delimiter else text.strip().split(None, limit) for text in texts
    ]
    counts = ints(*map(len, pieces))
    padded = strings(*(row + [""] * (counts.max() - len(row)) for row in pieces))
    assert_same(
        run_node("StringSplit", [texts], outputs=2, delimiter=delimiter, maxsplit=maxsplit), [padded, counts]
    )


def normalize(words, **attributes):
    return run_node("StringNormalizer", [strings(*words)], dynamic=True, **attributes)[0].tolist()


def test_normalizer_knows_case_beyond_ascii_without_installed_locales():
    words = ["École", "ПРИВЕТ", "", "a\0b", "𐐀", "@AZ[`az{"]
    assert normalize(words, case_change_action="LOWER", locale="fr_FR") == [word.lower() for word in words]
    assert normalize(words, case_change_action="UPPER") == [word.upper() for word in words]
    assert normalize(words, stopwords=["éCOLE", "привет"]) == words[2:]
    assert normalize(words, stopwords=["éCOLE"], is_case_sensitive=1) == words


@pytest.mark.parametrize(
    ("locale", "lower", "upper"),
    [
        ("", "iiiıéß", "IIİIÉß"),  # noqa: RUF001
        ("C.UTF-8", "iiiıéß", "IIİIÉß"),  # noqa: RUF001
        ("C", "iiİıéß", "IIİıéß"),  # noqa: RUF001
        ("tr_TR.UTF-8", "iıiıéß", "İIİIÉß"),  # noqa: RUF001
        ("az", "iıiıéß", "İIİIÉß"),  # noqa: RUF001
    ],
)
def test_normalizer_pairs_letters_as_the_locale_does(locale, lower, upper):
    words = ["iIİıéß", "iI"]  # noqa: RUF001
    assert normalize(words, case_change_action="LOWER", locale=locale) == [lower, lower[:2]]
    assert normalize(words, case_change_action="UPPER", locale=locale) == [upper, upper[:2]]


@pytest.mark.parametrize("text", [b"\x80", b"a\xc3", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"])
def test_normalizer_refuses_what_is_not_utf8(text):
    with pytest.raises(Exception, match="not valid UTF-8"):
        normalize([text], case_change_action="UPPER")


def test_normalizer_leaves_one_empty_string_of_nothing():
    assert normalize([["a"]], stopwords=["a"]) == [[""]]
    assert normalize([]) == [""]
    with pytest.raises(Exception, match=r"\[C\] or \[1, C\]"):
        normalize([["a"], ["b"]])


TEXTS = strings(
    *["", "a", "A", "ab", "aab", "abab", "]", "-", "^", "\\", "a{", "a{,2}", "a.b", "a+b", "a b", "1", "_"],
    *["\n", "\r", "\v", "\0", "a\n", "é", "éé", "€", "😀", "\u2028", "٣"],
    *["P", "<", "(?<", "(?P<"],
)
PATTERNS = [
    *r". .. (?s).* \s \S [\S] [^\S\n] \w+ \W \d [^\d\W] []] [^]] [a-] [-a] [\^\\] [à-ü]+ [a[]+".split(),
    *r"[[:alpha:]]+ [[:word:]] [[:ascii:]] a{2}b a{1,}?b (ab){0,2} a{ a{,2} (a|ab)(b|) (a*)*b".split(),
    *r"(|a)+ (?P<name>a)b? (?i)a[B]? (?i)[^a] \Aa\z ^a$ a$\n a\b.\bb a\Bb \Qa+b\E a\.b".split(),
    *r"\x61 \x{1F600} \0 é+ | () \pL+ \p{Arabic} \141 [[:^digit:]] a(?i)B (?m)^a$\n (?i)É".split(),
    *r"(?<n>a)b? (?<n>a)[(?<]?b (?<n>[(?<]|_) (?<n>\Q(?<\E|a) (?<n>\(?<|a) (?<n>[](?<[:digit:](?<])".split(),
]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_regex_agrees_with_re2(pattern):
    model, feeds = node_model("RegexFullMatch", [TEXTS], opset=20, pattern=pattern)
    assert_same(run(model, feeds), run_peer(model, feeds))


@pytest.mark.parametrize(
    "pattern",
    [
        *r"(a)\1 (?=a)a (?<!a)b (?<n".split(),
        *r"a** *a (a a) [a [b-a] a{2,1} \x6 ((a?){999}){999}".split(),
        "(" * 9999,
        "(ab)cd*" * 110_000 + "\\pL{999}",
        "(a)*" * 999_999,
    ],
    ids=lambda pattern: pattern[:20],
)
def test_a_bad_pattern_is_an_error_and_is_not_logged(pattern, capfd):
    with pytest.raises(Exception, match="the pattern"):
        run_node("RegexFullMatch", [TEXTS], pattern=pattern)
    assert capfd.readouterr().err == ""


def test_regex_neither_recurses_nor_backtracks_on_long_texts():
    texts = strings("ab" * 200_000, "a" * 200 + "!")
    assert run_node("RegexFullMatch", [texts], pattern="(a+|b)*")[0].tolist() == [True, False]
    assert run_node("RegexFullMatch", [strings("aa")], pattern="(a?){1000}")[0].tolist() == [True]


TOKENIZER = {"domain": "com.microsoft", "opset": 21, "mark": 0, "mincharnum": 1, "pad_value": "#"}
SENTENCES = strings(["Hello,  wide world", ""], ["a;b é€ 😀😀,", " \n"], ["naïve 日本語 x\0y", "aab ab++]"])


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "mode",
    [
        {"separators": [""]},
        {"tokenexp": "."},
        *({"separators": separators} for separators in ([" "], ["[,;]", r"\s+"], ["é|é€"], [r"\b"], ["$"])),
        *({"tokenexp": token} for token in (r"\w+", r"\pL+", "a|aa|aab", "a*", "^.", r"\b\w\w+\b", "q")),
        *({"tokenexp": run} for run in (r"\S+", "[a-zï]+", "[^a ]", r"[\],]+", ".+", "é", "[]a]+", "[a][b]")),
        {"separators": [r"\+", r"\W"]},
        {"tokenexp": r"\+"},
        {"separators": [" "], "mincharnum": 3},
        {"tokenexp": r"\S{1,3}", "mincharnum": 3},
    ],
    ids=str,
)
def test_tokenizer_agrees_with_onnx_runtime(mode, mark):
    for texts, dynamic in ((SENTENCES, False), (SENTENCES.ravel(), True)):
        model, feeds = node_model("Tokenizer", [texts], dynamic=dynamic, **TOKENIZER | mode | {"mark": mark})
        assert_at_every_level(model, feeds, run_peer(model, feeds))


@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 2), (2,)])
@pytest.mark.parametrize("dynamic", [False, True])
def test_tokenizer_without_text(shape, dynamic):
    arguments = TOKENIZER | {"tokenexp": "a", "mark": 1}
    model, feeds = node_model("Tokenizer", [np.full(shape, "", object)], dynamic=dynamic, **arguments)
    assert_at_every_level(model, feeds, run_peer(model, feeds))


def test_tokenizer_on_several_threads():
    texts = strings(*(f"line {i} " * (i % 9) for i in range(3000)))
    model, feeds = node_model("Tokenizer", [texts], tokenexp=r"\w+", **TOKENIZER)
    assert_same(run(model, feeds, threads=3), run_peer(model, feeds))


@pytest.mark.parametrize(
    ("texts", "mode", "message"),
    [
        (strings(b"a\xff"), {"tokenexp": "."}, "UTF-8"),
        (strings([["a"]]), {"tokenexp": "."}, r"\[N, C\]"),
        (ints(1), {"tokenexp": "."}, "must be strings"),
        (strings("a"), {}, "'separators' and 'tokenexp'"),
        (strings("a"), {"separators": ["("]}, "the pattern"),
        (strings("a"), {"tokenexp": "a", "mincharnum": 0}, "mincharnum"),
    ],
)
def test_tokenizer_names_what_is_wrong(texts, mode, message):
    with pytest.raises(Exception, match=message):
        run_node("Tokenizer", [texts], **TOKENIZER | mode)


GRAMS = {
    "pool_int64s": [1, 2, 1, 2, 2, 2, 1, 2, 1],
    "ngram_counts": [0, 2, 6],
    "ngram_indexes": [0, 1, 2, 3, 4],
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 2,
    "mode": "TF",
}


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest"), [(1, 1), (1, 3), (2, 2), (3, 3)])
def test_tfidf_counts_skip_grams(mode, shortest, longest):
    x = np.random.default_rng(0).integers(0, 3, (4, 12), np.int32)
    changes = {
        "mode": mode,
        "min_gram_length": shortest,
        "max_gram_length": longest,
        "weights": [0.5, 1, 2, 3, 4],
    }
    assert_at_every_level(*node_model("TfIdfVectorizer", [x], dynamic=True, **GRAMS | changes))


def test_tfidf_weights_follow_the_pool():
    changes = {"pool_int64s": None, "pool_strings": ["a", "b"], "ngram_counts": [0], "ngram_indexes": [2, 0]}
    arguments = GRAMS | changes | {"mode": "TFIDF", "weights": [10.0, 1.0], "max_skip_count": 2**63 - 1}
    assert_same(
        run_node("TfIdfVectorizer", [strings("a", "b", "?", "a")], **arguments), [np.float32([1, 0, 20])]
    )
    assert_same(run_node("TfIdfVectorizer", [strings()], **arguments), [np.float32([0, 0, 0])])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ngram_counts": [0, 2, 10]}, "within the pool"),
        ({"ngram_counts": [0, 2, 5]}, "in the middle"),
        ({"ngram_indexes": [0, 1]}, "5 n-grams"),
        ({"weights": [1.0]}, "1 'weights'"),
    ],
)
def test_tfidf_rejects_malformed_pools(changes, message):
    with pytest.raises(Exception, match=message):
        run_node("TfIdfVectorizer", [ints(1)], **GRAMS | changes)
