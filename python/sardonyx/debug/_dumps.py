"""Folders with a .tensorproto file for each tensor, as ONNX Runtime's debug build writes them."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sardonyx import _core, _progress
from sardonyx._files.writing import FileSet, Mode
from sardonyx._session.session import InferenceSession
from sardonyx._session.values import Feeds, Seen
from sardonyx._tooling import internals

SUFFIX = ".tensorproto"
_INDEX = "index.json"
_FORMAT = 1
_LONGEST_STEM = 200


def file_stem(name: str) -> str:
    """ONNX Runtime's rule, which goes byte by byte."""
    return re.sub(rb"[^A-Za-z0-9]", b"_", name.encode()).decode()


def dump(session: InferenceSession, input_feed: Feeds, folder: str | os.PathLike[str]) -> dict[str, Path]:
    """Runs, and writes the inputs and every tensor that is computed. Returns the file of each, by name."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    taken: set[str] = set()
    index, paths = [], {}
    outputs = [value.name for value in session.get_outputs()]
    with _progress.stage("Running every node"):
        values = internals.all_values(session, input_feed)
    # Writing through a link would leave the folder.
    with FileSet(Mode.REPLACE_NAME) as files, _progress.stage("Dumping", total=len(values)) as advance:
        for name, seen in values.items():
            advance()
            if not isinstance(seen.value, np.ndarray):
                continue
            stem, copy = file_stem(name)[:_LONGEST_STEM], 1
            # No name gives a hyphen, and some file systems do not tell upper from lower case.
            while (file := f"{stem}{f'-{copy}' if copy > 1 else ''}{SUFFIX}").lower() in taken:
                copy += 1
            taken.add(file.lower())
            paths[name] = folder / file
            files.add_tensor(paths[name], seen.value, name)
            index.append({"file": file, "node": seen.node, "origins": seen.origins, "inputs": seen.inputs})
        content = {"format": _FORMAT, "inputs": list(input_feed), "outputs": outputs, "tensors": index}
        files.add(folder / _INDEX).write(json.dumps(content, indent=1).encode())
        files.obsolete = [path for path in _indexed_files(folder) if path.name.lower() not in taken]
    return paths


def _indexed_files(folder: Path) -> list[Path]:
    """Those of the dump that the folder holds now, if it holds one of ours."""
    try:
        entries = json.loads((folder / _INDEX).read_bytes())["tensors"]
        return [folder / Path(entry["file"]).name for entry in entries if entry["file"].endswith(SUFFIX)]
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []


def is_dump(path: Path) -> bool:
    return path.is_dir() and any(path.glob(f"*{SUFFIX}"))


@dataclass
class Dump:
    #: In the order of execution, which without an index only the files' times tell.
    values: dict[str, Seen] = field(default_factory=dict)
    #: Empty without an index.
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)


def read_dump(folder: Path) -> Dump:
    found = Dump()
    if (folder / _INDEX).exists():
        try:
            index = json.loads((folder / _INDEX).read_bytes())
            if index["format"] != _FORMAT:
                raise ValueError(f"its format is {index['format']}, and this release reads {_FORMAT}")
            found.inputs, found.outputs = list(index["inputs"]), list(index["outputs"])
            files = {
                folder / Path(entry["file"]).name: Seen(
                    None, entry["node"], entry["origins"], entry["inputs"]
                )
                for entry in index["tensors"]
            }
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"'{folder / _INDEX}' is not the index of a dump: {error!r}") from None
    else:
        paths = sorted(folder.glob(f"[!.]*{SUFFIX}"), key=lambda path: (path.stat().st_mtime_ns, path.name))
        files = {path: Seen(None) for path in paths}
    for path, seen in files.items():
        name, seen.value = _core.load_named_tensor(path)
        found.values[name if name and name not in found.values else path.stem] = seen
    return found
