"""The stages of the check, and their steps."""

import sys
from dataclasses import dataclass
from pathlib import Path

from harness.rows import HEADLINE

from .steps import Command, Stage, Step

SECONDS = 480
"""The usual deadline. The steps' own limits below are for this one, and grow with a later one."""
STAGES = ["resnet", "timings", "tests", "sanitizers"]

BUILD, SELF_TEST, EXPORT = "build", "self-test", "export "
SMALL = ["small_resnet", "small_bert", "small_segmenter"]
SHORT_TEXT = ["--length", "40"]
"""More than one tile of attention's keys, and not a whole number of them."""

TESTS = "tests/python/gpu"
NODE_CASES = f"{TESTS}/test_gpu_standard.py"
KERNEL_TESTS = [
    f"{TESTS}/test_gpu_{name}.py" for name in ("kernels", "tiles", "special_values", "narrow_attention")
]
COOPERATING = "(attention or queries or keys or reductions or pooling or tiles_of or in_tiles)"
"""Selects the tests of the kernels whose threads share memory or wait for each other."""
MOST_WORKERS = 8

OUR_KERNELS = ["--kernel-name", "kns=run_kernel"]
# Without a gap, a small overrun would land in the next block.
SANITIZER_TOOLS = {"memcheck": ["--padding", "256"], "racecheck": OUR_KERNELS, "synccheck": OUR_KERNELS}
FIRST_PORT, PORTS = 49152, 100
"""A sanitizer needs a port for each process that it watches, and by default all of them share ten."""


def sanitizer(tool: str, port: int) -> Command:
    command = ["compute-sanitizer", "--tool", tool, *SANITIZER_TOOLS[tool], "--error-exitcode", "1"]
    command += ["--port", str(port), "--max-connections", str(PORTS), "--launch-timeout", "0"]
    # The libraries probe the driver with calls that fail, and Sardonyx checks its own.
    return [*command, "--report-api-errors", "no", "--print-limit", "20"]


def program(name: str, *arguments: str | Path) -> Command:
    return [sys.executable, "-m", f"gpu_checks.{name}", *arguments]


@dataclass
class Plan:
    build: Path
    models: Path
    jobs: int
    seconds: float
    is_rehearsal: bool

    def stages(self, chosen: list[str], cmake_flags: list[str]) -> list[Stage]:
        later = [self._resnet(), self._timings(), self._tests(), self._sanitizers()]
        later = [stage for stage in later if stage.name in chosen]
        needs = dict.fromkeys(name for stage in later for step in stage.steps for name in step.needs)
        exports = [self._export(name.removeprefix(EXPORT)) for name in needs if name.startswith(EXPORT)]
        self_test = Step(SELF_TEST, program("self_test"), self._limit(45), [BUILD])
        return [
            Stage(BUILD, [*self._compiling(cmake_flags), *exports]),
            Stage(SELF_TEST, [self_test]),
            *later,
        ]

    def _compiling(self, flags: list[str]) -> list[Step]:
        configure = ["cmake", "-S", ".", "-B", self.build, "-G", "Ninja", "--log-level=WARNING"]
        configure += ["-DSARDONYX_PYTHON=ON", "-DSARDONYX_CUDA=ON", f"-DSARDONYX_TESTS={self.is_rehearsal}"]
        targets = ["_core", "sardonyx_emulator"] if self.is_rehearsal else ["_core"]
        build = ["cmake", "--build", self.build, "-j", str(self.jobs), "--target", *targets]
        return [
            Step("configure", [*configure, f"-DPython_EXECUTABLE={sys.executable}", *flags], self._limit(60)),
            Step(BUILD, build, needs=["configure"]),
        ]

    def _resnet(self) -> Stage:
        return Stage("resnet", [self._compare("small_resnet" if self.is_rehearsal else "resnet50")])

    def _timings(self) -> Stage:
        names, options = ["resnet50", "bert_base"], []
        if self.is_rehearsal:
            names = ["small_resnet", "small_bert"]
            options = ["--torch-device", "cpu", "--batches", "1", "2", *SHORT_TEXT]
        steps = [
            self._on_models(f"time {name}", "timing", [name], ["--kernels", *options], 80) for name in names
        ]
        if not self.is_rehearsal:
            steps.append(Step("time operators", program("operators"), self._limit(60), [SELF_TEST]))
        return Stage("timings", steps, is_serial=True)

    def _tests(self) -> Stage:
        others = ["small_vit"] if self.is_rehearsal else [name for name in HEADLINE if name != "resnet50"]
        steps = [
            self._pytest("node cases", [NODE_CASES], workers=min(self.jobs, 3), test_seconds=100),
            self._pytest("other tests", [TESTS, f"--ignore={NODE_CASES}"], workers=self.jobs // 2),
        ]
        for step in steps:
            step.seconds = self._limit(120)
        return Stage("tests", [*steps, *map(self._compare, others)])

    def _sanitizers(self) -> Stage:
        """They come last, so they may have all the time that is left."""
        models = self._on_models("memcheck models", "compare", SMALL, ["--may-be-slow", *SHORT_TEXT], SECONDS)
        watched = [
            ("memcheck", models),
            ("memcheck", self._pytest("memcheck kernels", KERNEL_TESTS, self.jobs // 2)),
        ]
        for tool in ("racecheck", "synccheck"):
            watched.append((tool, self._pytest(f"{tool} kernels", KERNEL_TESTS, self.jobs // 4, COOPERATING)))
        for index, (tool, step) in enumerate(watched):
            if tool == "memcheck":
                step.environment["SARDONYX_CUDA_SPLIT_ARENA"] = "1"
            if self.is_rehearsal:
                step.name += " (without the sanitizer)"
            else:
                step.command = [*sanitizer(tool, FIRST_PORT + index * PORTS), *step.command]
        return Stage("sanitizers", [step for _, step in watched])

    def _pytest(
        self, title: str, paths: list[str], workers: int, selection: str = "", test_seconds: float = 45
    ) -> Step:
        backend = "emulator" if self.is_rehearsal else "device and not emulator"
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-o", "verbosity_assertions=2", *paths]
        command += ["-k", f"{backend} and {selection}" if selection else backend, "--maxfail=50"]
        command += ["-p", "xdist.plugin", f"--numprocesses={min(max(workers, 1), MOST_WORKERS)}"]
        command += ["--max-worker-restart=50", "-p", "gpu_checks.isolation", f"--title={title}"]
        return Step(title, [*command, f"--hang-seconds={self._limit(test_seconds)}"], needs=[SELF_TEST])

    def _export(self, name: str) -> Step:
        # The compiler comes first, since everything waits for it.
        command = ["nice", *program("export", self._model(name))]
        return Step(EXPORT + name, command, self._limit(180), ["configure"])

    def _compare(self, name: str) -> Step:
        return self._on_models(f"compare {name}", "compare", [name], [], 60)

    def _on_models(
        self, title: str, module: str, names: list[str], options: list[str], seconds: float
    ) -> Step:
        command = program(module, *map(self._model, names), *options)
        return Step(title, command, self._limit(seconds), [SELF_TEST, *(EXPORT + name for name in names)])

    def _model(self, name: str) -> Path:
        return self.models / f"{name}.onnx"

    def _limit(self, seconds: float) -> float:
        return seconds * max(self.seconds / SECONDS, 1)
