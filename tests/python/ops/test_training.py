"""Losses and optimisers."""

import numpy as np
import pytest

from models import assert_at_every_level, assert_same, ints, node_model, normal, reference, run_node

TRAINING = "ai.onnx.preview.training"


@pytest.mark.parametrize("op_type", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses_with_weights_and_ignored_targets(op_type, reduction):
    targets = np.array([[0, -100], [2, 1]], np.int32)
    inputs = [normal(0, 2, 3, 2), targets, np.float32([0.5, 1, 2])]
    assert_at_every_level(*node_model(op_type, inputs, dynamic=True, reduction=reduction, ignore_index=-100))


def test_an_ignored_sample_may_hold_anything():
    scores = np.float32([[-np.inf, np.nan], [-1, -2]])
    assert_same(run_node("NegativeLogLikelihoodLoss", [scores, ints(0, 1)], ignore_index=0), [np.float32(2)])


def test_cross_entropy_of_extreme_scores():
    loss, logs = run_node("SoftmaxCrossEntropyLoss", [np.float16([[0, 1000]]), ints(0)], outputs=2)
    assert_same([loss, logs], [np.float16(1000), np.float16([[-1000, 0]])])


def test_loss_of_no_samples():
    inputs = [normal(0, 0, 3), ints()]
    assert_same(run_node("NegativeLogLikelihoodLoss", inputs, reduction="sum"), [np.float32(0)])
    assert_same(run_node("NegativeLogLikelihoodLoss", inputs), [np.float32("nan")])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([ints(0, 3)], "target 3 is outside"),
        ([ints(0, -1)], "target -1 is outside"),
        ([ints(0)], r"targets must have the shape \[2\]"),
        ([ints(0, 1), normal(0, 2)], "each of the 3 classes"),
    ],
)
def test_bad_targets(inputs, message):
    with pytest.raises(Exception, match=message):
        run_node("NegativeLogLikelihoodLoss", [normal(0, 2, 3), *inputs])


@pytest.mark.parametrize("steps", [0, 3])
@pytest.mark.parametrize(
    ("op_type", "states", "attributes"),
    [
        ("Adagrad", 1, {"decay_factor": 0.5}),
        ("Adam", 2, {"norm_coefficient_post": 0.1}),
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.5, "mode": "standard"}),
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.5, "mode": "nesterov"}),
    ],
)
def test_optimizers_on_two_tensors(op_type, states, attributes, steps):
    tensors = [abs(normal(seed, *shape)) for seed in range(2 + states) for shape in [(2, 3), (4,)]]
    inputs = [np.float32(0.1), steps, *tensors]
    arguments = {"outputs": 2 + 2 * states, "domain": TRAINING, "norm_coefficient": 0.01, "dynamic": True}
    model, feeds = node_model(op_type, inputs, **arguments, **attributes)
    assert_at_every_level(model, feeds, [np.float32(value) for value in reference(model, feeds)])
    with pytest.raises(Exception, match=f"each tensor needs {2 + states} inputs"):
        run_node(op_type, inputs[:-1], **arguments, **attributes)
