"""From a profiler's events to a row for each step."""

from typing import TYPE_CHECKING

import numpy as np

from sardonyx.cli._shared.command import Array, CommandError, Report

if TYPE_CHECKING:
    from sardonyx._core import Profile, Step

_MOST_TIMELINE_EVENTS = 20_000


def summarize(profile: "Profile", labels: list[str], limits: Report) -> Report:
    """The events must come from runs on one thread."""
    events, steps = profile["events"], profile["steps"]
    ends = np.flatnonzero(events[:, 0] < 0)
    if not ends.size:
        raise CommandError("one run has more steps than a profile holds")
    runs = [run[:-1] for run in np.split(events[: ends[-1] + 1], ends[:-1] + 1)]
    calls, nanoseconds, *counts = np.median([_own_totals(run, steps) for run in runs], axis=0).T
    total = nanoseconds.sum()
    rows: list[Report] = [
        _describe(step, int(calls[index]), nanoseconds[index], limits)
        | {
            "step": index,
            "share": nanoseconds[index] / total if total else 0.0,
            "counters": {
                label: round(column[index])
                for label, column in zip(labels, counts, strict=True)
                if not np.isnan(column[index])
            },
        }
        for index, step in enumerate(steps)
        if calls[index]
    ]
    typical = int(np.argsort(events[ends, 3])[len(ends) // 2])
    start, duration = events[ends[typical], 2:4].tolist()
    timeline = runs[typical]
    if len(timeline) > _MOST_TIMELINE_EVENTS:
        timeline = timeline[np.sort(np.argsort(timeline[:, 3])[-_MOST_TIMELINE_EVENTS:])]
    return {
        "runs": len(runs),
        "run_ms": duration / 1e6,
        "steps_ms": total / 1e6,
        "arena_bytes": profile["arena_bytes"],
        "limits": limits,
        "counters": [label for label in labels if any(label in row["counters"] for row in rows)],
        "steps": sorted(rows, key=lambda row: -row["ms"]),
        "timeline": [
            [step, (begin - start) / 1e6, length / 1e6] for step, _, begin, length in timeline[:, :4].tolist()
        ],
    }


def _own_totals(run: Array, steps: "list[Step]") -> Array:
    """For each step: its calls, time and counts, less those of the steps in its subgraphs. NaN is unknown."""
    amounts = np.where(run[:, 3:] < 0, np.nan, run[:, 3:])
    totals = np.zeros((len(steps), 1 + amounts.shape[1]))
    # An event follows those inside it.
    inside = np.zeros((2 + max((step["depth"] for step in steps), default=0), amounts.shape[1]))
    for index, amount in zip(run[:, 0], amounts, strict=True):
        depth = steps[index]["depth"]
        totals[index] += [1, *np.maximum(amount - inside[depth + 1], 0)]
        inside[depth] += amount
        inside[depth + 1] = 0
    return totals


def _describe(step: "Step", calls: int, nanoseconds: float, limits: Report) -> Report:
    operations, moved = 2 * step["multiply_adds"] * calls, step["moved_bytes"] * calls
    gflops, gbps = (
        amount / nanoseconds if amount and nanoseconds else None for amount in (operations, moved)
    )
    is_cpu = step["kernel"] != "device"
    return {
        "node": step["label"],
        "op_type": step["op_type"],
        "kernel": step["kernel"],
        "origins": step["origins"],
        "depth": step["depth"],
        "inputs": [tensor and tensor[1] for tensor in step["inputs"]],
        "outputs": [tensor and tensor[1] for tensor in step["outputs"]],
        "calls": calls,
        "ms": nanoseconds / 1e6,
        "operations": operations,
        "moved_bytes": moved,
        "gflops": gflops,
        "gbps": gbps if is_cpu else None,
        "compute_share": gflops and gflops / limits["gflops"],
        "bandwidth_share": gbps / limits["gbps"] if gbps and is_cpu else None,
        "parameter_bytes": step["parameter_bytes"],
        "output_bytes": step["output_bytes"],
        "scratch_bytes": step["scratch_bytes"],
    }
