"""Sessions on the GPU, how near their outputs must be, and what would make them slow."""

from pathlib import Path

import sardonyx
from sardonyx._tooling import internals

CUDA = "CUDAExecutionProvider"
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}
"""Of the relative L2 error against a reference in fp32, for each precision."""


def open_session(model: Path | str | bytes, **options: str) -> sardonyx.InferenceSession:
    """Raises if the provider cannot be used, lest the CPU pass in its place."""
    return sardonyx.InferenceSession(model, providers=[(CUDA, options)], enable_fallback=False)


def count_replays(session: sardonyx.InferenceSession) -> int:
    return internals.gpu_activity(session)["replays"]


def graph_faults(session: sardonyx.InferenceSession, earlier_replays: int = 0) -> list[str]:
    """For a session that has run several times on the same shapes and addresses."""
    activity = internals.gpu_activity(session)
    faults = []
    if activity["failed_captures"]:
        faults.append(f"a graph could NOT be recorded: {activity['capture_failure']}")
    if activity["replays"] == earlier_replays:
        faults.append("NO graph was replayed")
    return faults


def slow_fallbacks(session: sardonyx.InferenceSession) -> list[str]:
    activity = internals.gpu_activity(session)
    if activity["refusals"]:
        print(f"The libraries refused {activity['refusals']} calls. The last: {activity['refusal']}")
    ways = {"plain sums": activity["plain_sum_nodes"], "cuDNN's last resort": activity["last_resort_nodes"]}
    return [f"SLOW: {way} in {len(nodes)} nodes, such as {nodes[0]}" for way, nodes in ways.items() if nodes]
