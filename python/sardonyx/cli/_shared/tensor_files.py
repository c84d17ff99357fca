"""Inputs, outputs and checkpoints, as .pb, .npy, .npz and .safetensors files."""

import argparse
import re
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

import sardonyx
from sardonyx import _core
from sardonyx._files.writing import FileSet, writing
from sardonyx._tooling.dtypes import register_narrow_types
from sardonyx.cli._shared.command import Array, CommandError, concerning

_CHECKPOINT_SUFFIXES = (".pb", ".npz", ".safetensors")


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="[NAME=]FILE",
        help="a .pb or .npy file for one input, or an .npz file for several",
    )


def read_feeds(session: sardonyx.InferenceSession, sources: Sequence[str | Path]) -> dict[str, Array]:
    """Tensors go to the inputs that they name, and the rest go to the remaining inputs in order."""
    required = [value.name for value in session.get_inputs()]
    known = required + [value.name for value in session.get_overridable_initializers()]
    feeds: dict[str, Array] = {}
    unnamed: list[tuple[str | Path, Array]] = []
    for source in sources:
        for name, array in _read_source(str(source), known):
            if name is None:
                unnamed.append((source, array))
            elif name in feeds:
                raise CommandError(f"{source}: input '{name}' is given twice")
            else:
                feeds[name] = array
    remaining = [name for name in required if name not in feeds]
    if len(unnamed) > len(remaining):
        raise CommandError(f"{unnamed[len(remaining)][0]} is one input too many: the model takes {required}")
    return feeds | {name: array for name, (_, array) in zip(remaining, unnamed, strict=False)}


def _read_source(source: str, known: list[str]) -> list[tuple[str | None, Array]]:
    path, given_name = Path(source), None
    if "=" in source and not path.exists():
        given_name, _, file = source.partition("=")
        path = Path(file)
    with concerning(path):
        match path.suffix.lower():
            case ".pb":
                name, array = _core.load_named_tensor(path)
                return [(given_name or (name if name in known else None), array)]
            case ".npy":
                with path.open("rb") as stream:
                    return [(given_name, np.lib.format.read_array(stream, allow_pickle=False))]
            case ".npz" if given_name is None:
                # np.savez calls the arrays that were given no name arr_0, arr_1 and so on.
                return [
                    (None if re.fullmatch(r"arr_\d+", name) and name not in known else name, array)
                    for name, array in _read_archive(path).items()
                ]
            case ".npz":
                raise CommandError("an .npz file names its own arrays, so leave out NAME=")
        raise CommandError("expected a .pb, .npy or .npz file")


def read_checkpoint(sources: Sequence[Path]) -> dict[str, Array]:
    """Tensors by name. A .pb file that states no name is known by its own."""
    tensors: dict[str, Array] = {}
    for source in sources:
        is_folder = source.is_dir()
        paths = [path for path in sorted(source.glob("[!.]*")) if path.suffix.lower() in _CHECKPOINT_SUFFIXES]
        if is_folder and not paths:
            raise CommandError(f"{source} has no .pb, .npz or .safetensors file")
        for path in paths if is_folder else [source]:
            with concerning(path):
                for name, array in _read_named_tensors(path).items():
                    if tensors.setdefault(name, array) is not array:
                        raise CommandError(f"the tensor '{name}' is given twice")
    return tensors


def _read_named_tensors(path: Path) -> dict[str, Array]:
    match path.suffix.lower():
        case ".pb":
            name, array = _core.load_named_tensor(path)
            return {name or path.stem: array}
        case ".npz":
            return _read_archive(path)
        case ".safetensors":
            register_narrow_types()
            return safetensors.numpy.load_file(path)
    raise CommandError("expected a .pb, .npz or .safetensors file, or a folder")


def _read_archive(path: Path) -> dict[str, Array]:
    with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
        return dict(archive)


def write_outputs(outputs: dict[str, object], destination: Path) -> list[str]:
    """Returns where each output went: a path, or its key in an .npz file."""
    arrays = {name: _tensor(name, value) for name, value in outputs.items()}
    suffix = destination.suffix.lower()
    if suffix == ".npz":
        keys = _safe_keys(arrays)
        plain = [_for_numpy_file(name, array) for name, array in arrays.items()]
        with writing(destination) as file, zipfile.ZipFile(file, "w") as archive:
            for key, array in zip(keys, plain, strict=True):
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
        return keys
    if suffix in (".npy", ".pb"):
        if len(arrays) != 1:
            raise CommandError(
                f"{destination} can hold one output, and there are {len(arrays)}: "
                "write an .npz file or a folder, or pick one with --select"
            )
        ((name, array),) = arrays.items()
        if suffix == ".pb":
            sardonyx.save_tensor(destination, array, name)
        else:
            with writing(destination) as file:
                np.save(file, _for_numpy_file(name, array))
        return [str(destination)]
    if suffix and not destination.is_dir():
        raise CommandError(f"{destination}: expected a .pb, .npy or .npz file, or a folder")
    return [str(path) for path in _write_folder(arrays, destination)]


def _write_folder(arrays: dict[str, Array], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"output_{index}.pb" for index in range(len(arrays))]
    with FileSet() as files:
        for path, (name, array) in zip(paths, arrays.items(), strict=True):
            files.add_tensor(path, array, name)
    # They may be a test's expected outputs, so they are not ours to remove.
    if others := sorted(path.name for path in set(folder.glob("output_[0-9]*.pb")) - set(paths)):
        warnings.warn(
            f"{folder} also holds files that are not from this run: {', '.join(others)}", stacklevel=1
        )
    return paths


def _tensor(name: str, value: object) -> Array:
    if not isinstance(value, np.ndarray):
        raise CommandError(
            f"output '{name}' is not a tensor, so it cannot be written: pick others with --select"
        )
    return value


def _for_numpy_file(name: str, array: Array) -> Array:
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.type.__module__ != "numpy":
        raise CommandError(
            f"output '{name}' is {array.dtype}, which NumPy's files cannot hold: write .pb instead"
        )
    return array


def _safe_keys(names: Iterable[str]) -> list[str]:
    """A key becomes a file name when the archive is unpacked, so it must not be a path."""
    keys: list[str] = []
    for name in names:
        key = re.sub(r"[^\w.-]|^\.", "_", name)
        while key in keys:
            key += "_"
        keys.append(key)
    return keys
