"""Checks that models run wholly on the GPU as replayed graphs, and give what the CPU provider gives."""

import argparse
import sys
from pathlib import Path

import numpy as np

import sardonyx
from harness.measure import relative_error
from harness.models import make_feeds

from .report import state_finding
from .sessions import TOLERANCES, graph_faults, open_session, slow_fallbacks

CALLS = 3
"""Enough to run directly, to record a graph and to replay it."""


def check(path: Path, length: int, may_be_slow: bool = False) -> bool:
    feeds = make_feeds(path, batch=2, length=length)
    if "attention_mask" in feeds:
        feeds["attention_mask"][1, length // 2 :] = 0
    # The calls take turns, so that a replay which writes nothing cannot pass on the outputs before it.
    turns = [feeds, {name: array[::-1].copy() for name, array in feeds.items()}]
    options = sardonyx.SessionOptions()
    options.intra_op_num_threads = 2
    reference = sardonyx.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    expected = [reference.run(None, turn) for turn in turns]

    passed = True
    for precision, tolerance in TOLERANCES.items():
        session = open_session(path, precision=precision)
        errors = [relative_error(session.run(None, turns[i % 2]), expected[i % 2]) for i in range(CALLS)]
        error = np.max(errors)
        faults = [] if error <= tolerance else [f"WRONG, since it may be at most {tolerance:.0e}"]
        faults += graph_faults(session)
        if not may_be_slow:
            faults += slow_fallbacks(session)
        steps = [step["op_type"] for step in session._profile_steps(feeds)]
        if steps != ["Region"]:
            faults.append(f"NOT wholly on the device: its steps are {', '.join(sorted(set(steps)))}")
        state_finding("; ".join([f"{path.stem} {precision}: error {error:.1e}", *faults]))
        passed &= not faults
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--length", type=int, default=128, help="tokens in a text")
    parser.add_argument("--may-be-slow", action="store_true", help="allow the slow fallbacks")
    arguments = parser.parse_args()
    return sum(not check(path, arguments.length, arguments.may_be_slow) for path in arguments.models)


if __name__ == "__main__":
    sys.exit(main())
