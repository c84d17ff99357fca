"""preload_dlls loads the libraries that are there, and only those that are asked for."""

import ctypes

import pytest

import sardonyx


@pytest.fixture
def loaded(monkeypatch):
    paths = []
    monkeypatch.setattr(ctypes, "CDLL", paths.append)
    return paths


def test_from_nvidias_packages(loaded, tmp_path, monkeypatch):
    libraries = [tmp_path / "nvidia/cu13/lib/libcublasLt.so.13", tmp_path / "nvidia/cudnn/lib/libcudnn.so.9"]
    for path in libraries:
        path.parent.mkdir(parents=True)
        path.touch()
    monkeypatch.syspath_prepend(tmp_path)
    sardonyx.preload_dlls()
    sardonyx.preload_dlls(cuda=False)
    assert loaded == [str(path) for path in [*libraries, libraries[1]]]


def test_from_a_directory(loaded, tmp_path):
    (tmp_path / "libcudnn.so.9").touch()
    sardonyx.preload_dlls(directory=str(tmp_path))
    assert loaded == [str(tmp_path / "libcudnn.so.9")]


def test_a_library_that_cannot_be_loaded_warns(tmp_path):
    (tmp_path / "libcudnn.so.9").touch()
    with pytest.warns(UserWarning, match=r"libcudnn\.so\.9' cannot be loaded"):
        sardonyx.preload_dlls(directory=str(tmp_path))
