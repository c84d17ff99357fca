"""Times single operators beside ONNX Runtime, to find where Sardonyx is slow.

A ratio is ONNX Runtime's time over Sardonyx's, and the worst come first. The status is 1 if Sardonyx failed
or disagreed on any case.
"""

import argparse
import dataclasses
import json
import re
import statistics
import sys
from pathlib import Path

from operator_cases import CASES, operators_without_a_case
from operator_cases.timing import Result, measure

# Below this, a ratio is a loss and not noise.
PARITY = 0.95


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="PATTERN",
        help="regular expressions to find in the cases' names: '^Reduce' 'Transpose uint8' float64",
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.05, help="timing budget for each runtime and case")
    parser.add_argument("--list", action="store_true", help="print the cases' names, and time nothing")
    parser.add_argument("--json", type=Path, help="write the results here as well")
    return parser.parse_args()


def report(results: list[Result]) -> str:
    timed = sorted((result for result in results if result.is_timed), key=lambda result: result.ratio)
    lines = [f"{'ratio':>7} {'ours, ms':>9} {'ORT, ms':>9}  case"]
    lines += [f"{r.ratio:7.2f} {r.seconds * 1e3:9.3f} {r.peer_seconds * 1e3:9.3f}  {r.name}" for r in timed]
    lines += [
        f"{'-':>7} {r.seconds * 1e3:9.3f} {'-':>9}  {r.name}: {r.peer_error}" for r in results if r.peer_error
    ]
    lines += [f"FAILED {r.name}: {r.error}" for r in results if r.error]
    if timed:
        mean = statistics.geometric_mean(result.ratio for result in timed)
        losses = sum(result.ratio < PARITY for result in timed)
        lines += [f"\nGeometric mean of {len(timed)} cases: {mean:.2f}. Under {PARITY}: {losses}."]
    return "\n".join(lines)


def main() -> int:
    arguments = parse_arguments()
    cases = [case for case in CASES if any(re.search(pattern, case.name) for pattern in arguments.only)]
    if not cases:
        sys.exit("no case has such a name")
    if arguments.list:
        print("\n".join(case.name for case in cases))
    else:
        results = [measure(case, arguments.threads, arguments.seconds) for case in cases]
        print(report(results))
        if arguments.json:
            arguments.json.write_text(json.dumps([dataclasses.asdict(r) for r in results], indent=1) + "\n")
    if len(cases) == len(CASES):
        print(f"\nOperators without a case: {', '.join(operators_without_a_case()) or 'none'}.")
    return int(not arguments.list and any(result.error for result in results))


if __name__ == "__main__":
    sys.exit(main())
