"""Times a model beside PyTorch at equal precision, with its inputs and output on the device."""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import sardonyx
from harness.engines import Feeds
from harness.measure import relative_error
from harness.models import make_feeds

from .export import make_recipe
from .kernels import describe_kernels
from .report import state_finding
from .sessions import TOLERANCES, count_replays, graph_faults, open_session, slow_fallbacks

TORCH_TYPES = {"fp16": torch.float16, "fp32": torch.float32}
"""In the order of timing."""
WARM_UP_CALLS = 3
ROUNDS = 5
ROUND_SECONDS = 0.1


@dataclass
class Contender:
    call: Callable[[], None]
    """Returns when the device has finished."""
    read_output: Callable[[], np.ndarray]


def ours(session: sardonyx.InferenceSession, feeds: Feeds, output_shape: tuple[int, ...]) -> Contender:
    binding = session.io_binding()
    inputs = {name: sardonyx.OrtValue.ortvalue_from_numpy(array, "cuda", 0) for name, array in feeds.items()}
    output = sardonyx.OrtValue.ortvalue_from_numpy(np.zeros(output_shape, np.float32), "cuda", 0)
    for name, array in feeds.items():
        binding.bind_input(name, "cuda", 0, array.dtype, array.shape, inputs[name].data_ptr())
    binding.bind_output(session.get_outputs()[0].name, "cuda", 0, np.float32, output_shape, output.data_ptr())

    # The binding has only the addresses, so this keeps the memory alive.
    def call(_inputs: object = inputs) -> None:
        session.run_with_iobinding(binding)

    return Contender(call, output.numpy)


def pytorch(module: torch.nn.Module, feeds: Feeds, precision: str, device: str) -> dict[str, Contender]:
    """Like us, it takes and gives fp32 at every precision."""
    dtype = TORCH_TYPES[precision]
    # Only the tensor cores prefer channels last.
    layout = torch.channels_last if precision == "fp16" else torch.contiguous_format
    module = copy.deepcopy(module).to(device, dtype, memory_format=layout)
    inputs = [torch.from_numpy(array).to(device) for array in feeds.values()]
    outputs = {}

    def forward(key: str) -> None:
        converted = [x.to(dtype, memory_format=layout) if x.is_floating_point() else x for x in inputs]
        outputs[key] = module(*converted).float()

    def contender(key: str, start: Callable[[], None]) -> Contender:
        def call() -> None:
            start()
            torch.get_device_module(device).synchronize()

        return Contender(call, lambda: outputs[key].cpu().numpy())

    contenders = {"eager": contender("eager", lambda: forward("eager"))}
    contenders["eager"].call()
    if device == "cuda":
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALLS):
                forward("graphs")
        with torch.cuda.graph(graph, stream=stream):
            forward("graphs")
        # The graph has only addresses, so this keeps the weights and the inputs alive.
        contenders["graphs"] = contender("graphs", lambda _owner=forward: graph.replay())
    return contenders


def time_round(call: Callable[[], None], seconds: float) -> float:
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < seconds:
        call()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks)))


def time_in_turns(
    calls: dict[str, Callable[[], None]], round_seconds: float = ROUND_SECONDS
) -> dict[str, float]:
    """The median of the rounds' medians, in seconds."""
    for call in list(calls.values()) * WARM_UP_CALLS:
        call()
    rounds = [{name: time_round(call, round_seconds) for name, call in calls.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in calls}


def describe(seconds: dict[str, float]) -> str:
    text = ", ".join(f"{name} {value * 1e3:.3f} ms" for name, value in seconds.items())
    if "graphs" not in seconds:
        return text
    ratio = seconds["graphs"] / seconds["sardonyx"]
    return f"{text}; {ratio:.2f}x as fast as graphs"


def wrong_outputs(contenders: dict[str, Contender], expected: np.ndarray, tolerance: float) -> list[str]:
    errors = {name: relative_error([each.read_output()], [expected]) for name, each in contenders.items()}
    return [
        f"the output of {name} is WRONG, with an error of {error:.1e}"
        for name, error in errors.items()
        if not error <= tolerance
    ]


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--length", type=int, default=128, help="tokens in a text")
    parser.add_argument("--torch-device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--kernels", action="store_true", help="also list the kernels and their times")
    arguments = parser.parse_args()
    path, device = arguments.model, arguments.torch_device

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if device == 'cuda' else 'the CPU'}")
    module = make_recipe(path.stem, "sdpa").module
    feeds = {batch: make_feeds(path, batch, arguments.length) for batch in arguments.batches}
    module.to(device)
    expected = {
        batch: module(*(torch.from_numpy(array).to(device) for array in arrays.values())).cpu().numpy()
        for batch, arrays in feeds.items()
    }

    failures = 0
    timed = {}
    for precision in TORCH_TYPES:
        session = open_session(path, precision=precision, cudnn_conv_algo_search="EXHAUSTIVE")
        for batch in arguments.batches:
            contenders = pytorch(module, feeds[batch], precision, device)
            earlier_replays = count_replays(session)
            contenders["sardonyx"] = ours(session, feeds[batch], expected[batch].shape)
            row = f"{path.stem} {precision} batch {batch}"
            times = describe(time_in_turns({name: each.call for name, each in contenders.items()}))
            faults = wrong_outputs(contenders, expected[batch], TOLERANCES[precision])
            faults += graph_faults(session, earlier_replays) + slow_fallbacks(session)
            state_finding("; ".join([f"{row}: {times}", *faults]))
            failures += len(faults)
            peer = "graphs" if "graphs" in contenders else "eager"
            timed |= {f"{row}, {name}": contenders[name] for name in ("sardonyx", peer)}
    # The profiler slows every later launch, so it comes last.
    for title, contender in timed.items() if arguments.kernels else ():
        print(f"{title}:\n{describe_kernels(contender.call, device)}")
    return failures


if __name__ == "__main__":
    sys.exit(main())
