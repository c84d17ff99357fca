"""What cuDNN and cuBLASLt are asked for, and what happens when they refuse it."""

import concurrent.futures

import numpy as np
import pytest

import sardonyx
from formulas import formula_model
from models import LEVELS, assert_same, load, normal
from on_gpu import check, load_on_gpu
from sardonyx._tooling.internals import gpu_activity

FEEDS = {"x": normal(0, 2, 8, 6, 6)}
WEIGHTS = {"w": normal(1, 8, 8, 3, 3) / 8, "b": normal(2, 8), "m": normal(3, 6, 6), "row": normal(4, 6)}
WEIGHTS |= {"pointwise": normal(5, 8, 8, 1, 1), "depthwise": normal(6, 8, 1, 3, 3)}
WEIGHTS |= {"grouped": normal(7, 8, 4, 3, 3) / 8}
# Neither suits our tiles.
TWO_LAYERS = """[conv] c = Conv<pads = [1, 1, 1, 1], group = 2>(x, grouped, b)  r = Relu(c)
                [dense] p = MatMul(r, m)  y = Add(p, row)"""
MODEL = formula_model(TWO_LAYERS, FEEDS, WEIGHTS)


def after_three_runs():
    """In 16 bits, where both layers have something to fuse."""
    session = load_on_gpu(MODEL, precision="fp16")
    for _ in range(3):
        assert_same(session.run(None, FEEDS), load(MODEL).run(None, FEEDS), rtol=0, atol=3e-2)
    return session


def calls_of_a_run(session, emulator):
    names = ["library_calls", "fused_calls", "last_resort_calls"]
    return tuple(emulator.count(lambda: session.run(None, FEEDS), *names).values())


def test_ordinary_layers_take_no_slow_way():
    activity = gpu_activity(after_three_runs())
    assert (activity["refusals"], activity["plain_sum_nodes"], activity["last_resort_nodes"]) == (0, [], [])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("fault", "count", "fused"),
    [("late_refusals", 1, 2), ("late_refusals", 2, 2), ("late_fused_refusals", 3, 0)],
)
def test_a_late_refusal_moves_on_to_the_next_candidate_and_then_to_the_unfused_form(
    fault, count, fused, emulator
):
    emulator.set(fault, count)
    session = after_three_runs()
    assert calls_of_a_run(session, emulator) == (2, fused, 0)
    activity = gpu_activity(session)
    assert activity["refusals"] == 2 * count
    assert activity["refusal"] == f"the library refuses its candidate {count - 1}."
    assert (activity["replays"], activity["plain_sum_nodes"]) == (3, [])


@pytest.mark.parametrize(("fault", "value"), [("late_refusals", 3), ("fails_planning", 1)])
def test_when_the_library_always_fails_our_kernels_stand_in_with_one_warning(fault, value, emulator):
    emulator.set(fault, value)
    with pytest.warns(UserWarning, match="No library takes the node 'conv'.*the library") as caught:
        session = after_three_runs()
    assert len(caught) == 1
    assert calls_of_a_run(session, emulator) == (0, 0, 0)
    assert gpu_activity(session)["plain_sum_nodes"] == ["conv", "dense"]


def test_concurrent_runs_pass_over_a_candidate_once(emulator):
    emulator.set("late_refusals", 2)
    session = load_on_gpu(MODEL)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: session.run(None, FEEDS), range(12)))
    assert_same(results, [load(MODEL).run(None, FEEDS)] * 12, atol=1e-5)
    assert gpu_activity(session)["refusals"] == 4


def test_a_crash_is_no_refusal(emulator):
    session = load_on_gpu(MODEL)
    emulator.set("has_crashed", 1)
    with pytest.raises(sardonyx.EPFail, match="a kernel has crashed"):
        session.run(None, FEEDS)
    assert gpu_activity(session)["refusals"] == 0


def test_a_good_unfused_routine_beats_a_fused_last_resort(emulator):
    emulator.set("fuses_badly", 1)
    session = after_three_runs()
    assert calls_of_a_run(session, emulator) == (2, 0, 0)
    assert gpu_activity(session)["last_resort_nodes"] == []


def test_among_last_resorts_the_fused_one_is_taken_and_noted(emulator):
    emulator.set("works_badly", 1)
    session = after_three_runs()
    assert calls_of_a_run(session, emulator) == (2, 2, 2)
    assert gpu_activity(session)["last_resort_nodes"] == ["conv", "dense"]


RESIDUAL = """c = Conv<pads = [1, 1, 1, 1]>(x, w, b)  r = Relu(c)  p = MaxPool<kernel_shape = [2, 2]>(r)
              d = Conv(p, pointwise, b)  s = Add(d, p)  y = Relu(s)"""
MOBILE = """c = Conv(x, w, b)  r = Relu(c)  d = Conv<group = 8>(r, depthwise, b)  s = Relu(d)
            y = Conv(s, pointwise, b)"""


@pytest.mark.parametrize(
    ("text", "options", "channels_first", "launches"),
    [
        # One pass after each convolution, the pooling, and no transposition.
        (RESIDUAL, {}, 2, 3),
        (RESIDUAL, {"use_tf32": 1}, 0, 5),
        (MOBILE, {}, 1, 4),
    ],
    ids=["exact", "tf32", "depthwise"],
)
def test_exact_float32_has_its_channels_first(text, options, channels_first, launches, emulator):
    session = load_on_gpu(formula_model(text, FEEDS, WEIGHTS), **options)
    counts = emulator.count(lambda: session.run(None, FEEDS), "channels_first_calls", "launches")
    assert counts == {"channels_first_calls": channels_first, "launches": launches}


def test_so_has_tf32_on_a_gpu_without_it(emulator):
    emulator.set("capability", 75)
    session = load_on_gpu(formula_model(RESIDUAL, FEEDS, WEIGHTS), use_tf32=1)
    assert emulator.count(lambda: session.run(None, FEEDS), "channels_first_calls") == {
        "channels_first_calls": 2
    }


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("text", [RESIDUAL, MOBILE], ids=["residual", "mobile"])
def test_mixed_layouts_agree_with_the_cpu(text, level):
    check(text, FEEDS, WEIGHTS, level=level)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    ("call", "uneven"),
    [
        ("Conv<pads = [0, 0, 1, 1], strides = [2, 2]>", True),
        ("Conv<pads = [1, 1, 0, 0], strides = [2, 2]>", False),
        ("ConvTranspose<pads = [1, 1, 1, 1], strides = [2, 2], output_padding = [1, 1]>", False),
    ],
)
def test_padding_that_changes_nothing_is_evened_out(call, uneven, dtype, emulator):
    # Turing has no tiles to take the library's place.
    emulator.set("capability", 75)
    counts = emulator.count(lambda: check(f"y = {call}(x, w)", FEEDS, WEIGHTS, dtype), "uneven_calls")
    assert (counts["uneven_calls"] > 0) == uneven
