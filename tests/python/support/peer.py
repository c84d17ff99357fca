"""ONNX Runtime, as a second opinion."""

import onnx
import onnxruntime

onnxruntime.disable_telemetry_events()


def load_peer(model):
    """A session for a ModelProto or a path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run_peer(model, feeds):
    return load_peer(model).run(None, feeds)
