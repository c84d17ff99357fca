"""A model's external data, given as arrays or as the contents of files."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import sardonyx
from models import normal
from text_models import parse

WIDTH = 1024
FEEDS = {"x": normal(0, 2, WIDTH), "e": normal(1, 4)}
# With no elements in e, the Reshape copies a length, and the model must be prepared again.
UNUSUAL_FEEDS = FEEDS | {"e": normal(1, 0)}


@pytest.fixture
def split(tmp_path):
    """The bytes of a model without its weights, the weights, and their file, which is deleted."""
    model = parse(f"""(float[2,{WIDTH}] x, float[N] e) => (float[A,B] y)
        <w: {WIDTH}x{WIDTH}, int64[1] rest = {{-1}}>
        {{ t = MatMul(x, w) n = Shape(e) s = Concat<axis = 0>(n, rest) y = Reshape(t, s) }}""")
    [weights] = [onnx.numpy_helper.to_array(each) for each in model.graph.initializer if each.name == "w"]
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="w.bin")
    content = (tmp_path / "w.bin").read_bytes()
    (tmp_path / "w.bin").unlink()
    return (tmp_path / "model.onnx").read_bytes(), weights.copy(), content


def options_with(form, weights, content, runtime=sardonyx):
    options = runtime.SessionOptions()
    if form == "tensor":
        options.add_external_initializers(["w"], [runtime.OrtValue.ortvalue_from_numpy(weights)])
    else:
        buffer = content if form == "bytes" else np.frombuffer(content + b"more", np.uint8)
        options.add_external_initializers_from_files_in_memory(["w.bin"], [buffer], [len(content)])
    return options


def assert_multiplies(session, weights):
    for feeds, rows in ((FEEDS, 4), (UNUSUAL_FEEDS, 2)):
        expected = (FEEDS["x"] @ weights).reshape(rows, -1)
        np.testing.assert_allclose(session.run(None, feeds)[0], expected, atol=1e-3)


@pytest.mark.parametrize("form", ["tensor", "bytes", "array"])
@pytest.mark.parametrize("from_path", [False, True])
def test_it_serves_every_later_load(split, form, from_path, tmp_path):
    model, weights, content = split
    given = weights.copy()
    options = pickle.loads(pickle.dumps(options_with(form, given, content)))
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    session = sardonyx.InferenceSession(tmp_path / "model.onnx" if from_path else model, options)
    del options
    assert_multiplies(session, weights)
    assert_multiplies(pickle.loads(pickle.dumps(session)), weights)
    assert_multiplies(sardonyx.InferenceSession(tmp_path / "saved.onnx"), weights)
    session.set_providers(["CPUExecutionProvider"])
    assert_multiplies(session, weights)


def test_a_later_change_to_an_array_does_not_reach_the_session(split):
    model, weights, content = split
    given = weights.copy()
    session = sardonyx.InferenceSession(model, options_with("tensor", given, content))
    given[:] = 0
    assert_multiplies(session, weights)


@pytest.mark.parametrize("form", ["tensor", "bytes"])
def test_onnxruntime_takes_the_same_calls(split, form):
    model, weights, content = split
    options = options_with(form, weights, content, onnxruntime)
    assert_multiplies(onnxruntime.InferenceSession(model, options), weights)


def test_what_does_not_fit_is_named(split):
    model, weights, content = split
    with pytest.raises(sardonyx.InvalidArgument, match=r"'w'.*given for it is float32\[1, 1024\]"):
        sardonyx.InferenceSession(model, options_with("tensor", weights[:1], content))
    with pytest.raises(sardonyx.InvalidGraph, match=r"'w\.bin', but that file has only 10 bytes"):
        sardonyx.InferenceSession(model, options_with("bytes", weights, content[:10]))
    options = options_with("bytes", weights, content)
    options.add_external_initializers(["v"], [weights])
    with pytest.raises(sardonyx.InvalidArgument, match="'v', but it has no external tensor"):
        sardonyx.InferenceSession(model, options)
    with pytest.raises(sardonyx.InvalidArgument, match="'v' has already been added"):
        options.add_external_initializers(["v"], [weights])
    with pytest.raises(sardonyx.InvalidArgument, match="2 names, but a list of 1"):
        options.add_external_initializers(["a", "b"], [weights])
    with pytest.raises(sardonyx.InvalidArgument, match="has 3 bytes, not 4"):
        options.add_external_initializers_from_files_in_memory(["other.bin"], [b"abc"], [4])
