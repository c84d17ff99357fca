"""Padded batches run on their real tokens alone, wherever that cannot change an answer."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from onnx import compose

import sardonyx
from models import Level, assert_same, load, run
from peer import run_peer
from random_graphs.padded import (
    BLIND_HEADS,
    MASKS,
    NEAR_MISSES,
    WIDE,
    WIDTH,
    Design,
    feeds_for,
    random_design,
    transformer,
)

SIDES = ["right", "left", "holes"]
TOKENS = Design(head="tokens")


def skipping(model, threads=1):
    options = sardonyx.SessionOptions(intra_op_num_threads=threads)
    return sardonyx.InferenceSession(model, options, [("CPUExecutionProvider", {"skip_padding": "1"})])


def packed_tokens(session, feeds):
    """How many tokens the first attention of a run has taken by sequence, if the run went on that way."""
    steps = session._profile_steps(feeds)
    packed = [step for step in steps if step["kernel"] == "attention by sequence"]
    first = next(step for step in steps if step["op_type"] == "FusedAttention")
    attentions = [step for step in steps if step["index"] == first["index"]]
    if not packed or len(attentions) > 1:
        return None
    return np.prod(packed[0]["outputs"][0][1]) // feeds["tokens"].shape[2]


def check(design, feeds, tolerance=2e-4, opener=skipping):
    """Compares with the graph as it is written, and returns the packed tokens.

    The option has even a tiny model packed. It changes nothing else where no output shows the padding.
    """
    model = transformer(design)
    session = opener(model)
    assert_same(session.run(None, feeds), run(model, feeds, Level.ORT_DISABLE_ALL), tolerance, tolerance)
    return packed_tokens(session, feeds)


def case(side="right", **choices):
    design = Design(**choices)
    return design, feeds_for(np.random.default_rng(1), design, side)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("side", SIDES)
def test_any_mask_on_any_side(mask, side):
    design, feeds = case(side, head="mean", mask=mask)
    assert check(design, feeds) == feeds["mask"].sum()
    model = transformer(design)
    assert_same(skipping(model).run(None, feeds), run_peer(model, feeds), 2e-4, 2e-4)


@pytest.mark.parametrize("head", BLIND_HEADS)
@pytest.mark.parametrize("is_static", [False, True])
def test_any_head_that_sees_no_padding(head, is_static):
    side = "left" if head in ("last", "sliced") else "right"
    design, feeds = case(side, head=head, is_static=is_static, inner_width=WIDE, length=48)
    assert check(design, feeds, opener=load) == feeds["mask"].sum()


@pytest.mark.parametrize(
    "choices",
    [
        {"rows": "positions_first"},
        {"rows": "flat"},
        {"rotates": True},
        {"rotates": True, "is_static": True},
        {"reach": "causal"},
        {"reach": "window"},
        {"has_position_bias": True},
        {"samples": 1},
        {"repeats": True},
    ],
    ids=str,
)
def test_other_ways_to_write_the_layers(choices):
    design, feeds = case("left", head="mean", **choices)
    assert check(design, feeds) == feeds["mask"].sum()


@pytest.mark.parametrize("head", ["tokens", "plain_mean"])
def test_padding_that_an_output_shows_is_computed(head):
    assert check(*case(head=head, inner_width=WIDE, length=48), opener=load) is None


def test_too_little_padding_is_not_worth_packing():
    assert check(*case(head="mean"), opener=load) is None


@pytest.mark.parametrize("near_miss", NEAR_MISSES)
def test_padding_that_reaches_real_tokens_is_computed(near_miss):
    design, feeds = case(head="mean", near_miss=near_miss)
    model = transformer(design)
    feeds["tokens"][feeds["mask"] == 0] *= 3
    check(design, feeds)
    first_attention = next(
        s for s in skipping(model)._profile_steps(feeds) if s["op_type"] == "FusedAttention"
    )
    assert first_attention["kernel"] != "attention by sequence"


def test_padding_that_is_picked_is_computed():
    design, feeds = case("left", head="first")
    assert check(design, feeds) == feeds["mask"].sum() + (feeds["mask"][:, 0] == 0).sum()


def test_a_picked_token_that_sees_only_padding_keeps_its_sample_whole():
    design, feeds = case(head="first", reach="causal")
    feeds["mask"][:] = 1
    feeds["mask"][0, :5] = feeds["mask"][1, -3:] = 0
    assert check(design, feeds) == feeds["mask"].size - 3


@pytest.mark.parametrize("mask", ["lowest", "small"])
@pytest.mark.parametrize("value", [0.9999, 0.5, 2, -1, np.nan, np.inf])
@pytest.mark.parametrize("head", ["first", "mean"])
def test_a_mask_that_is_not_0_or_1(mask, value, head):
    design, feeds = case(head=head, mask=mask)
    feeds["mask"][-1, -1] = feeds["mask"][0, 1] = value
    check(design, feeds, 2e-3)


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("head", ["first", "mean"])
def test_a_sample_that_is_all_padding(mask, head):
    design, feeds = case(head=head, mask=mask)
    feeds["mask"][1] = 0
    check(design, feeds, 5e-3)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e6])
def test_padding_that_gets_past_its_mask_has_its_usual_effect(value):
    design, feeds = case(mask="small")
    feeds["tokens"][-1, -1] = value
    assert check(design, feeds, 2e-3) is None


def test_scores_that_outweigh_a_small_penalty():
    design, feeds = case(mask="small", gain=300)
    assert check(design, feeds, 5e-2) is None
    assert packed_tokens(skipping(transformer(design)), feeds) is None
    assert check(replace(design, mask="lowest"), feeds, 5e-2) == feeds["mask"].sum()


def test_a_padded_query_that_sees_no_key_still_gives_nan():
    design, feeds = case("left", head="last", mask="infinite", reach="causal")
    assert np.isnan(run(transformer(design), feeds)[0][-1]).all()
    check(design, feeds)


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("threads", [1, 3])
def test_real_tokens_have_the_bits_that_they_have_alone(side, threads):
    design, feeds = case(side, head="tokens", samples=60, length=40)
    model = transformer(design)
    [together] = skipping(model, threads).run(None, feeds)
    plain = load(model)
    for tokens, mask, result in zip(feeds["tokens"], feeds["mask"] == 1, together, strict=True):
        [alone] = plain.run(
            None, {"tokens": tokens[None, mask], "mask": np.ones((1, mask.sum()), np.float32)}
        )
        np.testing.assert_array_equal(result[mask], alone[0])
        assert not result[~mask].any()


def test_each_slice_of_a_big_batch_is_packed(capfd):
    design, feeds = case("holes", head="tokens", samples=61, length=40)
    model = transformer(design)
    options = sardonyx.SessionOptions(log_severity_level=1)
    options.add_session_config_entry("sardonyx.slice_megabytes", "0.1")
    sliced = sardonyx.InferenceSession(model, options, [("CPUExecutionProvider", {"skip_padding": "1"})])
    np.testing.assert_array_equal(sliced.run(None, feeds), skipping(model).run(None, feeds))
    assert "runs in slices" in capfd.readouterr().err


def test_the_environment_asks_for_it_and_an_option_overrides_that(monkeypatch):
    model, feeds = transformer(TOKENS), feeds_for(np.random.default_rng(0), TOKENS)

    def zeroes(**options):
        session = sardonyx.InferenceSession(model, providers=[("CPUExecutionProvider", options)])
        return not session.run(None, feeds)[0][feeds["mask"] == 0].any()

    assert not zeroes()
    monkeypatch.setenv("SARDONYX_SKIP_PADDING", "1")
    assert zeroes()
    assert not sardonyx.InferenceSession(model).run(None, feeds)[0][feeds["mask"] == 0].any()
    assert not zeroes(skip_padding="0")
    monkeypatch.setenv("SARDONYX_SKIP_PADDING", "perhaps")
    with pytest.raises(Exception, match=r"SARDONYX_SKIP_PADDING.*'perhaps'"):
        zeroes()


def test_the_option_survives_a_pickle_and_fills_bound_memory():
    feeds = feeds_for(np.random.default_rng(0), TOKENS)
    session = pickle.loads(pickle.dumps(skipping(transformer(TOKENS))))
    [expected] = session.run(None, feeds)
    assert not expected[feeds["mask"] == 0].any()
    bound = np.full_like(expected, 7)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output(session.get_outputs()[0].name, "cpu", 0, np.float32, bound.shape, bound.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(bound, expected)


@pytest.mark.parametrize("head", ["filled", "penalised"])
def test_an_output_that_the_graph_masks_keeps_its_fill(head):
    design, feeds = case(head=head)
    assert check(design, feeds, 1e-3) == feeds["mask"].sum()


def test_of_two_towers_the_one_with_more_tokens_is_packed():
    (short, questions), (long, passages) = case(head="mean", length=3), case(head="mean", length=30)
    model, second = compose.add_prefix(transformer(short), "q_"), compose.add_prefix(transformer(long), "p_")
    model.graph.MergeFrom(second.graph)
    feeds = {f"q_{name}": array for name, array in questions.items()}
    feeds |= {f"p_{name}": array for name, array in passages.items()}
    session = skipping(model)
    assert_same(session.run(None, feeds), run(model, feeds, Level.ORT_DISABLE_ALL), 2e-4, 2e-4)
    packed = [step for step in session._profile_steps(feeds) if step["kernel"] == "attention by sequence"]
    assert [np.prod(step["outputs"][0][1]) for step in packed] == [passages["mask"].sum() * WIDTH] * 2


def test_positions_are_zero_even_if_the_run_has_to_compute_them():
    feeds = feeds_for(np.random.default_rng(0), TOKENS)
    feeds["tokens"][-1, -1] = 1e6
    session = skipping(transformer(TOKENS))
    assert packed_tokens(session, feeds) is None
    assert not session.run(None, feeds)[0][feeds["mask"] == 0].any()


@pytest.mark.parametrize("seed", range(150))
def test_random_transformers(seed):
    rng = np.random.default_rng(seed)
    design = random_design(rng)
    model = transformer(design)
    plain, usual, eager = load(model, Level.ORT_DISABLE_ALL), load(model, threads=2), skipping(model)
    for side in SIDES:
        feeds = feeds_for(rng, design, side)
        if rng.random() < 0.2:
            feeds["mask"].flat[rng.integers(feeds["mask"].size)] = rng.choice([0.5, -1])
        # A query whose keys are all penalised by 10,000 has lost four digits.
        tolerance = 1e-2 if design.mask in ("small", "microsoft") else 5e-4
        [expected] = plain.run(None, feeds)
        assert_same(usual.run(None, feeds), [expected], tolerance, tolerance)
        [result] = eager.run(None, feeds)
        if design.head == "tokens":
            is_zeroed = (feeds["mask"] != 1) & ~result.any(axis=2)
            expected[is_zeroed] = 0
            assert design.near_miss or design.has_position_bias or is_zeroed[feeds["mask"] == 0].all()
        assert_same(result, expected, tolerance, tolerance)
