"""From what the user typed to a local file: a path, or a reference to Hugging Face."""

import glob
import re
import sys
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from sardonyx import _progress
from sardonyx.cli._shared import progress_line
from sardonyx.cli._shared.command import CommandError, describe_error

_REFERENCE = re.compile(
    r"(?P<scheme>hf://)?(?P<repo>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>[^/]+))?(/(?P<file>.+))?"
)
_FILE_SUFFIXES = (".onnx", ".gz", ".tgz", ".tar", ".json", ".txt")


def find_model(source: str) -> Path:
    path = fetch(source)
    if not path.is_dir():
        return path
    return path / choose_model(files_under(path), source)


def fetch(source: str) -> Path:
    """A reference that names no file stands for its repository's model."""
    if Path(source).exists():
        return Path(source)
    reference = _REFERENCE.fullmatch(source)
    if not reference or (not reference["scheme"] and _is_meant_as_path(reference)):
        raise CommandError(f"{source}: no such file or folder")
    try:
        with _progress.stage(f"Downloading {source}"):
            return _download(reference["repo"], reference["revision"], reference["file"])
    except CommandError:
        raise
    except Exception as error:
        reason = describe_error(error)
        raise CommandError(
            f"{source} is not a local file, and Hugging Face did not supply it: {reason}"
        ) from error


def files_under(folder: Path) -> list[str]:
    """Relative names, without hidden files such as the ._ companions that macOS puts in archives."""
    return glob.glob("**", root_dir=folder, recursive=True)


def choose_model(names: Iterable[str], place: str) -> str:
    """The only .onnx file, or else the only model.onnx."""
    models = sorted(name for name in names if name.lower().endswith(".onnx"))
    if not models:
        raise CommandError(f"{place} has no .onnx file")
    chosen = [name for name in models if PurePosixPath(name).name == "model.onnx"] or models
    if len(chosen) > 1:
        listed = ", ".join(models[:10]) + (", ..." if len(models) > 10 else "")
        raise CommandError(f"{place} has {len(models)} models, so name one of them: {listed}")
    return chosen[0]


def _is_meant_as_path(reference: re.Match[str]) -> bool:
    return Path(reference["owner"]).is_dir() or reference["repo"].lower().endswith(_FILE_SUFFIXES)


def _download(repo: str, revision: str | None, file: str | None) -> Path:
    # Importing this takes longer than most commands do.
    import huggingface_hub
    from huggingface_hub.utils.tqdm import disable_progress_bars

    file = file or choose_model(huggingface_hub.list_repo_files(repo, revision=revision), repo)
    # External data is named after its model, and config.json has a classifier's labels.
    patterns = [glob.escape(file) + "*", "config.json"]
    # On a terminal, the library draws bars of its own, which count bytes.
    if not sys.stderr.isatty():
        disable_progress_bars()
    with progress_line.off_the_terminal():
        path = Path(huggingface_hub.snapshot_download(repo, revision=revision, allow_patterns=patterns), file)
    if not path.is_file():
        raise CommandError(f"{repo} has no file {file}")
    return path
