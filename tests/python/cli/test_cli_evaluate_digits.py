"""On classifiers trained on scikit-learn's digits, `evaluate` counts what ONNX Runtime gets right."""

import numpy as np
import onnx
import pytest
from onnx import helper

from cli_models import save_model
from labelled_data import counts, save_folders
from peer import run_peer

pytestmark = pytest.mark.slow

WORDS = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
# So few that both top-1 and top-5 have mistakes.
TRAINING = 150


@pytest.fixture(scope="module")
def digits():
    """Imports when called, since the quick tests run without scikit-learn."""
    from sklearn.datasets import load_digits

    features, truths = load_digits(return_X_y=True)
    return (features * 15).astype(np.uint8), truths


def peer_counts(scores, columns, truths):
    is_true = np.array(columns)[np.argsort(-scores, kind="stable")] == truths[:, None]
    top1, top5 = int(is_true[:, :1].sum()), int(is_true[:, :5].sum())
    assert 0.7 * len(truths) < top1 < top5 < len(truths)
    return len(truths), top1, top5


@pytest.mark.parametrize("labels", [np.arange(10), WORDS], ids=["numbers", "words"])
@pytest.mark.parametrize("has_zip_map", [True, False])
def test_a_converted_model_on_an_npz(cli, digits, labels, has_zip_map):
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression

    x, y = digits[0].astype(np.float32) / 255, labels[digits[1]]
    trained = LogisticRegression(max_iter=1000).fit(x[:TRAINING], y[:TRAINING])
    model = to_onnx(trained, x[:1], target_opset={"": 18, "ai.onnx.ml": 3}, options={"zipmap": has_zip_map})
    onnx.save(model, "m.onnx")
    np.savez_compressed("digits.npz", X=x[TRAINING:], y=y[TRAINING:])
    _, scores = run_peer(model, {"X": x[TRAINING:]})
    if has_zip_map:
        scores = np.array([[row[label] for label in trained.classes_.tolist()] for row in scores])
    expected = peer_counts(scores, trained.classes_, y[TRAINING:])
    assert counts(cli.json("evaluate", "m.onnx", "digits.npz")) == [expected]


def test_a_network_and_its_optimized_form_on_class_folders(cli, digits):
    from sklearn.neural_network import MLPClassifier

    pixels, y = digits[0], WORDS[digits[1]]
    x = (pixels.astype(np.float32) / 255 - 0.25) / 0.5
    trained = MLPClassifier((32,), solver="lbfgs", random_state=0).fit(x[:TRAINING], y[:TRAINING])
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("MatMul", ["flat", "w0"], ["product"]),
        helper.make_node("Add", ["product", "b0"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "w1", "b1"], ["y"]),
    ]
    arrays = [array.astype(np.float32) for array in trained.coefs_ + trained.intercepts_]
    weights = dict(zip(["w0", "w1", "b0", "b1"], arrays, strict=True))
    save_model("m.onnx", nodes, {"x": ("n", 1, 8, 8)}, ["y"], weights)
    assert cli("optimize", "m.onnx", "optimized.onnx").status == 0
    data = save_folders(pixels[TRAINING:].reshape(-1, 8, 8), y[TRAINING:])
    (scores,) = run_peer("m.onnx", {"x": x[TRAINING:].reshape(-1, 1, 8, 8)})
    report = cli.json("evaluate", "m.onnx", "optimized.onnx", data, "--crop", 1, "--mean", 0.25, "--std", 0.5)
    assert counts(report) == [peer_counts(scores, trained.classes_, y[TRAINING:])] * 2
