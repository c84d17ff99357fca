"""Rewrites ONNX models into smaller standard ones. It has the interface of onnxoptimizer, and more."""

import copy
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sardonyx import __version__, _naming
from sardonyx._files.staged_model import StagedModel
from sardonyx._optimizing.comparison import CannotCompare, Comparison
from sardonyx._optimizing.files import Mismatch, Result, optimize_file
from sardonyx._rewriting import (
    Options,
    complain,
    get_available_passes,
    get_fuse_and_elimination_passes,
    get_simplification_passes,
    rewrite,
)
from sardonyx._session import old_pickles

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = [
    "CannotCompare",
    "Comparison",
    "Mismatch",
    "Options",
    "Result",
    "__version__",
    "get_available_passes",
    "get_fuse_and_elimination_passes",
    "get_simplification_passes",
    "main",
    "optimize",
    "optimize_file",
]


class _NotAModel(TypeError, ValueError):
    """onnxoptimizer raises one or the other, depending on its release."""


def optimize(
    model: "ModelProto", passes: Sequence[str] | None = None, fixed_point: bool = False, **options: Any
) -> "ModelProto":
    """Returns a new model, without comparing its results. `options` are the other fields of Options."""
    import onnx
    from google.protobuf.message import EncodeError

    if not isinstance(model, onnx.ModelProto):
        raise _NotAModel(f"The optimizer takes a ModelProto, not {type(model).__name__}.")
    chosen = get_fuse_and_elimination_passes() if passes is None else passes
    settings = Options(passes=chosen, fixed_point=fixed_point, **{"infer_shapes": False, **options})
    # Over 2 GiB, a model can cross only as files.
    try:
        optimized = rewrite(model.SerializeToString(), settings)
    except EncodeError:
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "model.onnx"))
            onnx.save(copy.deepcopy(model), path, save_as_external_data=True, convert_attribute=True)
            optimized = rewrite(path, settings)
    complain(optimized.report(), settings)
    if optimized.report()["fits_one_file"]:
        encoded = optimized.to_bytes()
        del optimized
        return onnx.load_model_from_string(encoded)
    with tempfile.TemporaryDirectory() as folder, StagedModel(Path(folder, "model.onnx")) as staged:
        staged.write(optimized)
        staged.commit()
        del optimized
        return onnx.load(Path(folder, "model.onnx"))


def main() -> None:
    """Runs `sardonyx optimize` on the process's arguments, and exits."""
    # Only this needs the command line, which is slow to import.
    from sardonyx import cli

    sys.exit(cli.main(["optimize", *sys.argv[1:]]))


_naming.publish_classes(globals(), __all__)
old_pickles.provide_old_optimizer_names(globals())
