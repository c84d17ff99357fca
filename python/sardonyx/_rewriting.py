"""The optimizer's passes and options, and one unchecked run of them."""

import difflib
import operator
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from sardonyx import _core
from sardonyx._text import as_text

if TYPE_CHECKING:
    from sardonyx._core import OptimizerReport


def get_available_passes() -> list[str]:
    """Every pass of onnxoptimizer, and Sardonyx's own."""
    return [entry["name"] for entry in _core.optimizer_passes()]


def get_fuse_and_elimination_passes() -> list[str]:
    """The default passes of optimize(): those of onnxoptimizer's that change no answer."""
    return [entry["name"] for entry in _core.optimizer_passes() if entry["is_fuse_or_elimination"]]


def get_simplification_passes() -> list[str]:
    """The default passes of optimize_file() and of the command line."""
    return [entry["name"] for entry in _core.optimizer_passes() if entry["is_simplification"]]


@dataclass(frozen=True, kw_only=True)
class Options:
    """What to do to a model, in the order in which it is done."""

    #: New values for initializers, with the same types and shapes.
    initializers: Mapping[str, ArrayLike] = field(default_factory=dict)
    #: Whether a name there that no initializer has gives a warning, or else an error.
    allow_unknown_initializers: bool = False
    inline_functions: bool = False
    #: Makes constants of the initializers that are also inputs, which no pass may otherwise fold.
    freeze_initializers: bool = False
    #: Lengths for the inputs' named dimensions, and whole shapes for inputs.
    dimensions: Mapping[str, int] = field(default_factory=dict)
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    passes: Sequence[str] = field(default_factory=get_simplification_passes)
    #: Repeats the passes until none changes anything.
    fixed_point: bool = True
    #: The bytes that folding may add. None is 1% of the model or 1 MB, whichever is more.
    max_growth: int | None = None
    fp16: bool = False
    #: Stores the inferred type and shape of each value.
    infer_shapes: bool = True


def rewrite(model: str | bytes, options: Options, most_steps: int | None = None) -> _core.OptimizedModel:
    """With `most_steps`, it stops after that many of the steps that a whole run reports."""
    plain = replace(
        options,
        dimensions={name: operator.index(length) for name, length in options.dimensions.items()},
        input_shapes={name: list(map(operator.index, shape)) for name, shape in options.input_shapes.items()},
        max_growth=None if options.max_growth is None else operator.index(options.max_growth),
    )
    return _core.optimize_model(model, plain, check_pass_names(options.passes), most_steps)


def complain(report: "OptimizerReport", options: Options) -> None:
    """Raises or warns for the names in the options that fit nothing, and warns of nodes that are invalid."""
    if unknown := report["unknown_dimensions"]:
        raise ValueError(f"No input has a dimension named {unknown[0]!r}.")
    if unknown := report["unknown_initializers"]:
        more = f", or {len(unknown) - 5} others" if len(unknown) > 5 else ""
        problem = f"The model has no initializer named {', '.join(map(repr, unknown[:5]))}{more}."
        if not options.allow_unknown_initializers:
            raise ValueError(problem)
        warnings.warn(problem, stacklevel=3)
    if problems := report["problems"]:
        count = f"{len(problems)} nodes are left as they are" if problems[1:] else "A node is left as it is"
        warnings.warn(f"{count}. {as_text(problems[0])}", stacklevel=3)


def check_pass_names(passes: Sequence[str]) -> list[str]:
    if isinstance(passes, str | bytes):
        raise TypeError(f"passes must be a list of names, not the one string {passes!r}.")
    names, known = list(passes), get_available_passes()
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(str(name).lower(), known, n=3, cutoff=0)
            raise ValueError(f"There is no pass named {name!r}. The nearest are: {', '.join(nearest)}.")
    return names
