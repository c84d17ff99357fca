"""Scripts written for ONNX Runtime, run unchanged."""

import py_compile

import pytest

from interpreter import python, succeeds

SCRIPT = """
import sys
import numpy as np
import onnxruntime as ort
from onnxruntime import *
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.datasets import get_example
import neighbour

session = InferenceSession(get_example("mul_1.onnx"), providers=ort.get_available_providers())
try:
    session.run(None, {"X": np.ones(2)})
except InvalidArgument:
    [y] = session.run(None, {"X": np.ones((3, 2), np.float32)})
    print(__name__, sys.argv[1:], type(session).__module__.split(".")[0], y.sum())
sys.exit(3)
"""


@pytest.mark.parametrize("as_module", [False, True])
def test_a_script_keeps_its_arguments_neighbours_and_exit_code(tmp_path, as_module):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").touch()
    target = ["-m", "script"] if as_module else [tmp_path / "script.py"]
    result = python("-m", "sardonyx.compat", *target, "--help", "a b", cwd=tmp_path if as_module else None)
    assert (result.stdout, result.stderr, result.returncode) == (
        "__main__ ['--help', 'a b'] sardonyx 21.0\n",
        "",
        3,
    )


@pytest.mark.parametrize(("arguments", "message"), [([], "usage"), (["absent.py"], "no script 'absent.py'")])
def test_a_wrong_command_line_is_explained(arguments, message):
    result = python("-m", "sardonyx.compat", *arguments)
    assert result.returncode == 2
    assert message in result.stderr


def test_submodules_and_the_version_are_those_that_packages_expect():
    succeeds("""
import importlib.metadata, importlib.util, pathlib, sardonyx, sardonyx.compat
sardonyx.compat.install()
sardonyx.compat.install()
import onnxruntime
assert onnxruntime.capi.onnxruntime_pybind11_state.Fail is sardonyx.Fail
import onnxruntime.backend, onnxruntime.capi._pybind_state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
assert InferenceSession is sardonyx.InferenceSession
assert onnxruntime.backend.prepare == sardonyx.backend.prepare
assert (1, 24) < tuple(map(int, onnxruntime.__version__.split("."))) < (2,)
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert "onnxruntime" in {distribution.name for distribution in importlib.metadata.distributions()}
assert sardonyx.__version__ != onnxruntime.__version__
assert importlib.util.find_spec("onnxruntime") is not None
assert importlib.util.find_spec("onnxruntime.training") is None
assert importlib.util.find_spec("onnxruntime.cli") is None
assert pathlib.Path(onnxruntime.__path__[0], "capi/libonnxruntime.so").exists()
""")


QUANTIZING = """
import numpy as np, onnx, sardonyx
import onnxruntime.quantization.quantize, sardonyx.quantization
from onnxruntime.quantization import quantize, quantize_static
from onnxruntime.quantization.calibrate import CalibrationMethod
from onnxruntime.quantization.preprocess import quant_pre_process
from onnxruntime.transformers import float16

assert quantize is sardonyx.quantization.quantize
assert CalibrationMethod is sardonyx.quantization.CalibrationMethod
assert float16.convert_float_to_float16.__module__ == "sardonyx.quantization.float16"

class Reader:
    samples = iter([{"x": np.float32([[0, 1]])}])
    def get_next(self): return next(self.samples, None)

model = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["" : 21]>'
    'g (float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }')
quantize_static(model, "quantized.onnx", Reader())
assert "QuantizeLinear" in [node.op_type for node in onnx.load("quantized.onnx").graph.node]
[y] = sardonyx.InferenceSession("quantized.onnx").run(None, {"x": np.float32([[0, 1]])})
np.testing.assert_allclose(y, [[3, 4]], atol=0.05)
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
"""


