"""Writing files through StagedFile, so that each path holds the old content or the new, whole."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, Self

from numpy.typing import ArrayLike

from sardonyx import _core

Mode = _core.WriteMode


class FileSet:
    """Files that take their places together when the block ends. After an error, none does."""

    def __init__(self, mode: Mode = Mode.WRITE_THROUGH) -> None:
        self._mode = mode
        self._files: list[_core.StagedFile] = []
        #: What to remove along with that.
        self.obsolete: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                _core.commit_files(self._files, self.obsolete)
        finally:
            for file in self._files:
                file.discard()

    def add(self, path: Path) -> _core.StagedFile:
        """The file that was added before it must be whole by now."""
        if self._files:
            self._files[-1].finish()
        self._files.append(_core.StagedFile(path, self._mode))
        return self._files[-1]

    def add_tensor(self, path: Path, array: ArrayLike, name: str) -> None:
        self.add(path).write_tensor(array, name)


class _Stream(io.RawIOBase):
    """It shows no descriptor, since NumPy would write to that itself, and not say why a write failed."""

    def __init__(self, file: _core.StagedFile) -> None:
        self._file = file

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def write(self, content: Any, /) -> int:
        self._file.write(content)
        return memoryview(content).nbytes

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return self._file.seek(offset, whence)


@contextlib.contextmanager
def writing(path: Path, mode: Mode = Mode.WRITE_THROUGH) -> Iterator[BinaryIO]:
    """In place of path.open("wb")."""
    with FileSet(mode) as files, io.BufferedWriter(_Stream(files.add(path))) as stream:
        yield stream
