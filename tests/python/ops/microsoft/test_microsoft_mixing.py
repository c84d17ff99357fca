"""The com.microsoft operators that route tokens, mix residual streams, or hold a gated delta rule."""

import numpy as np
import pytest

from microsoft import MICROSOFT, assert_as_peer, run_microsoft
from models import assert_at_every_level, node_model, normal
from peer import run_peer

STREAMS = normal(0, 2, 3, 4, 8)
FORMS = [(STREAMS, {}), (STREAMS.reshape(2, 3, 32), {"num_branches": 4})]


@pytest.mark.parametrize(
    "arguments",
    [
        {"top_k": 3},
        {"top_k": 3, "n_group": 4, "topk_group": 2, "router_sentinel": -99.0},
        {"top_k": 5, "n_group": 6, "topk_group": 2, "group_topk": 3},
    ],
    ids=str,
)
@pytest.mark.parametrize("spread", [0, 1])
def test_group_router(arguments, spread):
    assert_as_peer("MoEGroupRouter", [spread * normal(0, 2, 9, 12), spread * normal(1, 12)], **arguments)


@pytest.mark.parametrize("inputs", [[normal(0, 5, 6)], [normal(0, 5, 256), normal(2, 6, 256) / 16]])
def test_group_router_with_all_scores(inputs):
    model, feeds = node_model(
        "MoEGroupRouter", [inputs[0], normal(1, 6), *inputs[1:]], outputs=3, top_k=2, **MICROSOFT
    )
    model.graph.node[0].output[0] = ""
    del model.graph.output[0]
    assert_at_every_level(model, feeds, run_peer(model, feeds))


@pytest.mark.parametrize(("streams", "arguments"), FORMS)
@pytest.mark.parametrize("gain", [None, normal(1, 8), normal(1, 32), normal(1, 4, 8)])
def test_norm_of_each_stream(streams, arguments, gain):
    assert_as_peer("BranchwiseRMSNorm", [streams, gain], epsilon=0.1, **arguments)


@pytest.mark.parametrize(("streams", "arguments"), FORMS)
@pytest.mark.parametrize("gate_shape", [[4], [4, 1], [4, 8]])
def test_mixing_streams(streams, arguments, gate_shape):
    gates = normal(1, 2, 3, *gate_shape)
    assert_as_peer("HyperConnectionPreMix", [streams, gates], reduction_scale=0.5, **arguments)
    for mix in (None, normal(3, 2, 3, 4, 4)):
        assert_as_peer("HyperConnectionPostMix", [streams, normal(2, 2, 3, 8), gates, mix], **arguments)


def test_mixing_streams_by_merged_gates():
    assert_as_peer("HyperConnectionPreMix", [normal(0, 2, 32), normal(1, 2, 32)], num_branches=4)


def test_engram_gate():
    inputs = [STREAMS, normal(1, 2, 3, 4, 8), normal(2, 2, 3, 8), *normal(3, 3, 4, 8)]
    assert_as_peer("EngramGate", inputs[:-1])
    assert_as_peer("EngramGate", inputs, outputs=2, epsilon=0.1)


@pytest.mark.parametrize("tokens", [[6], [2, 3]])
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("features", "arguments"),
    [
        ([], {}),
        ([], {"gate_activation": "softplus", "beta_activation": "sigmoid", "qk_l2_norm": 1}),
        ([4], {"gate_activation": "sigmoid", "gate_lower_bound": -2.0, "scale": 0.7}),
    ],
    ids=str,
)
def test_gated_delta_net(tokens, is_packed, features, arguments):
    operands = [normal(0, *tokens, 2, 4), normal(1, *tokens, 2, 4) / 3, normal(2, *tokens, 6, 5)]
    if is_packed:
        operands = [np.concatenate([operand.reshape(*tokens, -1) for operand in operands], -1), None, None]
    gates = [-abs(normal(3, *tokens, 6, *features)), abs(normal(4, *tokens, 6)) / 2]
    inputs = [*operands, None, *gates, normal(5, 2, 6, 5, 4)]
    inputs += [normal(6, 6), normal(7, 6, *features)] if arguments else []
    assert_as_peer("GatedDeltaNet", inputs, outputs=2, **arguments)


def test_gated_delta_net_without_a_state_or_gates():
    assert_as_peer("GatedDeltaNet", list(normal(0, 3, 2, 3, 2, 4)), outputs=2, update_rule="linear")
    with pytest.raises(Exception, match="'cu_seqlens' is not supported"):
        run_microsoft("GatedDeltaNet", [*normal(0, 3, 3, 2, 4), np.int32([0, 1, 3])], update_rule="linear")
