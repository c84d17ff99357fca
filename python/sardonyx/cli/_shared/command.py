"""What the commands share: errors, argument types and the loading of a session."""

import argparse
import contextlib
import math
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import sardonyx
from sardonyx import _progress
from sardonyx._tooling import internals
from sardonyx._tooling.decoders import USUAL_CONTEXT
from sardonyx._tooling.dtypes import numpy_dtype
from sardonyx._tooling.precision import precision_options

Array = NDArray[Any]
Report = dict[str, Any]
T = TypeVar("T")

CPU = "CPUExecutionProvider"

_LFS_SIGNATURE = b"version https://git-lfs"
_LFS_ADVICE = "this is a Git LFS pointer: run `git lfs pull` in its repository, or download the file itself"


class CommandError(Exception):
    pass


def describe_error(error: BaseException) -> str:
    """One line, without the codes that only programs need."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    message = error.message if isinstance(error, sardonyx.Error) else str(error)
    return " ".join(message.split()) or type(error).__name__


@contextlib.contextmanager
def concerning(subject: object) -> Iterator[None]:
    """Makes sure that an error names the file or input that it is about."""
    try:
        yield
    except Exception as error:
        message = _LFS_ADVICE if _is_lfs_pointer(subject) else describe_error(error)
        raise CommandError(message if str(subject) in message else f"{subject}: {message}") from error


def _is_lfs_pointer(subject: object) -> bool:
    if not isinstance(subject, Path):
        return False
    with contextlib.suppress(OSError):
        if subject.is_file():
            with subject.open("rb") as stream:
                return stream.read(len(_LFS_SIGNATURE)) == _LFS_SIGNATURE
    return False


def number_type(kind: Callable[[str], float], least: float, most: float = math.inf) -> Callable[[str], float]:
    """An argument type for a finite number in a closed range."""

    def parse(text: str) -> float:
        with contextlib.suppress(ValueError):
            if least <= (value := kind(text)) <= most and math.isfinite(value):
                return value
        bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise argparse.ArgumentTypeError(
            f"expected {'an integer' if kind is int else 'a number'} {bounds}, not '{text}'"
        )

    return parse


def dimension_type(text: str) -> tuple[str, int]:
    if match := re.fullmatch(r"(.+)=(\d+)", text):
        return match[1], int(match[2])
    raise argparse.ArgumentTypeError(f"expected a form like batch=8, not '{text}'")


def shape_type(text: str) -> tuple[str, list[int]]:
    if match := re.fullmatch(r"(.+)=(\d+([x,]\d+)*)", text):
        return match[1], [int(length) for length in re.split("[x,]", match[2])]
    raise argparse.ArgumentTypeError(f"expected a form like image=1x3x224x224, not '{text}'")


def add_model_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an .onnx file, or OWNER/NAME[/FILE] on Hugging Face")


def add_context_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--context",
        type=number_type(int, 0),
        metavar="N",
        help=f"for a decoder, the tokens in its caches before the step (default: {USUAL_CONTEXT})",
    )


def add_session_arguments(parser: argparse.ArgumentParser, default_provider: str = "the CPU") -> None:
    parser.add_argument(
        "--threads",
        type=number_type(int, 1, 1024),
        metavar="N",
        help="default: one for each usable physical core",
    )
    add_provider_arguments(parser, f"default: {default_provider}")


def add_provider_arguments(parser: argparse.ArgumentParser, provider_help: str) -> None:
    parser.add_argument(
        "--provider", choices=sardonyx.get_all_providers(), metavar="NAME", help=provider_help
    )
    parser.add_argument(
        "--precision",
        choices=["fp32", "bf16", "fp16"],
        help="what a float32 model's products work in: bf16 on the CPU, or either on a GPU (default: fp32)",
    )
    parser.add_argument(
        "--provider-option",
        type=_provider_option,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="an option of that provider; may be repeated",
    )


def _provider_option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"expected a form like precision=fp16, not '{text}'")
    return key, value


def open_session(
    model: Path, arguments: argparse.Namespace, default_provider: str = CPU
) -> sardonyx.InferenceSession:
    if arguments.provider_option and not arguments.provider:
        raise CommandError("--provider-option needs --provider")
    options = sardonyx.SessionOptions()
    options.intra_op_num_threads = arguments.threads or 0
    provider = arguments.provider or default_provider
    provider_options = dict(arguments.provider_option)
    if arguments.precision:
        for key, value in precision_options(provider, arguments.precision).items():
            if provider_options.setdefault(key, value) != value:
                raise CommandError(f"--precision {arguments.precision} contradicts --provider-option {key}")
    with _progress.stage(f"Loading {model.name}"):
        return sardonyx.InferenceSession(
            model, options, [(provider, provider_options)], enable_fallback=False
        )


def input_dtype(session: sardonyx.InferenceSession, name: str) -> np.dtype[Any]:
    value = next(value for value in internals.input_ports(session) if value["name"] == name)
    if value["dtype"] is None:
        raise CommandError(f"input '{name}' is a {value['type']}, and the command line gives only tensors")
    return numpy_dtype(value["dtype"])


def timed(action: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """The result of a call, and the milliseconds that it took."""
    start = time.perf_counter()
    result = action(*arguments)
    return result, (time.perf_counter() - start) * 1e3
