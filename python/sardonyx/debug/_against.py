"""Running a model on Sardonyx and on ONNX Runtime, on the same inputs and random numbers."""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sardonyx import _progress
from sardonyx._errors import Error
from sardonyx._session.values import PURE_DRAWS, Feeds, Seen
from sardonyx._text import as_text
from sardonyx.debug._dumps import is_dump
from sardonyx.debug._peer import Peer, PeerFailure
from sardonyx.debug._runs import MADE_UP_ADVICE, Inputs, Run, renamed, run_model, tensors_of
from sardonyx.debug._sides import ModelSide, Side


@dataclass(frozen=True)
class Runs:
    peer_name: str
    ours: Run
    #: The peer's outputs, from the model as it is.
    untouched: Run
    #: The peer's values for those that we store. Exposing them stops some of its fusions.
    exposed: Run
    #: Runs the peer without its optimisations, for the outputs. None if that fails.
    run_unoptimized: Callable[[], Run | None]


def run_against(ours: Side, theirs: Side, inputs: Inputs) -> Runs:
    if any(is_dump(Path(side.path)) for side in (ours, theirs)):
        raise ValueError("A comparison with ONNX Runtime takes a model, not a dump.")
    peer = Peer(theirs)
    model = _load(ours, peer)
    peer_inputs, stored = peer.graph["inputs"], peer.graph["nodes"]
    nodes = {
        name: Seen(None, node["label"], [node["label"]], node["inputs"])
        for node in stored
        for name in node["outputs"]
    }
    # No fusion takes in a random operator, so exposing these leaves the peer's run as it is.
    drawn = [name for node in stored if node["op_type"] in PURE_DRAWS for name in node["outputs"]]
    inner_draws = [name for name in drawn if name not in model.output_names]

    def run_peer(feeds: Feeds, names: list[str], *, is_optimized: bool = True) -> dict[str, Any]:
        return peer.run(renamed(feeds, model.input_names, peer_inputs), names, is_optimized=is_optimized)

    feeds, results = _working_feeds(model, peer, inputs, lambda feeds: run_peer(feeds, inner_draws))
    outputs = [name for name in results if name not in inner_draws]
    run = run_model(
        model, feeds, {}, draws={name: Seen(value) for name, value in results.items() if name in drawn}
    )

    def peer_run(values: Mapping[str, Any]) -> Run:
        tensors = tensors_of({name: Seen(value) for name, value in values.items()})
        return Run(None, tensors, [*peer_inputs, *run.inputs], outputs, nodes=nodes)

    untouched = peer_run({name: results[name] for name in outputs})
    inner = [
        name
        for name, seen in run.values.items()
        if name in nodes and name not in outputs and _is_numpys_own(seen.value.dtype)
    ]
    try:
        exposed = peer_run(run_peer(feeds, inner)) if inner else untouched
    except PeerFailure as failure:
        problem = f"{peer.name} fails when inner values are exposed, so only outputs are compared. {failure}"
        warnings.warn(as_text(problem), stacklevel=4)
        exposed = untouched

    def run_unoptimized() -> Run | None:
        with contextlib.suppress(PeerFailure):
            return peer_run(run_peer(feeds, [], is_optimized=False))
        return None

    return Runs(peer.name, run, untouched, exposed, run_unoptimized)


def _is_numpys_own(dtype: np.dtype[Any]) -> bool:
    """The peer returns no bfloat16 and no narrower type."""
    return dtype.type.__module__ == "numpy"


def _load(side: Side, peer: Peer) -> ModelSide:
    # The diff is to show what a program gets, and a program's 16-bit model is not rounded after each node.
    if side.provider == Side.provider and side.precision == "fp32":
        side = replace(side, provider_options={"round_each_node": 0, **side.provider_options})
    try:
        return ModelSide(side)
    except Error as error:
        try:
            peer.load()
        except PeerFailure as failure:
            raise ValueError(_neither("loads", error, peer, failure)) from error
        raise ValueError(f"{peer.name} loads the model, but Sardonyx does not: {error.message}") from error


def _working_feeds(
    model: ModelSide, peer: Peer, inputs: Inputs, run_peer: Callable[[Feeds], dict[str, Any]]
) -> tuple[Feeds, dict[str, Any]]:
    """The first on which both sides run, and the peer's results."""
    problems = []
    for feeds in inputs.candidates(model.session, {}):
        error = _error_of(model, feeds)
        try:
            results = run_peer(feeds)
        except PeerFailure as failure:
            if error and failure.has_loaded:
                problem = _neither("runs", error, peer, failure)
            else:
                verb = "runs" if not error else "loads"
                problem = f"Sardonyx {verb} the model, but {peer.name} does not: {failure}"
            if not (inputs.seeded and failure.has_loaded):
                raise ValueError(problem) from None
            problems.append(problem)
            continue
        if error:
            raise ValueError(f"{peer.name} runs the model, but Sardonyx does not: {error.message}") from error
        return feeds, results
    raise ValueError(f"The model {MADE_UP_ADVICE} {problems[0]}")


def _error_of(model: ModelSide, feeds: Feeds) -> Error | None:
    try:
        with _progress.stage("Trying the inputs"):
            model.session.run(None, feeds)
    except Error as error:
        return error
    return None


def _neither(verb: str, error: Error, peer: Peer, failure: PeerFailure) -> str:
    return f"Neither side {verb} the model. Sardonyx: {error.message.rstrip('.')}. {peer.name}: {failure}"
