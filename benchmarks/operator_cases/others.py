"""Signals, control flow, sequences, random numbers, text and classical machine learning."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from operator_cases.arrays import Free, below, between, flags, floats, weights, words
from operator_cases.case import ML, Case, formula, node

SAMPLES = Free(5000)
FEATURES = 24
STEPS = Free(300)
VOCABULARY = [f"word{number}" for number in range(1000)]
# Only the types and shapes of random results can be compared.
ANY_VALUES = math.inf


def signals() -> Iterator[Case]:
    for lines, length in [(Free(200), 512), (Free(50), 400), (Free(4000), 16), (1, Free(65_536)), (4, 1009)]:
        yield node("DFT", floats(lines, length, 1), onesided=1)
    yield node("DFT", floats(Free(100), 1024, 2), inverse=1)
    yield node("DFT", floats(8, 64, Free(64), 2), None, 1)
    yield node("DFT", floats(Free(100), 256, 2, dtype="float64"))
    yield from (node("STFT", floats(1, 16_000, 1), 160, weights(length)) for length in [400, 512])
    # A length that is fed keeps the result from being folded.
    for op_type in ["HannWindow", "HammingWindow", "BlackmanWindow"]:
        yield node(op_type, between(1024, 1025, dtype="int64"))
    yield node("MelWeightMatrix", between(80, 81, dtype="int64"), 512, 16_000, 20.0, 7600.0)


def control() -> Iterator[Case]:
    yield formula(
        "Loop",
        """y0 = Loop <body = step (int64 i, bool go, float[1,64] h) => (bool on, float[1,64] next) {
            on = Identity(go) mixed = MatMul(h, x2) next = Tanh(mixed) }> (x0, , x1)""",
        STEPS,
        floats(1, 64),
        weights(64, 64),
    )
    yield formula(
        "Scan",
        """last, y0 = Scan <num_scan_inputs = 1,
            body = step (float[64] sum, float[64] row) => (float[64] next, float[64] seen) {
                next = Add(sum, row) seen = Relu(next) }> (x0, x1)""",
        floats(64),
        floats(STEPS, 64),
    )
    yield formula(
        "If",
        """y0 = If <then_branch = yes () => (float[N,256] a) { a = Relu(x1) },
            else_branch = no () => (float[N,256] b) { b = Neg(x1) }> (x0)""",
        flags(),
        floats(STEPS, 256),
    )
    yield formula(
        "SequenceInsert in a Loop",
        """none = SequenceEmpty()
        rows = Loop <body = step (int64 i, bool go, seq(float[64]) old) => (bool on, seq(float[64]) new) {
            on = Identity(go) row = Gather(x1, i) new = SequenceInsert(old, row) }> (x0, , none)
        y0 = ConcatFromSequence <axis = 0, new_axis = 1> (rows)""",
        STEPS,
        floats(STEPS, 64),
    )
    rows = floats(STEPS, 256)
    yield formula("SplitToSequence", "s = SplitToSequence(x0) y0 = ConcatFromSequence <axis = 1> (s)", rows)
    yield formula(
        "SequenceMap",
        """s = SplitToSequence(x0)
        t = SequenceMap <body = each (float[1,256] row) => (float[1,256] kept) { kept = Relu(row) }> (s)
        y0 = ConcatFromSequence <axis = 0> (t)""",
        rows,
    )
    yield formula(
        "SequenceAt",
        """s = SequenceConstruct(x0, x0, x0) t = SequenceErase(s) u = SequenceErase(t)
        n = SequenceLength(u) y0 = SequenceAt(t, n)""",
        rows,
    )
    yield formula(
        "Optional",
        """o = Optional(x0) has = OptionalHasElement(o) item = OptionalGetElement(o)
        zero = Constant <value = float {0}> () y0 = Where(has, item, zero)""",
        rows,
    )


def random_numbers() -> Iterator[Case]:
    for op_type in ["RandomNormal", "RandomUniform"]:
        yield node(op_type, shape=[4, 64, 64], tolerance=ANY_VALUES)
    for op_type in ["RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial"]:
        yield node(op_type, between(0, 1, Free(100), 1000), tolerance=ANY_VALUES)
    yield node("Multinomial", floats(Free(16), 1000), sample_size=500, tolerance=ANY_VALUES)
    yield node("Dropout", floats(Free(100), 1000), 0.1, np.True_, tolerance=ANY_VALUES)


def text() -> Iterator[Case]:
    yield node("StringConcat", words(SAMPLES), words(SAMPLES))
    yield node("StringSplit", words(Free(500), length=12), outputs=2)
    yield node("StringNormalizer", words(SAMPLES), case_change_action="UPPER", locale="C")
    yield node("RegexFullMatch", words(SAMPLES), pattern="[a-z]+[0-4]+")
    yield node("Equal", words(SAMPLES), words(SAMPLES))
    grams = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0]}
    pool = {"pool_strings": VOCABULARY, "ngram_indexes": list(range(len(VOCABULARY)))}
    yield node("TfIdfVectorizer", words(Free(100), 50), mode="TF", **grams, **pool)


def numbers(count: int) -> list[float]:
    return np.random.default_rng(count).normal(0, 0.3, count).tolist()


def forest(prefix: str, targets: int, trees: int = 50, depth: int = 6) -> dict[str, Any]:
    """The attributes of full binary trees, each of which adds to one target."""
    size, branches = 2 ** (depth + 1) - 1, 2**depth - 1
    nodes = [(tree, place) for tree in range(trees) for place in range(size)]
    leaves = [(tree, place) for tree, place in nodes if place >= branches]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [place for _, place in nodes],
        "nodes_featureids": [(tree + 7 * place) % FEATURES for tree, place in nodes],
        "nodes_modes": ["BRANCH_LEQ" if place < branches else "LEAF" for _, place in nodes],
        "nodes_values": numbers(len(nodes)),
        "nodes_truenodeids": [2 * place + 1 if place < branches else 0 for _, place in nodes],
        "nodes_falsenodeids": [2 * place + 2 if place < branches else 0 for _, place in nodes],
        f"{prefix}_treeids": [tree for tree, _ in leaves],
        f"{prefix}_nodeids": [place for _, place in leaves],
        f"{prefix}_ids": [tree % targets for tree, _ in leaves],
        f"{prefix}_weights": numbers(len(leaves)),
    }


def machine_learning() -> Iterator[Case]:
    def step(op_type: str, *inputs: Any, **attributes: Any) -> Case:
        return node(op_type, *inputs, domain=ML, **attributes)

    table, classes = floats(SAMPLES, FEATURES), [0, 1, 2]
    yield step("Scaler", table, offset=numbers(FEATURES), scale=numbers(FEATURES))
    yield step("Normalizer", table, norm="L2")
    yield step("Binarizer", table, threshold=0.5)
    yield step("Imputer", table, imputed_value_floats=numbers(FEATURES), replaced_value_float=math.nan)
    yield step("ArrayFeatureExtractor", table, [3, 1, 17, 8, 9])
    yield step("FeatureVectorizer", table, table, inputdimensions=[FEATURES] * 2)
    yield step("OneHotEncoder", below(30, SAMPLES, 1), cats_int64s=list(range(30)))
    codes = list(range(len(VOCABULARY)))
    yield step("LabelEncoder", words(SAMPLES), keys_strings=VOCABULARY, values_int64s=codes)
    yield step("LabelEncoder", below(1000, SAMPLES), keys_int64s=codes, values_floats=numbers(len(codes)))
    yield step("CategoryMapper", words(SAMPLES), cats_strings=VOCABULARY, cats_int64s=codes)
    yield step("ZipMap", floats(Free(1000), 3), classlabels_int64s=classes)
    yield step("LinearRegressor", table, coefficients=numbers(FEATURES), intercepts=[0.5])
    linear = {"coefficients": numbers(3 * FEATURES), "intercepts": [0.5, 0, 1], "classlabels_ints": classes}
    yield step("LinearClassifier", table, **linear, post_transform="SOFTMAX", outputs=2)
    machine = {
        "kernel_type": "RBF",
        "kernel_params": [0.05, 0, 3],
        "support_vectors": numbers(200 * FEATURES),
        "coefficients": numbers(200),
        "rho": [0.25],
    }
    few = floats(Free(500), FEATURES)
    yield step("SVMRegressor", few, **machine, n_supports=200)
    yield step(
        "SVMClassifier", few, **machine, vectors_per_class=[100, 100], classlabels_ints=[0, 1], outputs=2
    )
    regressor, classifier = forest("target", 1), forest("class", 3)
    for rows in [floats(1, FEATURES), few]:
        yield step("TreeEnsembleRegressor", rows, **regressor, n_targets=1)
        yield step("TreeEnsembleClassifier", rows, **classifier, classlabels_int64s=classes, outputs=2)


def cases() -> list[Case]:
    return [*signals(), *control(), *random_numbers(), *text(), *machine_learning()]
