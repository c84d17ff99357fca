"""Times the generation of text at several lengths of context, beside other runtimes."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from harness.worker import Worker

ENTRANTS = {
    "sardonyx-shared": ("sardonyx", "shared"),
    "sardonyx-plain": ("sardonyx", "plain"),
    "onnxruntime-shared": ("onnxruntime", "shared"),
    "onnxruntime-plain": ("onnxruntime", "plain"),
    "genai": ("onnxruntime", "genai"),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder from onnxruntime-genai's model builder")
    parser.add_argument("--entrants", nargs="*", choices=ENTRANTS, default=list(ENTRANTS)[:4])
    parser.add_argument("--contexts", nargs="+", type=int, default=[32, 2000, 4000])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--capacity", type=int, default=8192, help="the positions of a shared buffer")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=16, help="in each round")
    parser.add_argument(
        "--prompts",
        action="store_true",
        help="read each context as a prompt, and give that speed and the peak memory",
    )
    parser.add_argument("--llama", nargs=2, metavar=("LLAMA_BENCH", "GGUF"), help="also time llama.cpp")
    return parser.parse_args()


def measure(arguments: argparse.Namespace, threads: int, context: int) -> dict[str, list[float]]:
    """For each entrant: its tokens a second, and with prompts also their tokens a second and the peak MiB."""
    with contextlib.ExitStack() as stack:
        workers, prompt_seconds = {}, {}
        for name in arguments.entrants:
            worker = workers[name] = stack.enter_context(Worker("harness.generation"))
            worker.call("start", *ENTRANTS[name], arguments.model, threads, arguments.capacity)
            prompt_seconds[name] = worker.call("prepare", context, arguments.prompts)
        times, peaks = {name: [] for name in workers}, {}
        for number in range(arguments.rounds):
            for name, worker in workers.items():
                times[name] += worker.call("time_steps", arguments.steps, number > 0)
                # Rewinding takes memory that generating does not.
                peaks.setdefault(name, worker.call("peak_bytes") / 2**20)
    rows = {name: [1 / statistics.median(seconds)] for name, seconds in times.items()}
    for name in rows if arguments.prompts else []:
        rows[name] += [context / prompt_seconds[name], peaks[name]]
    return rows


def measure_llama(arguments: argparse.Namespace, threads: int, context: int) -> list[float]:
    """The better of its results with and without flash attention."""
    program, model = arguments.llama

    def best(*options: object) -> float:
        command = [program, "-m", model, "-t", threads, "-fa", "0,1", "-o", "json", *options]
        output = subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout
        return max(statistics.median(test["samples_ts"]) for test in json.loads(output))

    row = [best("-p", 0, "-n", arguments.steps, "-d", context, "-r", arguments.rounds)]
    return [*row, best("-p", context, "-n", 0, "-r", 1)] if arguments.prompts else row


def main() -> None:
    arguments = parse_arguments()
    columns = ["Threads", "Context", "Entrant", "Tokens/s"]
    columns += ["Prompt tokens/s", "Peak MiB"] if arguments.prompts else []
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for threads in arguments.threads:
        for context in arguments.contexts:
            rows = measure(arguments, threads, context)
            if arguments.llama:
                rows["llama.cpp"] = measure_llama(arguments, threads, context)
            for name, row in rows.items():
                cells = [str(threads), str(context), name, *(f"{figure:.1f}" for figure in row)]
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
