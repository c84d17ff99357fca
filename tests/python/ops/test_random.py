import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import sardonyx
from models import (
    LEVELS,
    assert_at_every_level,
    assert_same,
    load,
    make_model,
    node_model,
    normal,
    run,
    run_node,
)


@pytest.mark.parametrize("level", LEVELS)
def test_a_seed_gives_numpys_stream_from_run_to_run(level):
    uniform = load(node_model("RandomUniform", [], shape=[2, 3], low=-1.0, high=3.0, seed=7.0)[0], level)
    gaussian = load(
        node_model("RandomNormal", [], shape=[4], mean=5.0, scale=2.0, seed=7.0, dtype=TensorProto.DOUBLE)[0],
        level,
    )
    for expected in np.random.RandomState(7).uniform(-1, 3, (2, 2, 3)):
        assert_same(uniform.run(None, {}), [np.float32(expected)])
    for expected in np.random.RandomState(7).normal(5, 2, (2, 4)):
        assert_same(gaussian.run(None, {}), [expected])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("count", [310, 2050])
def test_the_stream_goes_on_across_blocks(dtype, count):
    x = np.linspace(0, 1, count, dtype=dtype)

    def uniform(stream):
        values = stream.rand(count).astype(dtype)
        return np.where(values < 1, values, 0)

    for op_type, draw, rtol in [
        ("RandomUniformLike", uniform, 0),
        ("RandomNormalLike", lambda stream: stream.randn(count), np.finfo(dtype).eps * 4),
        ("Bernoulli", lambda stream: stream.rand(count) < x, 0),
    ]:
        model, feeds = node_model(op_type, [x], seed=9.0)
        session, stream = load(model), np.random.RandomState(9)
        for _ in range(3):
            assert_same(session.run(None, feeds), [draw(stream).astype(dtype)], rtol, 0)


@pytest.mark.parametrize("classes", [1, 2, 7, 100])
def test_multinomial_follows_numpys_stream(classes):
    logits = normal(0, 3, classes, dtype=np.float64)
    totals = np.exp(logits).cumsum(1)
    draws = np.random.RandomState(2).rand(3, 400)
    expected = [
        row.searchsorted(points * row[-1], "right") for row, points in zip(totals, draws, strict=True)
    ]
    assert_same(run_node("Multinomial", [logits], sample_size=400, seed=2.0), [np.int32(expected)])


def test_seeds_differ_by_their_fractions():
    draws = [run_node("RandomUniform", [], shape=[4], seed=seed)[0] for seed in (0.25, 0.5, -0.5)]
    assert len(np.unique(draws)) == 12


SEEDED = """
import sys, numpy as np, sardonyx
def load():
    return sardonyx.InferenceSession(sys.argv[1])
def draw(session):
    return [output.tolist() for output in session.run(None, {"x": np.ones(64, np.float32)})]
assert draw(load())[0] != draw(load())[0]
sardonyx.set_seed(-3)
session = load()
first, second = draw(session), draw(session)
assert first == draw(load()) and first[0] != first[1] and first[0] != second[0] and first[3] != second[3]
sardonyx.set_seed(-3)
third = draw(session)
assert third[0] not in (first[0], second[0]) and third[3] == first[3]
sardonyx.set_seed(2**40 - 3)
other = draw(load())
assert other[0] != first[0] and other[2] == first[2] and other[3] != first[3]
print(first)
"""


def test_set_seed_repeats_the_nodes_without_a_seed(tmp_path):
    """In processes of their own, since it cannot be undone."""
    nodes = [
        make_node("RandomNormalLike", ["x"], ["a"]),
        make_node("RandomNormalLike", ["x"], ["b"]),
        make_node("RandomUniformLike", ["x"], ["c"], seed=1.0),
        make_node("Dropout", ["x", "", "training"], ["d"]),
    ]
    path = tmp_path / "model.onnx"
    path.write_bytes(make_model(nodes, {"x": normal(0, 64)}, "abcd", {"training": True}).SerializeToString())
    first, second = (subprocess.check_output([sys.executable, "-c", SEEDED, path]) for _ in range(2))
    assert first == second


def test_equal_nodes_are_not_merged():
    feeds = {"x": normal(0, 50)}
    nodes = [make_node("RandomNormalLike", ["x"], [name]) for name in "ab"]
    a, b = run(make_model(nodes, feeds, ["a", "b"]), feeds)
    assert (a != b).any()


def test_concurrent_runs_share_one_stream():
    session = load(node_model("RandomUniform", [], shape=[500], seed=1.0, dtype=TensorProto.DOUBLE)[0])
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda _: session.run(None, {})[0], range(40)))
    assert_same(np.sort(np.concatenate(draws)), np.sort(np.random.RandomState(1).rand(20000)), rtol=0, atol=0)


def test_uniform_values_stay_below_the_bound():
    [values] = run_node("RandomUniformLike", [np.zeros(50000, np.int8)], dtype=TensorProto.FLOAT16, seed=0.0)
    assert values.dtype == np.float16
    assert 0 <= values.min() < values.max() < 1


def test_bernoulli_follows_its_chances():
    chances = np.tile(np.float32([0, 0.2, 1]), (10000, 1))
    [draws] = run_node("Bernoulli", [chances], dtype=TensorProto.BOOL, seed=0.0)
    assert draws.mean(axis=0).tolist() == [0, pytest.approx(0.2, abs=0.02), 1]


def test_multinomial_follows_its_logits():
    logits = np.float32([[-np.inf, 1000, 1000 + np.log(3), -np.inf], [0, 0, 0, 0]])
    [draws] = run_node("Multinomial", [logits], sample_size=10000, seed=0.0)
    assert draws.dtype == np.int32
    assert (np.bincount(draws[0]) / 10000).tolist() == [
        0,
        pytest.approx(0.25, abs=0.02),
        pytest.approx(0.75, abs=0.02),
    ]
    assert np.bincount(draws[1]) / 10000 == pytest.approx([0.25] * 4, abs=0.02)
    with pytest.raises(sardonyx.Error, match="row 0 has NaN"):
        run_node("Multinomial", [np.float32([[1, np.nan]])])


@pytest.mark.parametrize(
    ("opset", "attributes", "mask_type"),
    [(6, {"is_test": 1}, np.float32), (7, {}, np.float32), (10, {}, bool), (13, {}, bool)],
)
def test_dropout_passes_everything_outside_training(opset, attributes, mask_type):
    x = normal(0, 2, 3)
    model, feeds = node_model("Dropout", [x], outputs=2, opset=opset, dynamic=True, **attributes)
    assert_at_every_level(model, feeds, [x, np.ones(x.shape, mask_type)])


def test_dropout_takes_its_mode_from_a_feed():
    x = normal(0, 1000)
    model, feeds = node_model("Dropout", [x, np.float32(0.75), np.bool_(True)], outputs=2, seed=3)
    session = load(model)
    for draws in np.random.RandomState(3).rand(2, 1000):
        assert_same(session.run(None, feeds), [4 * x * (draws >= 0.75), draws >= 0.75])
    assert_same(session.run(None, feeds | {"in2": np.array(False)}), [x, np.ones(1000, bool)])
    with pytest.raises(sardonyx.Error, match="the ratio is 1"):
        session.run(None, feeds | {"in1": np.array(1, np.float32)})
