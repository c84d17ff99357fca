"""Files that keep engines and kernel timings from one process to the next."""

import hashlib
import json
import warnings
from pathlib import Path
from typing import Any

from sardonyx._errors import Error
from sardonyx._files.writing import Mode, writing

# Part of every key, so that changing what a file holds, or how engines are built, leaves old files unread.
_FORMAT = 1


class CacheFile:
    """A checksum, a line of JSON, and TensorRT's bytes, which it would trust even if they were damaged."""

    def __init__(self, folder: str, suffix: str, key: list[object]) -> None:
        digest = hashlib.sha256(json.dumps([_FORMAT, key], sort_keys=True).encode()).hexdigest()
        self._path = Path(folder).absolute() / f"sardonyx-{digest[:32]}.{suffix}"

    def read(self) -> tuple[Any, bytes] | None:
        """The notes and the bytes; None if the file is missing or damaged."""
        try:
            with self._path.open("rb") as file:
                checksum, notes, content = file.readline(), file.readline(), file.read()
        except OSError:
            return None
        return (json.loads(notes), content) if checksum == _checksum(notes, content) else None

    def write(self, notes: object, content: memoryview) -> None:
        """A reader sees all of the old file or all of the new. Failing costs only time, so it warns."""
        line = json.dumps(notes).encode() + b"\n"
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with writing(self._path, Mode.REPLACE_NAME) as file:
                for part in (_checksum(line, content), line, content):
                    file.write(part)
        except OSError as error:
            warnings.warn(f"TensorRT's cache '{self._path}' cannot be written: {error}", stacklevel=1)
        except Error as error:
            warnings.warn(f"TensorRT's cache cannot be written. {error.message}", stacklevel=1)


def _checksum(notes: bytes, content: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(notes)
    digest.update(content)
    return digest.hexdigest().encode() + b"\n"