def test_the_quantizer_is_ours(tmp_path):
    (tmp_path / "script.py").write_text(QUANTIZING)
    result = python("-m", "sardonyx.compat", "script.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr


def test_a_lacking_part_of_the_quantizer_says_what_to_do():
    result = succeeds("""
import sardonyx.compat
sardonyx.compat.install()
for statement in [
    "import onnxruntime.quantization.matmul_bnb4_quantizer",
    "from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config",
    "from onnxruntime.quantization import write_calibration_table",
    "from onnxruntime.quantization.quant_utils import quantize_nparray",
]:
    try:
        exec(statement)
    except ImportError as error:
        print(error)
""")
    assert result.stdout.count("without Sardonyx's launcher") == 4


def test_installing_after_the_import_warns():
    result = succeeds("""
import sys, types, sardonyx.compat
sys.modules["onnxruntime"] = types.ModuleType("onnxruntime")
sardonyx.compat.install()
import onnxruntime
assert onnxruntime.InferenceSession is sardonyx.InferenceSession
""")
    assert "already imported" in result.stderr


def test_running_a_model_imports_nothing_but_numpy():
    succeeds("""
import sys, sardonyx
sardonyx.InferenceSession(sardonyx.datasets.get_example("mul_1.onnx")).run(None, {"X": [[1, 2]] * 3})
assert not {"onnx", "onnxruntime", "ml_dtypes", "rich", "PIL", "huggingface_hub"} & set(sys.modules)
""")


WORKERS = """
import multiprocessing, sys
from onnxruntime.datasets import get_example
import onnxruntime

def runtime():
    return type(onnxruntime.InferenceSession(get_example("mul_1.onnx"))).__module__.split(".")[0]

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print(pool.apply_async(runtime).get(60))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_get_sardonyx_too(tmp_path, method):
    (tmp_path / "script.py").write_text(WORKERS)
    result = python("-m", "sardonyx.compat", "script.py", method, cwd=tmp_path)
    assert (result.stdout, result.stderr) == ("sardonyx\n", "")


def test_a_script_finds_its_folder_as_it_does_under_python(tmp_path):
    (tmp_path / "script.py").write_text("import sys; print(__file__, sys.path[0])")
    result = python("-m", "sardonyx.compat", "script.py", cwd=tmp_path)
    assert result.stdout == python("script.py", cwd=tmp_path).stdout != ""


LATE = """
import pickle, sys, threading
class Own: pass
def late():
    threading.main_thread().join()
    print(type(pickle.loads(pickle.dumps(Own()))), __file__, __package__, sys.argv, sys.path[0])
threading.Thread(target=late).start()
sys.exit()
"""


@pytest.mark.parametrize("target", ["script.py", "script.pyc", "-m script", "folder", "-m folder"])
def test_the_main_module_outlasts_its_last_line_as_under_python(tmp_path, target):
    (tmp_path / "folder").mkdir()
    for name in ("script.py", "folder/__main__.py"):
        (tmp_path / name).write_text(LATE)
    py_compile.compile(tmp_path / "script.py", tmp_path / "script.pyc")
    result = python("-m", "sardonyx.compat", *target.split(), "a", cwd=tmp_path)
    assert result.stdout == python(*target.split(), "a", cwd=tmp_path).stdout != ""


def test_a_spawned_worker_sees_the_version_before_it_imports(tmp_path):
    (tmp_path / "script.py").write_text("""
import importlib.metadata, multiprocessing
if __name__ == "__main__":
    import onnxoptimizer, onnxruntime
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        versions = pool.map(importlib.metadata.version, ["onnxoptimizer", "onnxruntime"])
    assert versions == [onnxoptimizer.__version__, onnxruntime.__version__], versions
""")
    result = python("-m", "sardonyx.compat", "script.py", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_modules_of_capi_need_no_import_of_their_own():
    succeeds("""
import sardonyx.compat
sardonyx.compat.install()
import onnxruntime as ort
assert ort.capi._pybind_state.Fail is ort.Fail
assert ort.capi.onnxruntime_inference_collection.InferenceSession is ort.InferenceSession
""")
