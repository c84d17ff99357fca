"""Times Sardonyx beside other runtimes, after checking that their outputs agree.

The status is 1 if Sardonyx failed or gave wrong outputs on any row.
"""

import argparse
import fnmatch
import importlib.metadata
import importlib.util
import json
import os
import platform
import sys
import tempfile
from pathlib import Path

from harness import measure, report
from harness.engines import ENGINES, REFERENCE, SUBJECT
from harness.models import count_flops, write_chain
from harness.rows import list_rows, repeat
from harness.workloads import Repeat

STARTUP_MODELS = ["resnet50", "bert_base"]
NODE_COUNTS = [10_000, 100_000]


def parse_arguments() -> argparse.Namespace:
    installed = [name for name, engine in ENGINES.items() if importlib.util.find_spec(engine.package)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", type=Path, default=Path("models"), help="the folder from export_models.py"
    )
    parser.add_argument(
        "--only",
        nargs="+",
        default=["*"],
        metavar="PATTERN",
        help="row names, with shell wildcards: resnet18 'mobilenet*' '*batch*' 'startup*' scaling",
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1])
    parser.add_argument(
        "--engines", nargs="+", choices=ENGINES, default=installed, help="default: all installed"
    )
    parser.add_argument("--seconds", type=float, default=2, help="timing budget for each engine on each row")
    parser.add_argument("--repeats", type=int, default=3, help="fresh processes for each startup figure")
    parser.add_argument(
        "--peak-gflops", type=float, help="one core's measured limit, to report our share of it"
    )
    parser.add_argument("--json", type=Path, help="write the results here, for chart.py")
    parser.add_argument("--markdown", type=Path, help="write the tables here as well")
    arguments = parser.parse_args()
    if not arguments.models.is_dir():
        parser.error(f"there is no folder {arguments.models}: run export_models.py first")
    arguments.engines = [name for name in ENGINES if name in [*arguments.engines, REFERENCE]]
    return arguments


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores"


def version(engine: str) -> str:
    package = ENGINES[engine].package
    return (
        importlib.import_module(package).__version__
        if engine == SUBJECT
        else importlib.metadata.version(package)
    )


def run(arguments: argparse.Namespace, scratch: Path) -> dict[str, list[dict]]:
    sections = {"speed": [], "startup": [], "scaling": []}

    def wanted(name: str) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in arguments.only)

    def record(section: str, name: str, threads: int, cells: measure.Cells, **details) -> None:
        sections[section].append({"name": name, "threads": threads, **details, "engines": cells})
        figures = [
            f"{engine} {cell.get('error') or report.number(cell['seconds'], 1e3)}"
            for engine, cell in cells.items()
        ]
        print(f"{name} (threads: {threads}), ms: " + ", ".join(figures), file=sys.stderr)

    for row in list_rows(arguments.models, scratch):
        if wanted(row.name):
            workload = row.make_workload(row.path)
            counted = arguments.peak_gflops and isinstance(workload, Repeat)
            flops = count_flops(row.path, workload.feeds) if counted else None
            for threads in arguments.threads:
                cells = measure.steady_state(
                    arguments.engines, row.path, workload, threads, arguments.seconds
                )
                record("speed", row.name, threads, cells, flops=flops)
    for name in STARTUP_MODELS:
        path = arguments.models / f"{name}.onnx"
        if wanted(f"startup {name}") and path.exists():
            for threads in arguments.threads:
                cells = measure.cold_start(arguments.engines, path, repeat(path), threads, arguments.repeats)
                record("startup", name, threads, cells)
    if wanted("scaling"):
        for nodes in NODE_COUNTS:
            path = scratch / f"chain{nodes}.onnx"
            write_chain(path, nodes)
            # The peers take many minutes over the larger graph.
            cells = measure.cold_start([SUBJECT], path, repeat(path), 1, arguments.repeats)
            record("scaling", f"{nodes} nodes", 1, cells, nodes=nodes)
    return sections


def main() -> int:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        sections = run(arguments, Path(scratch))
    rows = [row for section in sections.values() for row in section]
    if not rows:
        sys.exit("no row has such a name")
    results = {
        "machine": describe_machine(),
        "engines": {engine: version(engine) for engine in arguments.engines},
        "peak_gflops": arguments.peak_gflops,
        **sections,
    }
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1) + "\n")
    tables = report.markdown(results)
    if arguments.markdown:
        arguments.markdown.write_text(tables)
    print(tables, end="")
    return int(any("error" in row["engines"].get(SUBJECT, {}) for row in rows))


if __name__ == "__main__":
    sys.exit(main())
