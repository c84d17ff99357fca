"""Labelled data as a folder of images for each class."""

import argparse
import contextlib
import itertools
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

import sardonyx
from sardonyx import _core
from sardonyx.cli._evaluation.dataset import Batch, Part, Reader
from sardonyx.cli._shared.command import Array, CommandError, describe_error
from sardonyx.cli._shared.images import describe_input, open_upright_rgb, to_sample

#: What archivers, file managers and file systems add of their own accord, in lower case.
_CLUTTER = {
    "__macosx",
    "__pycache__",
    "$recycle.bin",
    "system volume information",
    "lost+found",
    "@eadir",
    "thumbs.db",
    "desktop.ini",
    "icon\r",
}


class ClassFolders:
    def __init__(self, root: Path, *, has_classes: bool = True) -> None:
        """Without classes, the images may lie anywhere under the root."""
        self._root = root.absolute()
        self._suffixes = {
            suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN
        }
        folders = sorted(entry.name for entry in _visible(root) if entry.is_dir())
        self.class_names = folders if has_classes else [""]
        if not self.class_names:
            raise CommandError(f"{root} has no class folders: put the images of each class in a folder")
        self.count, others, example = 0, 0, ""
        for name in self._files():
            if self._is_image(name):
                self.count += 1
            else:
                others, example = others + 1, name
        if not self.count:
            raise CommandError(f"{root} has no images" + " in its class folders" * has_classes)
        if others:
            warnings.warn(
                f"files not named like images are left out: {others}, such as {example}", stacklevel=1
            )

    def parts(self, size: int) -> Iterator[Part]:
        images = filter(self._is_image, self._files())
        while part := list(itertools.islice(images, size)):
            yield part

    @contextlib.contextmanager
    def reader(self, session: sardonyx.InferenceSession, options: argparse.Namespace) -> Iterator[Reader]:
        target = describe_input(session, options)
        # Otherwise a worker that cannot see the data would call each image unreadable.
        self._root.stat()

        def decode(name: str) -> Array | str:
            try:
                photo = open_upright_rgb(self._root / name)
            except UnidentifiedImageError:
                return "not in a known image format"
            # Pillow's decoders raise errors of many types.
            except Exception as error:
                return describe_error(error).removeprefix(f"{self._root / name}: ")
            return to_sample(photo, target, options)

        def read(part: Part) -> Batch:
            batch, samples = Batch({}, []), []
            for name, sample in zip(part, decoders.map(decode, part), strict=True):
                if isinstance(sample, str):
                    batch.unreadable[name] = sample
                else:
                    samples.append(sample)
                    batch.classes.append(name.partition(os.sep)[0])
            batch.feeds[target.name] = np.array(samples)
            return batch

        with ThreadPoolExecutor(options.threads or _core.summarize_cpu()["default_threads"]) as decoders:
            yield read

    def _is_image(self, name: str) -> bool:
        return os.path.splitext(name)[1].lower() in self._suffixes

    def _files(self) -> Iterator[str]:
        for name in self.class_names:
            yield from self._files_in(name)

    def _files_in(self, folder: str) -> Iterator[str]:
        """Unsorted, since sorting would hold every name."""
        for entry in _visible(self._root / folder):
            name = os.path.join(folder, entry.name)
            yield from self._files_in(name) if entry.is_dir() else [name]


def _visible(folder: Path) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        yield from (
            entry
            for entry in entries
            if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER
        )
