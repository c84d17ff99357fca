"""Reading an array of an .npz file a few rows at a time, which NumPy cannot do."""

import contextlib
import functools
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from sardonyx.cli._shared.command import Array, CommandError


def list_keys(path: Path) -> list[str]:
    with zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


class Rows:
    def __init__(self, key: str, stream: IO[bytes]) -> None:
        self.key, self._stream = key, stream
        npy = np.lib.format
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        self.shape, self._is_by_columns, self.dtype = read_header(stream)
        self._start = stream.tell()
        if self.dtype.hasobject:
            raise CommandError(f"'{key}' holds pickled objects: save it as numbers or with astype(str)")
        if 0 in self.shape or not self.shape:
            raise CommandError(f"'{key}' has no samples")

    def read(self, first: int, count: int) -> Array:
        """Going back is slow, since a compressed stream must start again."""
        if self._is_by_columns:
            return np.array(self._unpacked[first : first + count], order="C")
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._stream.seek(self._start + first * row_bytes)
        content = self._stream.read(count * row_bytes)
        if len(content) != count * row_bytes:
            raise CommandError(f"'{self.key}' is cut short")
        return np.frombuffer(content, self.dtype).reshape(count, *self.shape[1:])

    @functools.cached_property
    def _unpacked(self) -> Array:
        """In Fortran order each row is spread over the whole array, which need not fit in memory."""
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(self._stream, copy)
            if copy.tell() < math.prod(self.shape) * self.dtype.itemsize:
                raise CommandError(f"'{self.key}' is cut short")
            copy.flush()
            return np.memmap(copy, self.dtype, "r", shape=self.shape, order="F")


@contextlib.contextmanager
def open_rows(path: Path, key: str) -> Iterator[Rows]:
    with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as stream:
        yield Rows(key, stream)
