"""The command `sardonyx stand-in`."""

import argparse
import base64
import hashlib
import re
import shlex
import sysconfig
import zipfile
from pathlib import Path

from sardonyx._files.writing import writing
from sardonyx.cli._shared.command import Report
from sardonyx.cli._shared.display import print_line
from sardonyx.compat._importer import PEER, STUB_FOLDER, VERSIONS

_FILES = (f"{PEER}/__init__.py", f"{PEER}/capi/libonnxruntime.so")
# It does not require sardonyx, since pip would then fetch whatever an index has under that name.
_METADATA = """\
Metadata-Version: 2.1
Name: {name}
Version: {version}
Summary: Not ONNX Runtime: a local stand-in that forwards to Sardonyx
Classifier: Private :: Do Not Upload
"""
_WHEEL = "Wheel-Version: 1.0\nGenerator: sardonyx\nRoot-Is-Purelib: false\nTag: {tag}\n"


def _release(text: str) -> str:
    if not re.fullmatch(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*))*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a release such as {VERSIONS[PEER]}")
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="where to write the wheel")
    parser.add_argument(
        "--version",
        type=_release,
        default=VERSIONS[PEER],
        help="the release that pip is to see, for a package that pins one (default: %(default)s)",
    )


def _record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(content)}\n"


def execute(arguments: argparse.Namespace) -> Report:
    version = f"{arguments.version}+sardonyx"
    tag = "py3-none-" + re.sub("[-.]", "_", sysconfig.get_platform())
    info = f"{PEER}-{version}.dist-info"
    files = {name: (STUB_FOLDER / name).read_bytes() for name in _FILES}
    files[f"{info}/METADATA"] = _METADATA.format(name=PEER, version=version).encode()
    files[f"{info}/WHEEL"] = _WHEEL.format(tag=tag).encode()
    record = "".join(_record_line(name, content) for name, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    arguments.folder.mkdir(parents=True, exist_ok=True)
    path = arguments.folder / f"{PEER}-{version}-{tag}.whl"
    with writing(path) as stream, zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return {"wheel": str(path), "version": version}


def show(report: Report) -> None:
    print_line(f"Install it beside Sardonyx with: pip install {shlex.quote(report['wheel'])}")
