"""The examples of the C API, built against the installed package as a user would build them."""

import pytest

import sardonyx
from c_library import BUILD, ROOT, call, header_folder


@pytest.mark.slow
def test_the_examples_build_against_the_installed_package(tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    call("cmake", "--install", BUILD, "--prefix", prefix)
    places = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DONNXRUNTIME_HEADERS={header_folder()}"]
    call("cmake", "-G", "Ninja", "-S", ROOT / "examples/c_api", "-B", build, *places)
    call("cmake", "--build", build)

    for program in ("in_c", "in_cpp"):
        printed = call(build / program, sardonyx.datasets.get_example("mul_1.onnx"), *"222222")
        assert printed.startswith("Sardonyx ")
        assert printed.endswith("\nY: 2 4 6 8 10 12\n")
    [link] = prefix.glob("**/sardonyx/libonnxruntime.so")
    assert link.resolve().name == "libonnxruntime.so.1"
