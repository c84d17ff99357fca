"""Writing a model, with any external data, so that it can be tried before it replaces the old one."""

import errno
import itertools
import os
from pathlib import Path
from typing import Self

from sardonyx import _core, _errors
from sardonyx._files.writing import Mode


class StagedModel:
    """Files that take the destination's place on commit(), and are otherwise dropped."""

    def __init__(self, destination: str | os.PathLike[str], *, external_data: bool = False) -> None:
        self._destination = Path(destination)
        self._wants_external_data = external_data
        if self._destination.exists() and not self._destination.is_file():
            raise OSError(errno.EINVAL, "not a regular file", str(destination))
        if not self._destination.parent.is_dir():
            raise OSError(errno.ENOENT, "no such folder", str(self._destination.parent))
        #: The model comes last, so that it never lacks its data.
        self._files: list[_core.StagedFile] = []
        self.data_path: Path | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._discard()

    @property
    def path(self) -> Path:
        """Where this process can load what was written last."""
        if self.data_path:
            # A model finds its data by the folder that it lies in.
            self._files[-1].take_provisional_name()
        return Path(self._files[-1].readable_path())

    def write(self, model: _core.OptimizedModel) -> None:
        self._discard()
        self.data_path = None
        if not self._wants_external_data and model.report()["fits_one_file"]:
            model.write_to(self._stage(self._destination, Mode.REPLACE_NAME), None)
            return
        while True:
            self.data_path = self._free_data_path()
            data = self._stage(self.data_path, Mode.CREATE)
            model.write_to(self._stage(self._destination, Mode.REPLACE_NAME), data)
            try:
                return data.take_provisional_name()
            except _errors.Fail:
                # Another process may have taken the name meanwhile.
                if not os.path.lexists(self.data_path):
                    raise
                self._discard()

    def commit(self) -> None:
        _core.commit_files(self._files, [])

    def _stage(self, path: Path, mode: Mode) -> _core.StagedFile:
        self._files.append(_core.StagedFile(path, mode, self._destination))
        return self._files[-1]

    def _discard(self) -> None:
        while self._files:
            self._files.pop().discard()

    def _free_data_path(self) -> Path:
        """No existing file is overwritten: the model being replaced, or any other, may depend on it."""
        suffixes = itertools.chain([".data"], (f".{number}.data" for number in itertools.count(1)))
        paths = (Path(f"{self._destination}{suffix}") for suffix in suffixes)
        return next(itertools.filterfalse(os.path.lexists, paths))
