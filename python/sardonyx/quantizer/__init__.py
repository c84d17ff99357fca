"""Quantising a model by measuring it. `sardonyx.quantization` has ONNX Runtime's functions instead."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from numpy.typing import ArrayLike

from sardonyx import _core, _progress
from sardonyx._files.staged_model import StagedModel
from sardonyx.quantizer._samples import DataReader, prepare_samples

__all__ = ["Refused", "Report", "SparedLayers", "quantize"]

_BITS = {"int8": 8, "int4": 4}
_USUAL_MAX_ERROR = {"int8": 0.1, "int4": 0.3}


@dataclass(frozen=True)
class SparedLayers:
    """Layers that were left in higher precision. They share their input or their weights."""

    names: list[str]
    precision: Literal["int8", "float32"]
    reason: Literal["does not repay", "to meet the bound", "not reached by the data"]
    #: That of the outputs, when only these layers are quantised.
    error: float
    added_bytes: int
    added_seconds: float | None


@dataclass(frozen=True)
class Report:
    verdict: Literal["good", "too inaccurate", "slower"]
    #: On the held-out samples, in the output where it is greatest.
    error: float
    max_error: float
    worst_output: str
    #: Zero without data. The held-out samples are then made up.
    calibration_samples: int
    held_out_samples: int
    bytes_before: int
    bytes_after: int
    seconds_before: float | None
    seconds_after: float | None
    #: How many layers could be quantised, the spared ones included.
    layer_count: int
    spared: list[SparedLayers]
    #: The file of external data, if one was written.
    data_path: Path | None = None


class Refused(Exception):
    """The quantised model missed the bound on its error or was slower, so nothing was written."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        report = self.report
        if report.verdict == "slower":
            return "The quantised model is slower than the original, so nothing was written."
        return (
            f"The error is {report.error:.3g}, which is above the bound of {report.max_error:g}, "
            "so nothing was written."
        )


def quantize(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    to: Literal["int8", "int4"] = "int8",
    data: Iterable[Mapping[str, ArrayLike]] | DataReader | None = None,
    max_error: float | None = None,
    max_samples: int = 128,
    check_speed: bool = True,
    external_data: bool = False,
    threads: int = 0,
) -> Report:
    """Writes a quantised form of a float32 model, or raises Refused.

    `data` gives the feeds of one run after another, of which the first `max_samples` are used. The last
    quarter of those is held out to judge the result. Without `check_speed` nothing is timed.
    """
    if to not in _BITS:
        raise ValueError(f"A model can be quantised to 'int8' or 'int4', not {to!r}.")
    bound = _USUAL_MAX_ERROR[to] if max_error is None else max_error
    with StagedModel(output, external_data=external_data) as staged:
        with _progress.stage("Reading the data"):
            samples = prepare_samples(Path(model), data, max_samples, threads)
        with _progress.stage("Quantising") as stage:

            def tell(title: str, done: int, total: int) -> None:
                stage.title, stage.done, stage.total = title, done, total or None

            found, result = _core.tune_quantization(
                Path(model),
                samples.feeds,
                bits=_BITS[to],
                max_error=bound,
                samples_are_real=data is not None,
                timed_sample=samples.timed if check_speed else None,
                token_scores=samples.token_scores,
                threads=threads,
                progress=tell,
            )
        spared = [SparedLayers(**layers) for layers in found.pop("spared")]
        report = Report(**found, spared=spared, max_error=bound)
        if result is None:
            raise Refused(report)
        with _progress.stage(f"Writing {Path(output).name}"):
            staged.write(result)
            report = replace(report, data_path=staged.data_path)
            staged.commit()
    return report
