"""A session's files, held so that it can be loaded again or pickled after they are gone."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from sardonyx import _core, _errors

_MOST_COPIED_BYTES = 1 << 20
#: Some models have a file for each tensor.
_MOST_COPIED_FILES = 32


class _File:
    """A small file is copied. A large one is held by its record, which outlasts deletion and replacement."""

    def __init__(self, path: Path, record: _core.FileRecord | None, content: bytes | None = None) -> None:
        self._path = path
        self._record = record
        self._content = content

    def copy_if_small(self) -> None:
        if self._record and self._record.size() <= _MOST_COPIED_BYTES:
            self._content = self._record.read()
            self._record.let_go()

    def is_copied(self) -> bool:
        return self._content is not None

    def is_in_place(self) -> bool:
        return self._record is not None and self._record.is_in_place()

    def read(self) -> bytes:
        content = self._record.read() if self._record and self._content is None else self._content
        if content is None:
            raise self._changed()
        return content

    def check_read_again(self, recorder: _core.FileRecorder) -> None:
        again = recorder.find(self._path)
        if again and self._record and not self._record.has_read_the_same(again):
            raise self._changed()

    def _changed(self) -> _errors.Fail:
        return _errors.Fail(
            f"'{self._path}' has been changed since the session was made. The session still runs, but it "
            "cannot be pickled or loaded again. Make a new one, from bytes if the file may change."
        )


class ModelFiles:
    def __init__(self, path: Path, files: dict[str, _File]) -> None:
        """The model's own file comes first. The names are relative to its folder."""
        self._path = path
        self._files = files

    @classmethod
    def hold(cls, path: str, external_names: Sequence[bytes], recorder: _core.FileRecorder) -> Self:
        """`recorder` has seen the model being loaded."""
        # The working directory may change.
        absolute = Path(path).absolute()
        files = {
            name: _File(absolute.parent / name, recorder.find(Path(path).parent / name))
            for name in dict.fromkeys([absolute.name, *map(os.fsdecode, external_names)])
        }
        for file in list(files.values())[:_MOST_COPIED_FILES]:
            file.copy_if_small()
        return cls(absolute, files)

    def describe(self) -> dict[str, Any]:
        """The files' contents, as a pickle holds them."""
        return {"path": str(self._path), "files": {name: file.read() for name, file in self._files.items()}}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> Self:
        path, contents = Path(description["path"]), description["files"]
        return cls(
            path, {name: _File(path.parent / name, None, content) for name, content in contents.items()}
        )

    @contextmanager
    def opened(self) -> Iterator[str | bytes]:
        """The model as it was: its bytes, or a path that holds until the block ends."""
        main, *others = self._files.values()
        if not others and main.is_copied():
            yield main.read()
        elif all(file.is_in_place() for file in self._files.values()):
            recorder = _core.FileRecorder()
            with recorder:
                yield str(self._path)
            for file in self._files.values():
                file.check_read_again(recorder)
        elif not others:
            yield main.read()
        else:
            with tempfile.TemporaryDirectory() as folder:
                for name, file in self._files.items():
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_bytes(file.read())
                yield str(Path(folder, self._path.name))
