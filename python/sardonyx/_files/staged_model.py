"""Writing a model, with any external data, so that it can be tried before it replaces the old one."""

import errno
import os
from pathlib import Path
from typing import Self

from sardonyx import _core


def check_destination(destination: str | os.PathLike[str]) -> None:
    """Raises OSError, as Python's own functions on files would."""
    path = Path(destination)
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "not a regular file", str(destination))
    if not path.parent.is_dir():
        raise OSError(errno.ENOENT, "no such folder", str(path.parent))


class StagedModel(_core.StagedModel):
    """Files that take the destination's place on commit(), and are otherwise dropped."""

    def __init__(self, destination: str | os.PathLike[str], *, external_data: bool = False) -> None:
        check_destination(destination)
        super().__init__(Path(destination), bool(external_data))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard()

    @property
    def path(self) -> Path:
        """Where this process can load what was written last."""
        return Path(self.readable_path())

    @property
    def data_path(self) -> Path | None:
        return Path(name) if (name := self.data_file()) else None
