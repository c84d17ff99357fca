"""Optimising a file, checking the result, and only then writing it."""

import bisect
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

from sardonyx import _progress
from sardonyx._files.staged_model import StagedModel
from sardonyx._optimizing.comparison import Baseline, CannotCompare, Comparison
from sardonyx._optimizing.measure import Verdict
from sardonyx._rewriting import Options, complain, rewrite

_SPLITTING_PASSES = ("split_init", "split_predict")
_CONVERSION = "convert_to_float16"


class Mismatch(Exception):
    """The optimised model gives other results."""

    def __init__(self, guilty_pass: str | None, problem: str) -> None:
        super().__init__(guilty_pass, problem)
        #: The first pass after which the results differ; None if they do before any has run.
        self.guilty_pass = guilty_pass
        self.problem = problem

    def __str__(self) -> str:
        return (
            f"After the pass {self.guilty_pass}, {self.problem}"
            if self.guilty_pass
            else f"Before any pass, {self.problem}"
        )


@dataclass(frozen=True, kw_only=True)
class Result:
    #: Nodes by operator, those in subgraphs and functions too.
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    #: With any external data.
    bytes_before: int
    bytes_after: int
    #: The passes that changed something.
    passes: list[str]
    #: The initializers that are also inputs, and so were not folded.
    overridable_count: int
    external_data: Path | None
    #: The sets of inputs that were compared, and the largest difference on the tolerance's scale.
    sample_count: int
    difference: float | None
    #: Whether the model amplifies rounding, so that the difference is that of its rewritten steps.
    compared_by_steps: bool = False


def optimize_file(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    options: Options | None = None,
    *,
    compare: Comparison | bool = True,
    external_data: bool = False,
) -> Result:
    """Raises Mismatch or CannotCompare, and then writes nothing. The destination may be the source."""
    path, options = os.fsdecode(source), options or Options()
    with StagedModel(destination, external_data=external_data) as staged:
        with _progress.stage("Optimising"):
            optimized = rewrite(path, options)
        report = optimized.report()
        complain(report, options)
        staged.write(optimized)
        del optimized
        if compare and any(name in options.passes for name in _SPLITTING_PASSES):
            warnings.warn("A part of a model is not compared with the whole.", stacklevel=2)
            compare = False
        baseline = verdict = None
        if compare:
            comparison = Comparison() if compare is True else compare
            baseline = Baseline(path, options, comparison, report)
            verdict = baseline.judge(str(staged.path))
            if verdict.problem:
                with _progress.stage("Finding the guilty pass"):
                    raise _blame(path, options, report["steps"], baseline, staged, verdict)
        staged.commit()
    return Result(
        operators_before=report["operators_before"],
        operators_after=report["operators_after"],
        bytes_before=report["bytes_before"],
        bytes_after=report["bytes_after"],
        passes=list(dict.fromkeys(report["steps"])),
        overridable_count=report["overridable_count"],
        external_data=staged.data_path,
        sample_count=len(baseline.samples) if baseline else 0,
        difference=verdict.difference if verdict else None,
        compared_by_steps=verdict is not None and verdict.is_by_steps,
    )


def _blame(
    path: str, options: Options, steps: list[str], baseline: Baseline, staged: StagedModel, whole: Verdict
) -> Exception:
    if not baseline.is_repeatable():
        return CannotCompare("the original model gives other results in each run.")
    if _CONVERSION in steps and (overflow := baseline.find_overflow(str(staged.path))):
        return Mismatch(_CONVERSION, f"{overflow}. In that model, {whole.problem}")
    problems = {len(steps): whole.problem}

    def differs_after(count: int) -> bool:
        staged.write(rewrite(path, options, count))
        problems[count] = baseline.judge(str(staged.path)).problem
        return problems[count] is not None

    if steps[-1:] == [_CONVERSION] and not differs_after(len(steps) - 1):
        return Mismatch(_CONVERSION, str(whole.problem))
    count = bisect.bisect_left(range(len(steps)), True, key=differs_after)
    return Mismatch(steps[count - 1] if count else None, str(problems[count]))
