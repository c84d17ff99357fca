"""Wrote the pickles in this folder, which have format version 1.

Run it only with a build of commit ed7960d: a later one writes a later format.
"""

import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from subclasses import LabelledOptions, LabelledSession

import sardonyx
from sardonyx import optimizer

FOLDER = Path(__file__).resolve().parent


def make_model():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        layer (float[n, k] x) => (float[n, 3] y) { p = MatMul(x, w)  y = Add(p, b) }""")
    model.graph.input[0].type.tensor_type.shape.dim[1].denotation = "DATA_FEATURE"
    for name, value in {"w": np.arange(6).reshape(2, 3), "b": np.ones(3)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value.astype(np.float32), name))
    return model


def make_options(kind=sardonyx.SessionOptions):
    options = kind()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = sardonyx.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = sardonyx.ExecutionMode.ORT_PARALLEL
    options.execution_order = sardonyx.ExecutionOrder.PRIORITY_BASED
    options.log_severity_level = 3
    options.logid = "mine"
    options.enable_mem_pattern = False
    options.add_session_config_entry("some.key", "some value")
    options.add_free_dimension_override_by_name("n", 1)
    options.add_free_dimension_override_by_denotation("DATA_FEATURE", 2)
    options.add_initializer("b", np.float32([10, 20, 30]))
    return options


def make_objects():
    content = make_model().SerializeToString()
    onnx.save(make_model(), "whole.onnx")
    onnx.save(
        make_model(),
        "split.onnx",
        save_as_external_data=True,
        all_tensors_to_one_file=False,
        size_threshold=0,
    )
    options = make_options(LabelledOptions)
    options.label = "options"
    changed = LabelledSession(content, options, [("CPUExecutionProvider", {"precision": "fp32"})])
    changed.label = "session"
    changed.disable_fallback()
    options.graph_optimization_level = sardonyx.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_initializer("w", np.zeros((2, 3), np.float32))
    plain = sardonyx.InferenceSession(content)
    return {
        "from_bytes": plain,
        "from_path": sardonyx.InferenceSession("whole.onnx"),
        "external_data": sardonyx.InferenceSession("split.onnx"),
        "with_options": sardonyx.InferenceSession("split.onnx", make_options()),
        "subclass_with_changed_options": changed,
        "options": make_options(),
        "optimizer": [
            optimizer.Options(fp16=True),
            optimizer.Comparison(tolerance=0.5),
            optimizer.optimize_file(sardonyx.datasets.get_example("sigmoid.onnx"), "simple.onnx"),
        ],
        "small_values": [plain.get_inputs()[0], plain.get_modelmeta(), sardonyx.OrtDevice.make("cuda", 1)],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name, value in make_objects().items():
            (FOLDER / f"{name}.pickle").write_bytes(pickle.dumps(value))
