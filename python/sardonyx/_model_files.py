"""A session's files, held so that it can be loaded again or pickled after they are gone."""

import os
import stat
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

from sardonyx import _errors

_MOST_COPIED_BYTES = 1 << 20
#: Some models have a file for each tensor, and a process may have only so many open.
_MOST_HELD_FILES = 32


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _is_rewritten(before: os.stat_result, now: os.stat_result) -> bool:
    """Copying may restore the time of modification, but not that of any change. So only a change is excused
    that has another cause in sight."""
    causes = attrgetter("st_nlink", "st_mode", "st_uid", "st_gid")
    return before.st_ctime_ns != now.st_ctime_ns and causes(before) == causes(now)


class _File:
    """A small file is copied. A large one is kept open, which outlasts its being deleted or replaced."""

    def __init__(self, path: Path, is_held: bool) -> None:
        self._path = path
        self._status: os.stat_result | None = None
        self._content: bytes | None = None
        self._descriptor: int | None = None
        # Loading reports a bad path, and a file that cannot be held matters only when it is read.
        with suppress(OSError, ValueError):
            self._status = status = path.stat()
            if not is_held or not stat.S_ISREG(status.st_mode):
                return
            if status.st_size <= _MOST_COPIED_BYTES:
                self._content = path.read_bytes()
            else:
                self._descriptor = os.open(path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._descriptor)

    def __getstate__(self) -> dict[str, Any]:
        return {"_path": self._path, "_status": None, "_content": self.read(), "_descriptor": None}

    def is_in_place(self) -> bool:
        now = self._status_in_place()
        return bool(self._status and now and not _is_rewritten(self._status, now))

    def _status_in_place(self) -> os.stat_result | None:
        with suppress(OSError):
            if self._has_identity(status := self._path.stat()):
                return status
        return None

    def _has_identity(self, status: os.stat_result) -> bool:
        return self._status is not None and _identity(status) == _identity(self._status)

    def is_copied(self) -> bool:
        return self._content is not None

    def read(self) -> bytes:
        if self._content is not None:
            return self._content
        if self._descriptor is None and self.is_in_place():
            return self._path.read_bytes()
        if self._descriptor is not None:
            # Forked processes share the descriptor's position, so it is not used.
            pieces: list[bytes] = []
            while piece := os.pread(self._descriptor, 1 << 30, sum(map(len, pieces))):
                pieces.append(piece)
            # Moving a file away is another cause of a change.
            if self._has_identity(os.fstat(self._descriptor)) and (
                self.is_in_place() or not self._status_in_place()
            ):
                return b"".join(pieces)
        raise _errors.Fail(
            f"'{self._path}' has been changed since the session was made. The session still runs, but it "
            "cannot be pickled or loaded again. Make a new one, from bytes if the file may change."
        )


class ModelFiles:
    """Made before the model is loaded, since its file may be replaced meanwhile."""

    def __init__(self, path: str) -> None:
        # The working directory may change.
        self._path = Path(path).absolute()
        self._files = {self._path.name: _File(self._path, is_held=True)}

    def hold_external(self, names: Sequence[bytes]) -> None:
        for name in map(os.fsdecode, names):
            if name not in self._files:
                self._files[name] = _File(self._path.parent / name, len(self._files) < _MOST_HELD_FILES)

    @contextmanager
    def opened(self) -> Iterator[str | bytes]:
        """The model as it was: its bytes, or a path that holds until the block ends."""
        main, *others = self._files.values()
        if not others and (main.is_copied() or not main.is_in_place()):
            yield main.read()
        elif all(file.is_in_place() for file in self._files.values()):
            yield str(self._path)
        else:
            with tempfile.TemporaryDirectory() as folder:
                for name, file in self._files.items():
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_bytes(file.read())
                yield str(Path(folder, self._path.name))
