"""A session's files, held so that it can be loaded again or pickled after they are gone."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sardonyx import _core, _errors

_MOST_COPIED_BYTES = 1 << 20
#: Some models have a file for each tensor.
_MOST_COPIED_FILES = 32


class _File:
    """A small file is copied. A large one is held by its record, which outlasts deletion and replacement."""

    #: A pickle has only the content.
    _record: _core.FileRecord | None = None

    def __init__(self, path: Path, record: _core.FileRecord | None, may_copy: bool) -> None:
        self._path = path
        self._record = record
        self._content: bytes | None = None
        if record and may_copy and record.size() <= _MOST_COPIED_BYTES:
            self._content = record.read()
            record.let_go()

    def __getstate__(self) -> dict[str, Any]:
        return {"_path": self._path, "_content": self.read()}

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
    def __init__(self, path: str, external_names: Sequence[bytes], recorder: _core.FileRecorder) -> None:
        """`recorder` has seen the model being loaded."""
        # The working directory may change.
        self._path = Path(path).absolute()
        names = dict.fromkeys([self._path.name, *map(os.fsdecode, external_names)])
        self._files = {
            name: _File(
                self._path.parent / name, recorder.find(Path(path).parent / name), index < _MOST_COPIED_FILES
            )
            for index, name in enumerate(names)
        }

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
