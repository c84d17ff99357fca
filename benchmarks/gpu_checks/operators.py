"""Times each kind of our own kernels beside PyTorch's, both as CUDA graphs, to find the slow ones."""

import argparse
import statistics
import sys
from collections.abc import Callable

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper, parser

from .operator_cases import CASES, Case
from .report import state_finding
from .sessions import TOLERANCES, open_session
from .timing import TORCH_TYPES, time_in_turns

OPSET = 24
ROUND_SECONDS = 0.003
NUMPY_TYPES = {torch.float16: np.float16, torch.float32: np.float32}


def make_model(case: Case, weights: list[torch.Tensor], dtype: torch.dtype) -> bytes:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(NUMPY_TYPES[dtype]))
    graph = helper.make_graph(
        parser.parse_graph(f"case () => () {{ {case.nodes} }}").node,
        case.name,
        [helper.make_tensor_value_info(name, element, shape) for name, shape in case.inputs.items()],
        [onnx.ValueInfoProto(name="y")],
        [
            numpy_helper.from_array(w.cpu().numpy(), name)
            for name, w in zip(case.weights, weights, strict=True)
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)]).SerializeToString()


def ours(model: bytes, inputs: dict[str, torch.Tensor], output: torch.Tensor) -> Callable[[], None]:
    session = open_session(model)
    binding = session.io_binding()
    dtype = NUMPY_TYPES[output.dtype]
    for name, tensor in inputs.items():
        binding.bind_input(name, "cuda", 0, dtype, tensor.shape, tensor.data_ptr())
    binding.bind_output("y", "cuda", 0, dtype, output.shape, output.data_ptr())
    return lambda: session.run_with_iobinding(binding)


def pytorch(case: Case, arguments: list[torch.Tensor]) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        case.in_pytorch(*arguments)

    def call() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return call


def measure(case: Case, precision: str) -> tuple[float, float, float]:
    """Our seconds, PyTorch's, and the relative difference between the results."""
    dtype = TORCH_TYPES[precision]
    inputs = {name: torch.randn(shape, dtype=dtype, device="cuda") for name, shape in case.inputs.items()}
    weights = [torch.randn(shape, dtype=dtype, device="cuda") for shape in case.weights.values()]
    arguments = [*inputs.values(), *weights]
    expected = case.in_pytorch(*arguments)
    output = torch.full_like(expected, torch.nan, memory_format=torch.contiguous_format)
    calls = {"ours": ours(make_model(case, weights, dtype), inputs, output), "peer": pytorch(case, arguments)}
    seconds = time_in_turns(calls, ROUND_SECONDS)
    error = (output.double() - expected).norm() / expected.double().norm()
    return seconds["ours"], seconds["peer"], error.item()


@torch.no_grad()
def main() -> int:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("words", nargs="*", help="run only the cases whose names have one of these")
    words = options.parse_args().words
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    cases = [case for case in CASES if not words or any(word in case.name for word in words)]
    failures = 0
    for precision, tolerance in TOLERANCES.items():
        ratios = {}
        for case in cases:
            own, peer, error = measure(case, precision)
            ratios[case.name] = peer / own
            row = f"{precision} {case.name:30} {own * 1e6:8.1f} us, PyTorch {peer * 1e6:8.1f} us"
            print(f"{row}: {peer / own:5.2f}")
            if not error <= tolerance:
                state_finding(f"{case.name} {precision}: WRONG, with an error of {error:.1e}")
                failures += 1
        mean = statistics.geometric_mean(ratios.values())
        worst = min(ratios, key=ratios.__getitem__)
        state_finding(f"operators {precision}: {mean:.2f}x as fast as PyTorch; {worst} {ratios[worst]:.2f}x")
    return failures


if __name__ == "__main__":
    sys.exit(main())
