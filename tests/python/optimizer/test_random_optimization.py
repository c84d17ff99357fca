"""On random graphs, every pass alone and all of them in any order give valid models with the same outputs.

SARDONYX_RANDOM_SEEDS=FIRST:END chooses the graphs.
"""

import contextlib

import onnx
import pytest
from onnx import helper

from models import Level, load
from peer import load_peer
from random_graphs import Rejected, generate, redundancies
from random_graphs.checks import SEEDS, assert_close, describe
from sardonyx import Error, optimizer
from sardonyx._rewriting import rewrite

CHANGING_THE_INTERFACE = {"rename_input_output", "rewrite_input_dtype", "split_init", "split_predict"}
PASSES = [name for name in optimizer.get_available_passes() if name not in CHANGING_THE_INTERFACE]


def model_of(graph):
    """With ranks for the outputs, as the checker demands. Some are put inside both branches of an If."""
    model = graph.model()
    for output, value in zip(model.graph.output, graph.outputs, strict=True):
        output.CopyFrom(
            helper.make_tensor_value_info(value.name, output.type.tensor_type.elem_type, [None] * value.rank)
        )
    if graph.chance(0.2):
        branch = helper.make_graph(model.graph.node, "branch", [], model.graph.output)
        del model.graph.node[:]
        for output in model.graph.output:
            output.name += "_chosen"
        names = [output.name for output in model.graph.output]
        model.graph.node.append(
            helper.make_node("Constant", [], ["on"], value=helper.make_tensor("", 9, [], [1]))
        )
        model.graph.node.append(helper.make_node("If", ["on"], names, then_branch=branch, else_branch=branch))
    return model


def peer_runs(model, feeds):
    try:
        load_peer(model).run(None, feeds)
    except Exception:
        return False
    return True


def passes_full_check(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def check(graph, model):
    """Returns the passes that changed something."""
    samples = [graph.sample()]
    with contextlib.suppress(Rejected, Error):
        resized = graph.resized_sample()
        load(model, Level.ORT_DISABLE_ALL).run(None, resized[0])
        samples.append(resized)
    # ONNX Runtime dies of a division by zero on some empty tensors.
    suits_peer = all(value.size for value in graph.values) and peer_runs(model, samples[0][0])
    is_fully_valid = passes_full_check(model)
    encoded, fired = model.SerializeToString(), set()
    for passes in [*([name] for name in PASSES), PASSES, list(graph.rng.permutation(PASSES))]:
        result = rewrite(encoded, optimizer.Options(passes=passes, infer_shapes=len(passes) > 1))
        if not result.report()["steps"]:
            continue
        fired.update(result.report()["steps"])
        optimized = onnx.ModelProto.FromString(result.to_bytes())
        note = f"differs after {result.report()['steps']}"
        onnx.checker.check_model(optimized, full_check=is_fully_valid)
        assert [value.name for value in optimized.graph.output] == [
            value.name for value in model.graph.output
        ]
        assert list(optimized.graph.input) == list(model.graph.input)
        session = load(optimized, Level.ORT_DISABLE_ALL)
        for feeds, expected in samples:
            assert_close(session, feeds, expected, note)
        if suits_peer and len(passes) > 1:
            load_peer(optimized).run(None, samples[0][0])
    return fired


def test_random_graphs_keep_their_results():
    fired = set()
    for seed in SEEDS:
        graph = generate(seed, redundancies.STEPS)
        model = model_of(graph)
        try:
            fired |= check(graph, model)
        except Exception as error:
            pytest.fail(f"SARDONYX_RANDOM_SEEDS={seed}:{seed + 1}, {error}\n{describe(model)}", pytrace=False)
    if len(SEEDS) >= 500:
        assert set(PASSES) - fired == {"nop"}
