"""Lengths that a model computes mean what the standard says, whatever rewriting would like to assume."""

import itertools
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import sardonyx
from formulas import formula_model
from models import LEVELS, assert_same, describe, ints, load, normal
from sardonyx import optimizer

CONSTANTS = {"rest": [-1], "zero": [0], "one": [1], "two": [2], "three": [3], "four": [4]}


def dynamic_model(text, feeds, constants=None, outputs=("y",)):
    model = formula_model(text, feeds, CONSTANTS | (constants or {}), outputs)
    for info in model.graph.input:
        info.CopyFrom(describe(info.name, feeds[info.name], dynamic=True))
    return model


def sessions(model):
    """At each level, and of what the optimizer writes."""
    simplified = optimizer.optimize(model, optimizer.get_simplification_passes(), fixed_point=True)
    return [*(load(model, level) for level in LEVELS), load(simplified, LEVELS[0]), load(simplified)]


def reshaped(x, target, allowzero):
    """None where the standard has no answer."""
    lengths = list(target)
    for axis, length in enumerate(target):
        if length < -1 or (length == 0 and not allowzero and axis >= x.ndim):
            return None
        if length == 0 and not allowzero:
            lengths[axis] = x.shape[axis]
    try:
        return x.reshape(lengths)
    except ValueError:
        return None


LENGTHS = {
    "a": lambda a, b, n: a,
    "b": lambda a, b, n: b,
    "n": lambda a, b, n: n,
    "area": lambda a, b, n: a * b,
    "less": lambda a, b, n: n - 1,
    "half": lambda a, b, n: b // 2,
    "found": lambda a, b, n: n,
    "rest": lambda a, b, n: -1,
    "zero": lambda a, b, n: 0,
    "two": lambda a, b, n: 2,
}
MEASURES = """a = Shape<end = 1>(x)  b = Shape<start = 1>(x)  n = Shape(e)  area = Mul(a, b)
    less = Sub(n, one)  half = Div(b, two)  where = NonZero(e)  found = Shape<start = 1>(where)"""


@pytest.mark.parametrize("allowzero", [0, 1])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_every_target_for_every_small_shape(rank, allowzero):
    targets = list(itertools.product(LENGTHS, repeat=rank))
    compared = 0
    for index in np.random.default_rng(0).permutation(len(targets))[:60]:
        names = targets[index]
        if names.count("rest") > 1 or (names[2:] == ("zero",) and not allowzero):
            continue
        text = f"""{MEASURES}  target = Concat<axis = 0>({", ".join(names)})  flat = Relu(x)
            r = Reshape<allowzero = {allowzero}>(flat, target)  s = Shape(r)  y = Reshape(r, rest)"""
        feeds = {"x": normal(0, 2, 2), "e": np.ones(2, np.float32)}
        cases = []
        for a, b, n in itertools.product(range(3), (0, 1, 2, 4), range(4)):
            x = np.abs(normal(1, a, b))
            result = reshaped(x, [LENGTHS[name](a, b, n) for name in names], allowzero)
            if result is not None:
                cases.append(
                    ({"x": x, "e": np.ones(n, np.float32)}, [result, ints(*result.shape), x.ravel()])
                )
        for session in sessions(dynamic_model(text, feeds, outputs="rsy")) if cases else []:
            for feeds, expected in cases:
                assert_same(session.run(None, feeds), expected)
                compared += 1
    assert compared > 100


@pytest.mark.parametrize("bound", [2**31 - 1, 2**31 + 2, 2**40])
def test_a_slice_past_int32(bound):
    text = """head = Slice(x, zero, far, one)  tail = Slice(x, back, end, one)
        y = Shape(head)  z = Shape(tail)"""
    feeds = {"x": np.zeros((0, 5), np.uint8)}
    model = dynamic_model(text, feeds, {"far": [bound], "back": [-bound], "end": [2**63 - 1]}, "yz")
    for session, length in itertools.product(sessions(model), [5, 2**31 + 1000, 2**41]):
        assert_same(
            session.run(None, {"x": np.zeros((0, length), np.uint8)}), [ints(0, min(bound, length))] * 2
        )


def test_lengths_in_int32_wrap():
    text = """s = Shape<start = 1>(x)  n = Cast<to = 6>(s)  square = Mul(n, n)
        y = Cast<to = 7>(n)  z = Less(square, nought)"""
    model = dynamic_model(text, {"x": np.zeros((0, 5), np.uint8)}, {"nought": np.int32([0])}, "yz")
    for session, length in itertools.product(sessions(model), [5, 50_000, 2**31 + 7]):
        narrow = ints(length).astype(np.int32)
        feeds = {"x": np.zeros((0, length), np.uint8)}
        assert_same(session.run(None, feeds), [narrow.astype(np.int64), narrow * narrow < 0])


