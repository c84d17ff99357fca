"""The forms that the caches of com.microsoft's attention can take."""

import numpy as np
import pytest

from microsoft import MICROSOFT, assert_as_peer, run_microsoft
from models import LEVELS, assert_same, load, node_model, normal
from peer import load_peer

HEADS = {"num_heads": 4, "kv_num_heads": 2}
ANGLES = [normal(5, 40, 8) / 2, normal(6, 40, 8) / 2]


def step_inputs(seed, queries, caches, totals):
    operands = [normal(seed + i, len(totals), queries, heads * 16) for i, heads in enumerate([4, 2, 2])]
    return [*operands, *caches, np.int32(totals) - 1, np.int32(max(totals)), *ANGLES]


def decode_beside_peer(steps, caches, rest, rows_in_use, **attributes):
    """Each step is the number of new tokens of each sample. Only the rows in use are specified."""
    totals = np.zeros(len(steps[0]), int)
    sessions = []
    for seed, counts in enumerate(steps):
        totals += counts
        inputs = [*step_inputs(seed, max(counts), caches, totals), None, *rest(counts, max(totals))]
        arguments = MICROSOFT | HEADS | attributes
        model, feeds = node_model(
            "GroupQueryAttention", inputs, outputs=3, dynamic=True, do_rotary=1, **arguments
        )
        sessions = sessions or [load_peer(model), load(model, LEVELS[0]), load(model)]
        expected, *results = (session.run(None, feeds) for session in sessions)
        for actual in results:
            for sample, (count, total) in enumerate(zip(counts, totals, strict=True)):
                assert_same(actual[0][sample, :count], expected[0][sample, :count], 1e-4, 2e-5)
                for ours, theirs in zip(actual[1:], expected[1:], strict=True):
                    assert ours.shape == theirs.shape
                    assert_same(
                        ours[sample, :, : rows_in_use(total)], theirs[sample, :, : rows_in_use(total)]
                    )
        caches = expected[1:]


@pytest.mark.parametrize("capacity", [3, 6])
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    "steps",
    [[[2], *[[1]] * 9, [8], [2]], [[9, 2], [1, 1], [1, 0], [2, 3], [7, 1], [1, 1]]],
    ids=["alone", "ragged"],
)
def test_a_cache_that_slides(capacity, has_bias, steps):
    def rest(counts, total):
        bias = normal(7, 1, 4, max(counts), total) if has_bias else None
        return [bias, *[None] * 5, np.int32(counts) if len(counts) > 1 else None]

    def rows_in_use(total):
        return total if total <= capacity else 3 + (total - 3) % (capacity - 2)

    caches = [normal(0, len(steps[0]), 2, capacity, 16)] * 2
    decode_beside_peer(steps, caches, rest, rows_in_use, sliding_window_cache=1, local_window_size=3)


def test_a_sliding_cache_must_hold_its_window():
    inputs = step_inputs(0, 1, [normal(0, 1, 2, 2, 16)] * 2, [1])
    with pytest.raises(Exception, match="length 2 cannot hold a window of 3"):
        run_microsoft(
            "GroupQueryAttention", inputs, dynamic=True, sliding_window_cache=1, local_window_size=3, **HEADS
        )


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("length", [0, 9])
@pytest.mark.parametrize(
    ("kind", "scale"), [("PER_TENSOR", np.float32([2])), ("PER_CHANNEL", 1 + abs(normal(1, 1, 2, 1, 16)))]
)
def test_a_quantized_cache(bits, length, kind, scale):
    caches = [np.zeros((1, 2, length, 2 * bits), np.int8 if bits == 8 else np.uint8)] * 2
    rest = [None, None, scale / 2**bits, scale * 3 / 2**bits]
    attributes = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    decode_beside_peer([[3], [1], [2]], caches, lambda *_: rest, lambda total: total, **attributes)


@pytest.mark.parametrize("stage", [1, 2])
@pytest.mark.parametrize("attributes", [{}, {"local_window_size": 2, "softcap": 1.0}, {"smooth_softmax": 1}])
def test_the_scores_are_an_output(stage, attributes):
    inputs = [*step_inputs(0, 3, [normal(4, 1, 2, 2, 16)] * 2, [5]), None, normal(5, 1, 1, 3, 5)]
    assert_as_peer("GroupQueryAttention", inputs, outputs=4, qk_output=stage, **HEADS, **attributes)


@pytest.mark.parametrize(("queries", "totals"), [(1, [6, 4]), (6, [6]), (2, [6])])
def test_a_layer_that_shares_the_cache_of_another(queries, totals):
    inputs = step_inputs(0, queries, [normal(seed, len(totals), 2, 6, 16) for seed in (3, 4)], totals)
    inputs[1:3] = [operand[:, :0] for operand in inputs[1:3]]
    assert_as_peer("GroupQueryAttention", inputs, outputs=3, do_rotary=1, local_window_size=4, **HEADS)


BUFFERS = [normal(seed, 4, 2, 7, 4) for seed in (3, 4)]
BEAMS = np.random.default_rng(0).integers(0, 2, (2, 2, 7), np.int32)


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("past", [0, 4])
@pytest.mark.parametrize("beams", [None, BEAMS], ids=["alone", "beams"])
def test_buffers_that_past_and_present_share(queries, past, beams):
    operands = [normal(seed, 4, queries, 8) for seed in range(3)]
    inputs = [*operands, normal(5, 24), None, normal(6, 1, 2, queries, past + queries), *BUFFERS]
    inputs += [np.int32([past]), beams]
    assert_as_peer("MultiHeadAttention", inputs, outputs=3, num_heads=2, unidirectional=1)


@pytest.mark.parametrize("beams", [[None, None], [np.int32([2]), BEAMS]], ids=["alone", "beams"])
def test_decoder_masked_attention(beams):
    operands = [normal(seed, 4, 1, 8) for seed in range(3)]
    mask = np.int32(np.arange(5) >= np.arange(4)[:, None])
    inputs = [*operands, mask, normal(6, 1, 2, 1, 5), *BUFFERS, np.int32([4]), *beams, normal(5, 24)]
    assert_as_peer(
        "DecoderMaskedMultiHeadAttention", inputs, outputs=3, num_heads=2, past_present_share_buffer=1
    )


def test_decoder_masked_attention_across():
    inputs = [normal(0, 4, 1, 8), *BUFFERS, *[None] * 7, normal(5, 24)]
    assert_as_peer("DecoderMaskedMultiHeadAttention", inputs, num_heads=2)
