"""Models that skl2onnx converts give ONNX Runtime's answers."""

import importlib

import numpy as np
import pytest

from models import assert_same, normal, run
from peer import run_peer

pytestmark = pytest.mark.slow

X = normal(0, 300, 5)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + normal(1, 300) / 2


def convert(name, settings, x, y, **arguments):
    """Imports when called, since the quick tests run without scikit-learn."""
    from skl2onnx import to_onnx

    module, kind = name.split(".")
    np.random.seed(0)
    estimator = getattr(importlib.import_module(f"sklearn.{module}"), kind)(**settings).fit(x[:200], y[:200])
    return to_onnx(estimator, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}, **arguments)


def check(model, x):
    assert_same(run(model, {"X": x}), run_peer(model, {"X": x}), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("labels", [[3, 8], ["a", "b"], ["a", "b", "c", "d"]], ids=str)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tree.DecisionTreeClassifier", {}),
        ("ensemble.RandomForestClassifier", {"n_estimators": 9}),
        ("ensemble.GradientBoostingClassifier", {"n_estimators": 10}),
        ("ensemble.HistGradientBoostingClassifier", {"max_iter": 10}),
        ("ensemble.AdaBoostClassifier", {"n_estimators": 5}),
        ("linear_model.LogisticRegression", {}),
        ("linear_model.RidgeClassifier", {}),
        ("naive_bayes.GaussianNB", {}),
        ("neighbors.KNeighborsClassifier", {}),
        ("svm.LinearSVC", {}),
        ("svm.SVC", {"kernel": "poly"}),
        ("svm.SVC", {"probability": True}),
        ("svm.NuSVC", {"kernel": "sigmoid", "probability": True}),
    ],
    ids=str,
)
def test_classifier(name, settings, labels):
    y = np.array(labels)[SIGNAL.argsort().argsort() * len(labels) // len(SIGNAL)]
    has_zip_map = name != "svm.LinearSVC"
    check(convert(name, settings, X, y, options={"zipmap": False} if has_zip_map else None), X)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ensemble.ExtraTreesRegressor", {"n_estimators": 10}),
        ("ensemble.GradientBoostingRegressor", {"n_estimators": 10}),
        ("ensemble.HistGradientBoostingRegressor", {"max_iter": 10}),
        ("ensemble.IsolationForest", {"n_estimators": 3}),
        ("linear_model.LinearRegression", {}),
        ("svm.SVR", {}),
        ("svm.LinearSVR", {}),
        ("svm.OneClassSVM", {"nu": 0.3, "tol": 0.1}),
        ("preprocessing.Binarizer", {}),
        ("preprocessing.KBinsDiscretizer", {"encode": "onehot-dense"}),
        ("preprocessing.Normalizer", {"norm": "l1"}),
        ("preprocessing.RobustScaler", {}),
    ],
    ids=str,
)
def test_regressor_or_transformer(name, settings):
    check(convert(name, settings, X, SIGNAL), X[200:])


TEXTS = np.array(
    [
        ["The quick brown fox, and the lazy dog."],
        ["Über den Wolken muß die Freiheit wohl grenzenlos sein"],
        ["Съешь же ещё этих мягких булок, the fox said"],
        ["日本語の テキスト 😀 naïve café"],
        ["the dog; THE DOG!  the\tend"],
        ["?"],
    ],
    object,
)


def uses(model, op_type):
    return any(node.op_type == op_type for node in model.graph.node)


@pytest.mark.parametrize("kind", ["CountVectorizer", "TfidfVectorizer"])
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"ngram_range": (1, 2), "stop_words": ["the"]}, {"tokenexp": r"[\pL\pN_]{2,}"}),
        ({"lowercase": False}, {"separators": [" ", "[,.;!]"]}),
        ({"analyzer": "char", "ngram_range": (1, 3)}, {}),
    ],
    ids=str,
)
def test_text_pipeline(kind, settings, options):
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction import text
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    vectorizer, classifier = getattr(text, kind)(**settings), LogisticRegression()
    pipeline = make_pipeline(vectorizer, classifier).fit(TEXTS.ravel(), [0, 1, 2, 0, 1, 2])
    model = to_onnx(
        pipeline,
        initial_types=[("X", StringTensorType([None, 1]))],
        target_opset={"": 18, "ai.onnx.ml": 3},
        # ONNX Runtime's usual locale may not be installed.
        options={id(vectorizer): options | {"locale": "C.UTF-8"}, id(classifier): {"zipmap": False}},
    )
    assert uses(model, "Tokenizer")
    for texts in (TEXTS, TEXTS[2:3], TEXTS[-1:]):
        check(model, texts)


def test_feature_hasher():
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction import FeatureHasher

    words = np.array([["a", "red"], ["café", "日本語"], ["a", "a"]], object)
    hasher = FeatureHasher(n_features=16, input_type="string", dtype=np.float32).fit(words)
    model = to_onnx(hasher, initial_types=[("X", StringTensorType([None, 2]))], target_opset=18)
    assert uses(model, "MurmurHash3")
    check(model, words)
    assert_same(run(model, {"X": words}), [hasher.transform(words).toarray()])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("neighbors.KNeighborsRegressor", {}),
        ("neighbors.KNeighborsRegressor", {"weights": "distance"}),
        ("gaussian_process.GaussianProcessRegressor", {"alpha": 0.1, "optimizer": None}),
    ],
    ids=str,
)
def test_distances_in_one_node(name, settings, dtype):
    x = X.astype(dtype)
    model = convert(name, settings, x, SIGNAL, options={"optim": "cdist"})
    assert uses(model, "CDist")
    check(model, x[200:])
