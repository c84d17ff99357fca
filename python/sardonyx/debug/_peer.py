"""The user's ONNX Runtime, as a side of a diff.

It runs in a process of its own. There sardonyx.compat does not hide it, its crash does not end ours,
and its seed and its telemetry can be set without touching the caller's.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from sardonyx import _core, _progress
from sardonyx._session.options import GraphOptimizationLevel
from sardonyx._session.values import Feeds
from sardonyx.compat._importer import STUB_FOLDER
from sardonyx.debug._sides import Side

_SCRIPT = Path(__file__).with_name("_peer_process.py")


class PeerFailure(Exception):
    """What ONNX Runtime said when it could not load or run the model."""

    def __init__(self, message: str, *, has_loaded: bool) -> None:
        super().__init__(message)
        self.has_loaded = has_loaded


class Peer:
    def __init__(self, side: Side) -> None:
        if side.precision != "fp32":
            raise ValueError("ONNX Runtime runs a file as it is, so its side takes no precision.")
        #: With its version, once that is known.
        self.name = "ONNX Runtime"
        self._path = os.path.abspath(side.path)
        self._settings = {
            "path": self._path,
            "provider": side.provider,
            "provider_options": {key: str(value) for key, value in side.provider_options.items()},
            "level": GraphOptimizationLevel(side.level).name,
            "threads": side.threads,
        }

    @cached_property
    def graph(self) -> "_core.StoredGraph":
        return _core.read_stored_graph(self._path)

    def load(self) -> None:
        self._ask(feeds=None, exposed=[])

    def run(self, feeds: Feeds, exposed: Sequence[str], *, is_optimized: bool = True) -> dict[str, Any]:
        """The outputs and the exposed values, by name, from a new session."""
        files = list(map(os.fsdecode, self.graph["external_files"]))
        level = self._settings["level"] if is_optimized else GraphOptimizationLevel.ORT_DISABLE_ALL.name
        with _progress.stage("Running ONNX Runtime"):
            reply = self._ask(feeds=dict(feeds), exposed=list(exposed), external_files=files, level=level)
        return dict(reply["values"])

    def _ask(self, **request: object) -> dict[str, Any]:
        folders = [str(folder) for folder in sys.path if Path(folder) != STUB_FOLDER]
        with tempfile.TemporaryFile() as file:
            pickle.dump(self._settings | request, file)
            file.seek(0)
            process = subprocess.run(
                [sys.executable, "-P", _SCRIPT, str(file.fileno()), *folders],
                env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"},
                pass_fds=[file.fileno()],
                capture_output=True,
                check=False,
            )
            if status := process.returncode:
                ending = f"signal {-status}" if status < 0 else f"status {status}"
                last_words = process.stderr.decode(errors="replace").splitlines()[-1:]
                raise PeerFailure(
                    " ".join([f"Its process ended with {ending}.", *last_words]), has_loaded=False
                )
            # The other process has moved the position, which this one's buffer does not know.
            with open(file.fileno(), "rb", closefd=False) as answer:
                answer.seek(0)
                reply: dict[str, Any] = pickle.load(answer)
        if reply["stage"] == "import":
            raise ImportError(
                f"The comparison needs ONNX Runtime (pip install onnxruntime), and {sys.executable} cannot "
                f"import it: {reply['error']}"
            )
        self.name = f"ONNX Runtime {reply['version']}"
        if "error" in reply:
            raise PeerFailure(reply["error"], has_loaded=reply["stage"] == "run")
        return reply
