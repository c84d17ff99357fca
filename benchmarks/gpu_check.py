"""Builds Sardonyx and runs all that needs a GPU, the most valuable first. `make gpu-check` calls this."""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from gpu_checks.plan import SECONDS, STAGES, Plan
from gpu_checks.report import Report
from gpu_checks.runner import Runner

ROOT = Path(__file__).resolve().parents[1]


def parse_arguments() -> argparse.Namespace:
    def absolute(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=absolute, required=True, help="the folder to build in")
    parser.add_argument("--report", type=absolute, required=True, help="the folder for the results")
    parser.add_argument(
        "--seconds", type=float, default=SECONDS, help="the deadline, which includes the build"
    )
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="steps to run at once")
    parser.add_argument("--stages", nargs="*", choices=STAGES, help="run only these, after the self-test")
    parser.add_argument("--rehearse", action="store_true", help="use the emulator and small models")
    parser.add_argument("cmake_flags", nargs="*", help="options for CMake, after --")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


def set_environment(build: Path, is_rehearsal: bool) -> None:
    """The steps inherit it."""
    os.chdir(ROOT)
    paths = [ROOT / "python", ROOT / "benchmarks", *filter(None, [os.environ.get("PYTHONPATH")])]
    os.environ.update(
        PYTHONPATH=os.pathsep.join(map(str, paths)),
        PYTHONUNBUFFERED="1",
        PYTHONFAULTHANDLER="1",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        SARDONYX_BUILD_DIR=str(build),
        SARDONYX_CUDA_LIBRARY=str(
            build / ("libsardonyx_emulator.so" if is_rehearsal else "libsardonyx_cuda.so")
        ),
    )


def main() -> int:
    started = time.monotonic()
    arguments = parse_arguments()
    set_environment(arguments.build, arguments.rehearse)
    with tempfile.TemporaryDirectory() as models:
        plan = Plan(arguments.build, Path(models), arguments.jobs, arguments.seconds, arguments.rehearse)
        stages = plan.stages(arguments.stages or STAGES, arguments.cmake_flags)
        title = "The rehearsal, which uses no GPU," if arguments.rehearse else "The check"
        report = Report(arguments.report, title, stages)
        runner = Runner(report, arguments.jobs, arguments.seconds)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: runner.stop())
        for stage in stages:
            runner.run(stage)
    print(f"\n{report.summary()}It took {time.monotonic() - started:.0f} s. See {arguments.report}.")
    return int(not report.is_success())


if __name__ == "__main__":
    sys.exit(main())
