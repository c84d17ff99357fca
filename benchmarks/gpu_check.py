"""Runs everything that needs a GPU. `make gpu-check` builds Sardonyx and calls this."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from harness.rows import HEADLINE

ROOT = Path(__file__).resolve().parents[1]
SMALL = ["small_resnet", "small_bert"]
TIMED = ["resnet50", "bert_base"]
SHORT_TEXT = ["--length", "40"]
"""More than one tile of attention's keys, and not a whole number of them."""
STEP_SECONDS = 240
# The libraries probe the driver with calls that fail, and Sardonyx checks its own.
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
SANITIZER_TOOLS = {"memcheck": [], "racecheck": ["--kernel-name", "kns=run_kernel"]}

Command = list[str | Path]


def program(name: str, *arguments: str | Path) -> Command:
    return [sys.executable, "-m", f"gpu_checks.{name}", *arguments]


def execute(command: Command, environment: dict[str, str]) -> tuple[bool, str]:
    """Whether it succeeded, and what it printed."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    try:
        process = subprocess.Popen(command, cwd=ROOT, env=environment, process_group=0, **pipes)
    except FileNotFoundError:
        return False, f"{command[0]} is not installed.\n"
    try:
        output = process.communicate(timeout=STEP_SECONDS)[0]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        output = f"{process.communicate()[0]}It was stopped after {STEP_SECONDS} s.\n"
    return process.returncode == 0, output


class Check:
    def __init__(self, folder: Path, emulator: Path | None):
        self.folder = folder
        self.is_rehearsal = emulator is not None
        self.failures: list[str] = []
        paths = [ROOT / "python", ROOT / "benchmarks", *filter(None, [os.environ.get("PYTHONPATH")])]
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONUNBUFFERED": "1",
        }
        self.environment.pop("SARDONYX_CUDA_LIBRARY", None)
        if emulator:
            self.environment["SARDONYX_CUDA_LIBRARY"] = str(emulator.resolve())

    def model(self, name: str) -> Path:
        return self.folder / f"{name}.onnx"

    def report(self, title: str, passed: bool, text: str) -> bool:
        print(f"== {title}: {'passed' if passed else 'FAILED'}\n{text}", end="", flush=True)
        if not passed:
            self.failures.append(title)
        return passed

    def step(self, title: str, command: Command) -> bool:
        start = time.monotonic()
        passed, output = execute(command, self.environment)
        return self.report(f"{title} ({time.monotonic() - start:.0f} s)", passed, output)

    def run_tests(self) -> None:
        results = self.folder / "tests.xml"
        selection = "emulator" if self.is_rehearsal else "device and not emulator"
        pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail=20", f"--junitxml={results}"]
        if self.step("tests", [*pytest, "tests/python/gpu", "-k", selection]):
            counts = ElementTree.parse(results).find("testsuite").attrib
            if 2 * int(counts["skipped"]) > int(counts["tests"]):
                self.report("tests", False, "Most were skipped.\n")

    def export(self, name: str) -> bool:
        return self.step(f"export {name}", program("export", self.model(name)))

    def compare(self, name: str) -> None:
        if self.export(name):
            self.step(f"compare {name}", program("compare", self.model(name)))

    def sanitize(self, name: str) -> None:
        if self.export(name):
            command = program("compare", self.model(name), *SHORT_TEXT)
            if self.is_rehearsal:
                self.step(f"compare {name}", command)
                return
            for tool, options in SANITIZER_TOOLS.items():
                self.step(f"{tool} {name}", [*SANITIZER, "--tool", tool, *options, *command])

    def time(self, name: str) -> None:
        options = ["--torch-device", "cpu", "--batches", "1", "2", *SHORT_TEXT] if self.is_rehearsal else []
        self.step(f"time {name}", program("timing", self.model(name), *options))

    def run(self, jobs: int) -> None:
        if not self.step("open the GPU", program("sessions")):
            return
        with ThreadPoolExecutor(jobs) as pool:
            tasks = [pool.submit(self.run_tests), *(pool.submit(self.sanitize, name) for name in SMALL)]
            tasks += [
                pool.submit(self.compare, name) for name in (["small_vit"] if self.is_rehearsal else HEADLINE)
            ]
        for task in tasks:
            task.result()
        # Nothing else may use the GPU while it is timed.
        for name in SMALL if self.is_rehearsal else TIMED:
            self.time(name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", type=Path, metavar="LIBRARY", help="use this emulator and small models")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="steps to run at once")
    parser.add_argument(
        "--started", type=float, default=time.time(), help="when the build began, in Unix time"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        check = Check(Path(folder), arguments.rehearse)
        check.run(arguments.jobs)
    subject = "The rehearsal, which uses no GPU," if check.is_rehearsal else "The check"
    verdict = f"FAILED: {', '.join(check.failures)}" if check.failures else "passed"
    print(f"{subject} took {time.time() - arguments.started:.0f} s and {verdict}.")
    return int(bool(check.failures))


if __name__ == "__main__":
    sys.exit(main())
