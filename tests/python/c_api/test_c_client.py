"""A program of ONNX Runtime's C++ header sees the same from both libraries, and leaks nothing with ours."""

import os
import pickle
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import parser

import sardonyx
from c_library import BUILD, OURS, ROOT, call, header_folder, theirs

pytestmark = pytest.mark.slow

GRAPHS = {
    "scale": """(float[n, 2] x) => (float[n, 2] y, float[n, 2] z) <float[2] w = {2, 3}>
        {y = Mul(x, w) z = Neg(x)}""",
    "default": "(float[n, 2] x, float[2] w) => (float[n, 2] y) <float[2] w = {2, 3}> {y = Mul(x, w)}",
    "sums": "(float[n, 2] x) => (float[n, 2] y) <int64 a = {1}> {s = CumSum(x, a) y = CumSum(s, a)}",
    "total": "(float[1, 2] x) => (float y) {y = ReduceSum<keepdims = 0>(x)}",
    "text": "(string[n] x) => (string[m] y) {y = Concat<axis = 0>(x, x)}",
    "nibbles": """(int4[n] x) => (int4[n] y, float[n] wide)
        <float one = {1}, float two = {2}, int4 zero = {0}>
        {wide = DequantizeLinear(x, one) y = QuantizeLinear(wide, two, zero)}""",
    "exponents": "(float[1, 2] x) => (float8e8m0[1, 2] y) {y = Cast<to = 24>(x)}",
    "split": """(float[n, 2] x) => (seq(float[1, 2]) y, seq(int64[k]) none)
        {y = SplitToSequence(x) none = SequenceEmpty<dtype = 7>()}""",
    "join": "(seq(float[1, 2]) x) => (float[n, 2] y) {y = ConcatFromSequence<axis = 0>(x)}",
    "zip": """(float[n, 2] x) => (seq(map(string, float)) y)
        {y = ai.onnx.ml.ZipMap<classlabels_strings = ["b", "a"]>(x)}""",
    "vectorize": """(map(string, float) x) => (float[1, 2] y)
        {y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)}""",
    "maybe": """(optional(float[1, 2]) x) => (bool has, optional(float[1, 2]) y)
        {has = OptionalHasElement(x) y = Optional<type = float[1, 2]>()}""",
    "custom": "(float[n] x) => (float[n] y) {a = Abs(x) b = org.example.Relu<factor = -2>(a) y = Add(b, x)}",
    "custom_integers": "(int64[n] x) => (int64[n] y) {y = org.example.Relu<factor = 3>(x)}",
    "custom_zero": "(float[n] x) => (float[n] y) {y = org.example.Relu<factor = 0>(x)}",
    "custom_twice": "(float[n] x) => (float[n] y) {y = org.example.Relu<factor = 1>(x, x)}",
    "custom_report": """(float[7] x) => (string[1] y) <float[1] w = {9}> {[reporter] y = org.example.Report
        <f = 0.5, s = "text", ints = [1, 2], floats = [1.5], t = int8[2] {3, 4}> (x, , w, x)}""",
    # The file states no shape for these outputs, so what a session reports comes from the operator's rule.
    "flip": "(float[3, 2] x) => (float[] y) {a = org.example.Flip(x) y = Neg(a)}",
    "flip_free": "(float[n, 2] x) => (float[] y) {y = org.example.Flip(x)}",
    "probe": """(float[n, 2] x) => (string[] y) {y = org.example.Probe
        <i = 7, f = 0.5, s = "text", ints = [1, 2], floats = [1.5], texts = ["a", "bc"]> (x)}""",
    "unknown": "(float[2] x) => (float[2] y) {y = NoSuchOperator(x)}",
}


