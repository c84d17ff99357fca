"""The command `sardonyx verify`."""

import argparse
import re
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import sardonyx
from sardonyx import _core, _progress
from sardonyx.cli._shared.command import (
    Array,
    CommandError,
    Report,
    add_session_arguments,
    concerning,
    number_type,
    open_session,
)
from sardonyx.cli._shared.display import array_text, print_line, print_table, shape_text
from sardonyx.cli._shared.sources import choose_model, fetch, files_under
from sardonyx.cli._shared.tensor_files import read_feeds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="FOLDER",
        help="a folder or .tar.gz with a model and test_data_set_N/input_K.pb, output_K.pb",
    )
    parser.add_argument(
        "--decimals",
        type=number_type(int, 0, 20),
        default=4,
        metavar="D",
        help="allow a difference under 1.5 * 10^-D (default: %(default)s)",
    )
    parser.add_argument(
        "--rtol",
        type=number_type(float, 0),
        default=0,
        metavar="R",
        help="also allow R times the expected value",
    )
    add_session_arguments(parser)


def execute(arguments: argparse.Namespace) -> Report:
    source = fetch(arguments.folder)
    with tempfile.TemporaryDirectory() as scratch:
        with concerning(source), _progress.stage(f"Unpacking {source.name}"):
            folder = source if source.is_dir() else _unpack(source, Path(scratch))
        model = folder / choose_model(files_under(folder), arguments.folder)
        data_sets = _numbered(model.parent, r"test_data_set_(\d+)")
        if not data_sets:
            raise CommandError(f"{arguments.folder} has no test_data_set_N folder beside {model.name}")
        session = open_session(model, arguments)
        checks = []
        with _progress.stage("Verifying", total=len(data_sets)) as advance:
            for data_set in data_sets.values():
                with concerning(data_set.name):
                    checks += _check_data_set(session, data_set, arguments)
                advance()
    return {
        "model": str(model.relative_to(folder)),
        "decimals": arguments.decimals,
        "rtol": arguments.rtol,
        "passed": all(check["passed"] for check in checks),
        "checks": checks,
    }


def _unpack(archive_path: Path, folder: Path) -> Path:
    """Copies out only plain files, since tarfile has no safe extractall before Python 3.11.4."""
    if not tarfile.is_tarfile(archive_path):
        raise CommandError(f"{archive_path} is neither a folder nor a tar archive")
    with tarfile.open(archive_path) as archive:
        for member in archive:
            path = folder / member.name
            if not (member.isfile() or member.isdir()) or not path.resolve().is_relative_to(folder.resolve()):
                raise CommandError(f"'{member.name}' is not a plain file inside the archive")
            if member.size > shutil.disk_usage(folder).free // 2:
                raise CommandError(f"'{member.name}' would take over half of the free space in {folder}")
            if content := archive.extractfile(member):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as copy:
                    shutil.copyfileobj(content, copy)
    return folder


def _numbered(folder: Path, pattern: str) -> dict[int, Path]:
    found = [
        (int(match[1]), path) for path in folder.iterdir() if (match := re.fullmatch(pattern, path.name))
    ]
    return dict(sorted(found))


def _check_data_set(
    session: sardonyx.InferenceSession, data_set: Path, arguments: argparse.Namespace
) -> list[Report]:
    names = [value.name for value in session.get_outputs()]
    expected_files = _numbered(data_set, r"output_(\d+)\.pb")
    if not expected_files:
        raise CommandError("there is no output_K.pb to compare with")
    feeds = read_feeds(session, list(_numbered(data_set, r"input_(\d+)\.pb").values()))
    outputs = dict(zip(names, session.run(None, feeds), strict=True))
    checks = []
    for index, path in expected_files.items():
        if index >= len(names):
            raise CommandError(f"{path.name} is one output too many: the model gives {names}")
        name, expected = _core.load_named_tensor(path)
        name = name if name in outputs else names[index]
        if not isinstance(outputs[name], np.ndarray):
            raise CommandError(f"output '{name}' is not a tensor, so it cannot be compared")
        difference, problem = _compare(
            outputs[name], expected, 1.5 * 10.0**-arguments.decimals, arguments.rtol
        )
        checks.append(
            {
                "data_set": data_set.name,
                "output": name,
                "passed": not problem,
                "max_difference": difference,
                "problem": problem,
            }
        )
    return checks


def _compare(actual: Array, expected: Array, atol: float, rtol: float) -> tuple[float | None, str | None]:
    """The largest difference, and what is wrong. Only floats may differ at all, and NaN equals NaN."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return (
            None,
            f"got {array_text(actual)}, expected {array_text(expected)}",
        )
    largest = None
    if "float" in actual.dtype.name or actual.dtype.kind == "c":
        wide = np.complex128 if actual.dtype.kind == "c" else np.float64
        actual, expected = actual.astype(wide), expected.astype(wide)
        with np.errstate(all="ignore"):
            same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
            differences = np.where(same, 0, np.abs(actual - expected))
            wrong = ~(same | (differences < atol + rtol * np.abs(expected)))
        largest = float(differences.max(initial=0))
    else:
        wrong = actual != expected
    if not np.any(wrong):
        return largest, None
    first = tuple(np.argwhere(wrong)[0].tolist())
    return largest, (
        f"{np.count_nonzero(wrong)} of {actual.size} values differ, "
        f"first at {shape_text(first)}: got {actual[first]}, expected {expected[first]}"
    )


def show(report: Report) -> None:
    checks = report["checks"]
    rows = [
        [
            check["data_set"],
            check["output"],
            "" if check["max_difference"] is None else f"{check['max_difference']:.2g}",
            check["problem"] or "ok",
        ]
        for check in checks
    ]
    print_table(["Data set", "Output", "Largest difference", "Result"], rows, numeric=[2])
    matches = sum(check["passed"] for check in checks)
    summary = f"{report['model']}: {matches} of {len(checks)} outputs match to {report['decimals']} decimals"
    print_line(summary, "green" if report["passed"] else "red")
