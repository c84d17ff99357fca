"""convert_float_to_float16."""

import numpy as np
import onnx
import pytest
from quantizing import build, constants, convolutions, images

from models import run
from peer import run_peer
from sardonyx.quantization.float16 import convert_float_to_float16


@pytest.mark.parametrize(
    ("kept", "input_type", "output_type"),
    [
        (True, np.float32, np.float32),
        (False, np.float16, np.float16),
        (["y"], np.float16, np.float32),
        (["x"], np.float32, np.float16),
    ],
)
def test_inputs_and_outputs(kept, input_type, output_type):
    model, [feeds] = convert_float_to_float16(convolutions(), keep_io_types=kept), images(1)
    onnx.checker.check_model(model, full_check=True)
    assert {array.dtype for array in constants(model).values()} == {np.dtype(np.float16)}
    for runner in (run, run_peer):
        [y] = runner(model, {"x": input_type(feeds["x"])})
        assert y.dtype == output_type
        np.testing.assert_allclose(y, run(convolutions(), feeds)[0], atol=0.01)


def test_ports_beside_nodes_that_stay_float32():
    original = build(
        "(float[N] x) => (float[N] x, float[N] y, float[N] z)", "y = Exp(x) h = Relu(x) z = Exp(h)"
    )
    model = convert_float_to_float16(original)
    onnx.checker.check_model(model, full_check=True)
    x = np.float16([-1, 2])
    np.testing.assert_allclose(run_peer(model, {"x": x}), [x, np.exp(x), np.exp([0, 2])], rtol=1e-3)


def test_nodes_can_be_blocked():
    found = constants(
        convert_float_to_float16(convolutions(), op_block_list=["Gemm"], node_block_list=["stem"])
    )
    assert [found[name].dtype for name in ("w1", "w2", "w3")] == [np.float32, np.float16, np.float32]


def test_options_are_refused_by_name():
    with pytest.raises(NotImplementedError, match="max_finite_val"):
        convert_float_to_float16(convolutions(), max_finite_val=1e4)
