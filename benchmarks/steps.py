"""Prints where a model's time goes: each step, then the totals by operator and kernel."""

import argparse
import statistics
from collections import defaultdict
from pathlib import Path

from harness.engines import Sardonyx
from harness.models import make_feeds


def profile(session, feeds, runs: int) -> list[dict]:
    """The steps, each with its median time in milliseconds."""
    session.run(None, feeds)
    profiles = [session._profile_steps(feeds) for _ in range(runs)]
    return [
        samples[0] | {"ms": statistics.median(sample["nanoseconds"] for sample in samples) / 1e6}
        for samples in zip(*profiles, strict=True)
    ]


def shapes_text(shapes: list) -> str:
    return " ".join("x".join(map(str, shape)) or "scalar" for shape in shapes if shape is not None)


def print_steps(steps: list[dict], total: float) -> None:
    print(f"{'ms':>9} {'share':>6}  {'operator':<20} {'kernel':<26} {'shapes':<52} node")
    for step in steps:
        shapes = f"{shapes_text(step['input_shapes'])} -> {shapes_text(step['output_shapes'])}"
        figures = f"{step['ms']:9.3f} {step['ms'] / total:6.1%}"
        print(f"{figures}  {step['op_type']:<20} {step['kernel']:<26} {shapes:<52} {step['label']}")


def print_totals(steps: list[dict], total: float) -> None:
    groups = defaultdict(list)
    for step in steps:
        groups[step["op_type"], step["kernel"]].append(step["ms"])
    print(f"{'ms':>9} {'share':>6}  {'operator':<20} {'kernel':<26} steps")
    for (op_type, kernel), times in sorted(groups.items(), key=lambda group: -sum(group[1])):
        print(f"{sum(times):9.3f} {sum(times) / total:6.1%}  {op_type:<20} {kernel:<26} {len(times)}")
    print(f"{total:9.3f} {1:6.0%}  {'all':<47} {len(steps)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--length", type=int, default=128, help="tokens in the input; 1 for a decoding step")
    parser.add_argument("--past", type=int, default=16, help="tokens in the cache")
    parser.add_argument("--top", type=int, metavar="N", help="list only the N slowest steps")
    arguments = parser.parse_args()

    feeds = make_feeds(arguments.model, arguments.batch, arguments.length, arguments.past)
    steps = profile(Sardonyx(arguments.model).session(arguments.threads), feeds, arguments.runs)
    total = sum(step["ms"] for step in steps)
    slowest = sorted(steps, key=lambda step: -step["ms"])[: arguments.top]
    print_steps(steps if arguments.top is None else slowest, total)
    print()
    print_totals(steps, total)


if __name__ == "__main__":
    main()
