"""Quantises pretrained models with Sardonyx and with ONNX Runtime, and runs both files on both runtimes."""

import argparse
import contextlib
import os
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx

from harness import measure, report
from harness.engines import ENGINES, REFERENCE, SUBJECT
from harness.quantizing_cases import CASES, Case
from harness.worker import Worker
from sardonyx import quantizer

FLOAT32 = "float32"
RUNTIMES = (SUBJECT, REFERENCE)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, default=Path("models"), help="see benchmarks/README.md")
    parser.add_argument(
        "--photos",
        type=Path,
        default=Path("/usr/share/doc/opencv-doc/examples/data"),
        help="OpenCV's sample pictures (default: %(default)s)",
    )
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument(
        "--seconds", type=float, default=2, help="timing budget for each; 0 for accuracy alone"
    )
    parser.add_argument("--no-accuracy", action="store_true", help="only time")
    return parser.parse_args()


def is_standard(path: Path) -> bool:
    with contextlib.suppress(onnx.checker.ValidationError):
        onnx.checker.check_model(path)
        return True
    return False


def make_files(case: Case, stem: Path, threads: int) -> dict[str, Path]:
    """By their makers. A file that exists is kept."""
    stem.parent.mkdir(exist_ok=True)
    ours = stem.with_suffix(f".{SUBJECT}.onnx")
    if not ours.exists():
        data, start = case.calibration(), time.perf_counter()
        result = quantizer.quantize(case.original, ours, to=case.to, data=data, threads=threads)
        print(f"{case.name} took {time.perf_counter() - start:.0f} s: {result}", file=sys.stderr)
        # genai's builder puts an operator of its own into the standard's domain.
        if is_standard(case.original) and not is_standard(ours):
            sys.exit(f"onnx.checker refuses {ours}")
    return {SUBJECT: ours, REFERENCE: case.peer(stem.with_suffix(f".{REFERENCE}.onnx"))}


def time_in_turns(case: Case, files: dict[str, Path], threads: int, seconds: float) -> measure.Cells:
    contenders = {f"{maker} on {runtime}": (runtime, files[maker]) for maker in files for runtime in RUNTIMES}
    contenders[FLOAT32] = SUBJECT, case.original
    workload = case.make_workload(case.original)
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(Worker()) for name in contenders}
        for name, (runtime, path) in contenders.items():
            workers[name].call("start", runtime, path, threads, workload)
        cells = {name: {"rounds": []} for name in workers}
        measure.alternate(workers, cells, workload.calls, seconds)
    return cells


def measure_case(case: Case, files: dict[str, Path], arguments: argparse.Namespace) -> list[list[str]]:
    def answers(runtime: str, path: Path):
        return case.answers(ENGINES[runtime](path).load(arguments.threads, None))

    cells = time_in_turns(case, files, arguments.threads, arguments.seconds) if arguments.seconds else {}
    expected = None if arguments.no_accuracy else answers(REFERENCE, case.original)
    lines = []
    for maker, path in files.items():
        size = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
        line = [f"{case.name} {case.to}", maker, report.number(size, 1e-6)]
        for runtime in RUNTIMES:
            line.append("-" if expected is None else case.accuracy(answers(runtime, path), expected))
        line += [report.number(report.ratio(cells, FLOAT32, f"{maker} on {runtime}")) for runtime in RUNTIMES]
        lines.append(line)
    return lines


def main() -> None:
    arguments = parse_arguments()
    lines = []
    for name in arguments.only:
        case = CASES[name](arguments.models, arguments.photos)
        files = make_files(case, arguments.models / "quantizing" / name, arguments.threads)
        lines += measure_case(case, files, arguments)
    header = ["Model", "Quantiser", "MB", *(f"Accuracy on {runtime}" for runtime in RUNTIMES)]
    print(report.table([*header, *(f"Speed on {runtime}" for runtime in RUNTIMES)], lines))


if __name__ == "__main__":
    main()