def test_the_rest_beside_allowed_zeros_leaves_them_out():
    text = """a = Shape<end = 1>(x)  target = Concat<axis = 0>(a, rest)
        r = Reshape<allowzero = 1>(x, target)  y = Shape(r)"""
    for session in sessions(dynamic_model(text, {"x": normal(0, 2, 3, 8)})):
        for shape, expected in [((2, 3, 8), (2, 24)), ((0, 3, 8), (0, 24)), ((0, 0, 8), (0, 8))]:
            assert_same(session.run(None, {"x": normal(0, *shape)}), [ints(*expected)])


def test_the_rest_beside_allowed_zeros_follows_the_view_before_it():
    text = """f = Flatten<axis = 2>(x)  a = Shape<end = 1>(x)  target = Concat<axis = 0>(a, rest)
        y = Reshape<allowzero = 1>(f, target)"""
    for session in sessions(dynamic_model(text, {"x": normal(0, 2, 2, 3)})):
        assert session.run(None, {"x": normal(0, 0, 2, 3)})[0].shape == (0, 3)


def test_lengths_that_depend_on_data_are_not_taken_to_be_equal():
    text = """found = NonZero(e)  k = Shape<start = 1>(found)  target = Concat<axis = 0>(k, four)
              a = Reshape(x, target)  c = Reshape(other, target)  p = MatMul(a, w)  y = Add(p, c)"""
    feeds = {"x": normal(0, 1, 4), "other": normal(1, 50, 4), "e": np.zeros(2, np.float32)}
    w = normal(2, 4, 4)
    for session in sessions(dynamic_model(text, feeds, {"w": w})):
        assert_same(session.run(None, feeds), [feeds["x"] @ w + feeds["other"]])


WIDTH = 1024
WEIGHTS = normal(3, WIDTH, WIDTH) / 32
ROWS = normal(4, 2, WIDTH)


def large_model():
    """Its weights are too large to be kept as they are. Without elements in `e`, the Reshape does nothing."""
    text = """p = MatMul(x, w)  n = Shape(e)  target = Concat<axis = 0>(n, rest)
        y = Reshape(p, target)  s = Shape(y)"""
    return dynamic_model(text, {"x": ROWS, "e": normal(0, 4)}, {"w": WEIGHTS}, "ys")


def assert_both_ways(session, feeds=None, weights=WEIGHTS):
    for count, rows in [(4, 4), (0, 2), (8, 8), (0, 2)]:
        expected = (ROWS @ weights).reshape(rows, -1)
        results = session.run(None, {"x": ROWS, "e": normal(0, count)} | (feeds or {}))
        assert_same(results, [expected, ints(*expected.shape)], atol=1e-4)


@pytest.mark.parametrize("external", [False, True])
def test_a_model_is_prepared_again_after_its_files_are_gone(tmp_path, external):
    onnx.save(large_model(), tmp_path / "m.onnx", save_as_external_data=external)
    session = load(tmp_path / "m.onnx")
    copy = pickle.loads(pickle.dumps(session))
    for path in tmp_path.iterdir():
        os.unlink(path)
    assert_both_ways(session)
    assert_both_ways(copy)


def test_many_threads_may_be_the_first_to_need_it():
    session = load(large_model().SerializeToString())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(assert_both_ways, [session] * 4))


def test_it_keeps_initializers_that_are_replaced_or_fed():
    options = sardonyx.SessionOptions()
    options.add_initializer("w", -WEIGHTS)
    assert_both_ways(sardonyx.InferenceSession(large_model(), options), weights=-WEIGHTS)

    model = large_model()
    model.graph.input.append(describe("w", WEIGHTS))
    session = load(model)
    assert_both_ways(session)
    assert_both_ways(session, {"w": -WEIGHTS}, -WEIGHTS)


def test_a_step_is_planned_again_when_only_the_lengths_that_it_reads_change():
    x = normal(0, 24)
    feeds = {"x": x, "narrow": np.int32([4, 6])}
    session = load(formula_model("lengths = Cast<to = 7>(narrow)  y = Reshape(x, lengths)", feeds))
    for shape in [(4, 6), (4, 6), (6, 4), (6, 4), (2, -1), (4, 6)]:
        assert_same(session.run(None, feeds | {"narrow": np.int32(shape)})[0], x.reshape(shape))
    with pytest.raises(sardonyx.Error):
        session.run(None, feeds | {"narrow": np.int32([4, 7])})
    assert_same(session.run(None, feeds)[0], x.reshape(4, 6))