def write_models(folder):
    header = '<ir_version: 12, opset_import: ["" : 24, "ai.onnx.ml" : 1, "org.example" : 1]>'
    models = {name: parser.parse_model(f"{header} {name} {graph}") for name, graph in GRAPHS.items()}
    scale = models["scale"]
    scale.producer_name, scale.domain, scale.model_version = "maker", "org.example", 7
    scale.doc_string, scale.graph.doc_string = "about the model", "about the graph"
    scale.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.helper.set_model_props(scale, {"rate": "16000", "language": "en"})
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
    (folder / "garbage.onnx").write_bytes(b"\xff" * 20)
    (folder / "outside").mkdir()
    [weights] = scale.graph.initializer
    weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights), "w"))
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(scale, folder / "outside/model.onnx", **external)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The models, the client, and a library of its custom operators."""
    folder = tmp_path_factory.mktemp("client")
    write_models(folder)
    # As one unit, so that the header is parsed once.
    unit = "".join(f'#include "{path}"\n' for path in sorted((ROOT / "tests/c_api/client").glob("*.cc")))
    compiler = ["g++", "-xc++", "-I", header_folder(), "-"]
    call(*compiler, "-fsanitize=address", "-rdynamic", "-o", folder / "client", input=unit)
    unit = "".join(f'#include "{ROOT}/tests/c_api/client/{name}.cc"\n' for name in ["helpers", "operators"])
    call(*compiler, "-shared", "-fPIC", "-fno-gnu-unique", "-o", folder / "operators.so", input=unit)
    return folder


@pytest.fixture
def client(folder):
    def observations(library, part, **variables):
        settings = {"ASAN_OPTIONS": f"detect_leaks={int(library == OURS)}", "ORT_DISABLE_TELEMETRY": "1"}
        printed = call(folder / "client", library, part, cwd=folder, env=os.environ | settings | variables)
        return {
            label.strip(): " ".join(result.split())
            for label, result in (line.split(":", 1) for line in printed.splitlines())
        }

    return observations


def test_both_libraries_behave_alike(client):
    expected = client(theirs(), "shared")
    assert expected["given output"] == "tensor 1 1 [ 1 2 ] [ ] 2 [ 2 6 ] 1"
    assert expected["released during a callback"] == "1"
    assert expected["scalar into [ 1 ]"] == "3"
    assert expected["output fetched once"].count("[ 10 6 ]") == 2
    assert expected["run one that calls others"].startswith("tensor 1 1 [ 2 3 ]")
    assert expected["run one that probes"].endswith("3 probe: made 3 probe: run")
    assert [
        label for label, result in expected.items() if label.startswith("run") and "error" in result
    ] == []
    assert client(OURS, "shared") == expected


def test_what_cannot_be_done_gives_a_status(client):
    assert client(OURS, "beyond", SARDONYX_CUDA_LIBRARY="absent.so") == {
        "released by a callback": "tensor 1 1 [ 1 2 ] [ ] 2 [ 2 6 ]",
        "missing input": "error 2",
        "huge tensor": "error 2",
        "compiling": "error 9",
        "TensorRT": "error 11",
        "binding of another session": "error 2",
        "GPU": "error 11",
        "GPU by the first options": "error 11",
        "named lengths of a shape rule": "tensor 1 1 [ 2 -1 ] [ n ] 0 tensor 1 1 [ 2 1 ] [ ] 2 [ 1 -1 ]",
        "model packages": "1",
        "own threads": "1",
    }


def test_values_stay_on_an_emulated_gpu(client):
    seen = client(OURS, "beyond", SARDONYX_CUDA_LIBRARY=str(BUILD / "libsardonyx_emulator.so"))
    matrix = "tensor 1 1 [ 1 2 ] [ ] 2"
    assert seen["GPU"] == f"device_id=0 Cuda 1 0 0 0 4318 {matrix} [ 4 18 ] {matrix} [ -2 -6 ]"
    assert seen["GPU by the first options"] == "ok"


@pytest.mark.parametrize("runtime", [sardonyx, onnxruntime])
def test_a_library_of_operators_from_python(folder, runtime, tmp_path):
    options = runtime.SessionOptions()
    # A copy, since the library keeps the table of the runtime that loads it.
    options.register_custom_ops_library(shutil.copy(folder / "operators.so", tmp_path))
    session = runtime.InferenceSession(folder / "custom.onnx", options)
    if runtime is sardonyx:
        session = pickle.loads(pickle.dumps(session))
    assert session.run(None, {"x": np.float32([1, -2])})[0].tolist() == [-1, -6]
