"""Checks that models run wholly on the GPU, and give what the CPU provider gives."""

import argparse
import sys
from pathlib import Path

import numpy as np

import sardonyx
from harness.measure import relative_error
from harness.models import make_feeds

from .sessions import TOLERANCES, open_session

CALLS = 3
"""Enough to run directly, to record a graph and to replay it."""


def check(path: Path, length: int) -> bool:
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
        steps = [step["op_type"] for step in session._profile_steps(feeds)]
        is_whole = steps == ["Region"]
        place = "wholly on the device" if is_whole else f"NOT wholly on the device: {' '.join(steps)}"
        print(f"{path.stem} {precision}: error {np.max(errors):.1e} (at most {tolerance:.0e}), {place}")
        passed &= is_whole and bool(np.max(errors) <= tolerance)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--length", type=int, default=128, help="tokens in a text")
    arguments = parser.parse_args()
    return sum(not check(path, arguments.length) for path in arguments.models)


if __name__ == "__main__":
    sys.exit(main())
