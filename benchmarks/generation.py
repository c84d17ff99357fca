"""Times the generation of text at several lengths of context, beside other runtimes."""

import argparse
import contextlib
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from harness.llama_bench import LlamaBench
from harness.step_bytes import StepBytes
from harness.worker import Worker

ENTRANTS = {
    "sardonyx-shared": ("sardonyx", "shared"),
    "sardonyx-plain": ("sardonyx", "plain"),
    "onnxruntime-shared": ("onnxruntime", "shared"),
    "onnxruntime-plain": ("onnxruntime", "plain"),
    "genai": ("onnxruntime", "genai"),
}
FLASH_ATTENTION = {"llama.cpp": 0, "llama.cpp-flash": 1}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder from onnxruntime-genai's model builder")
    parser.add_argument("--entrants", nargs="*", choices=ENTRANTS, default=list(ENTRANTS)[:4])
    parser.add_argument("--contexts", nargs="+", type=int, default=[32, 2000, 4000])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--capacity", type=int, default=8192, help="the positions of a shared buffer")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=16, help="in each round")
    parser.add_argument(
        "--prompts",
        action="store_true",
        help="time the reading of each context as a prompt instead, and give the peak memory",
    )
    parser.add_argument("--llama", nargs=2, metavar=("LLAMA_BENCH", "GGUF"), help="also time llama.cpp")
    return parser.parse_args()


class Entrant(NamedTuple):
    #: Gives the seconds for each token.
    take_turn: Callable[[], float]
    step_bytes: int
    peak_mib: str = "-"


class Contest:
    """All the entrants, at one number of threads and one length of context."""

    def __init__(self, arguments: argparse.Namespace, reads: StepBytes, threads: int, context: int):
        self.arguments, self.reads, self.threads, self.context = arguments, reads, threads, context

    def start_worker(self, stack: contextlib.ExitStack, name: str) -> Entrant:
        arguments, (engine, loop) = self.arguments, ENTRANTS[name]
        worker = stack.enter_context(Worker("harness.generation"))
        worker.call("start", engine, loop, arguments.model, self.threads, arguments.capacity)
        worker.call("prepare", self.context, arguments.prompts)
        request = ["time_prompt"] if arguments.prompts else ["time_steps", arguments.steps]
        step_bytes = self.reads.of_onnx(self.context, narrows_scales=engine == "sardonyx")
        return Entrant(partial(worker.call, *request), step_bytes, f"{worker.call('peak_bytes') / 2**20:.0f}")

    def start_llama(self, stack: contextlib.ExitStack, name: str) -> Entrant:
        arguments = self.arguments
        counts = ",".join(
            [str(self.context if arguments.prompts else arguments.steps)] * (1 + arguments.rounds)
        )
        tests = ["-p", counts, "-n", 0] if arguments.prompts else ["-p", 0, "-n", counts, "-d", self.context]
        llama = stack.enter_context(
            LlamaBench(*arguments.llama, self.threads, ["-fa", FLASH_ATTENTION[name], *tests])
        )
        return Entrant(llama.seconds_per_token, self.reads.of_gguf(self.context, llama.weight_bytes))

    def start_all(self, stack: contextlib.ExitStack) -> dict[str, Entrant]:
        names = [*(FLASH_ATTENTION if self.arguments.llama else []), *self.arguments.entrants]

        def start(name: str) -> Entrant:
            return (self.start_worker if name in ENTRANTS else self.start_llama)(stack, name)

        # Some must read the whole context first, which is not timed.
        with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) // self.threads)) as pool:
            return dict(zip(names, pool.map(start, names), strict=True))

    def measure(self) -> dict[str, list[str]]:
        """Each entrant's cells of the table."""
        with contextlib.ExitStack() as stack:
            entrants = self.start_all(stack)
            turns = {name: entrant.take_turn for name, entrant in entrants.items()}
            if not self.arguments.prompts:
                memory = stack.enter_context(Worker("harness.bandwidth"))
                memory.call("start", self.threads)
                turns["memory"] = partial(memory.call, "bytes_per_second")
            rounds = [{name: turn() for name, turn in turns.items()} for _ in range(self.arguments.rounds)]
        medians = {name: statistics.median(results[name] for results in rounds) for name in turns}

        def last_cell(name: str) -> str:
            if self.arguments.prompts:
                return entrants[name].peak_mib
            share = entrants[name].step_bytes / medians[name] / medians["memory"]
            return f"{share:.0%} of {medians['memory'] / 1e9:.1f} GB/s"

        return {name: [f"{1 / medians[name]:.1f}", last_cell(name)] for name in entrants}


def main() -> None:
    arguments = parse_arguments()
    reads = StepBytes(arguments.model)
    columns = ["Threads", "Context", "Entrant", "Tokens/s", "Peak MiB" if arguments.prompts else "Bandwidth"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for threads in arguments.threads:
        for context in arguments.contexts:
            for name, cells in Contest(arguments, reads, threads, context).measure().items():
                print("| " + " | ".join([str(threads), str(context), name, *cells]) + " |", flush=True)


if __name__ == "__main__":
    main()
