"""Writing a model so that its path holds either the old one or the new, whole."""

import errno
import os
import shutil
import uuid
from pathlib import Path
from typing import Self

from sardonyx import _core, _errors


class StagedModel:
    """Files beside the destination, which take its place on commit() and are otherwise removed."""

    def __init__(self, destination: str | os.PathLike[str], *, external_data: bool = False) -> None:
        self._destination = Path(destination)
        self._wants_external_data = external_data
        if self._destination.exists() and not self._destination.is_file():
            raise OSError(errno.EINVAL, "not a regular file", str(destination))
        if not self._destination.parent.is_dir():
            raise OSError(errno.ENOENT, "no such folder", str(self._destination.parent))
        self.path = self._destination.with_name(f".{uuid.uuid4().hex}.partial")
        #: The file of external data, which has its final name from the start.
        self.data_path: Path | None = None
        self._is_committed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.path.exists():
            self.path.unlink()
        elif self._is_committed:
            return
        if self.data_path:
            self.data_path.unlink(missing_ok=True)

    def write(self, model: _core.OptimizedModel) -> None:
        if not self.data_path and (self._wants_external_data or not model.report()["fits_one_file"]):
            self.data_path = self._claim_data_path()
        try:
            model.save(self.path, self.data_path.name if self.data_path else "")
        except _errors.Error as error:
            raise type(error)(error.message.replace(str(self.path), str(self._destination))) from None

    def commit(self) -> None:
        if self._destination.exists():
            for path in filter(None, [self.data_path, self.path]):
                # Otherwise a power cut could leave neither model.
                with path.open("rb") as file:
                    os.fsync(file.fileno())
                shutil.copymode(self._destination, path)
        self._is_committed = True
        self.path.replace(self._destination)

    def _claim_data_path(self) -> Path:
        """No existing file is overwritten: the model being replaced, or any other, may depend on it."""
        path, number = Path(f"{self._destination}.data"), 0
        while os.path.lexists(path):
            number += 1
            path = Path(f"{self._destination}.{number}.data")
        path.touch(exist_ok=False)
        return path
