"""Programs run models on threads of their own, whose stacks may be small."""

from interpreter import python

SCRIPT = """
import threading

import numpy as np
from onnx import numpy_helper, parser

import sardonyx

header = '<ir_version: 10, opset_import: ["" : 21]>'
model = parser.parse_model(header + "g (float[n, 256] x) => (float[n, 256] y) {a = Relu(x) y = MatMul(a, w)}")
model.graph.initializer.append(numpy_helper.from_array(np.ones((256, 256), np.float32), "w"))
session = sardonyx.InferenceSession(model, sardonyx.SessionOptions(intra_op_num_threads=1))
x = np.eye(32, 256, dtype=np.float32)
threading.stack_size(128 << 10)
threading.Thread(target=lambda: print(session.run(None, {"x": x})[0].sum())).start()
"""


def test_a_product_that_skips_zeros():
    assert python("-c", SCRIPT).stdout == "8192.0\n"
