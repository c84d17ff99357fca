"""Quantising small models, and measuring the results apart from the quantiser."""

import numpy as np
import onnx
from onnx import numpy_helper

from models import normal, run
from peer import run_peer
from sardonyx import quantizer
from text_models import parse


def weights(seed, *shape, depth):
    return normal(seed, *shape) / np.float32(depth**0.5)


def samples(count, *shape, seed=100, gains=1):
    return [{"x": normal(seed + i, *shape) * np.float32(gains)} for i in range(count)]


def two_products(**constants):
    constants = {"a": weights(0, 64, 96, depth=64), "b": weights(1, 96, 32, depth=96), **constants}
    text = """(float[n, 64] x) => (float[n, 32] y) {
        [first] h = MatMul(x, a) r = Relu(h) [second] y = MatMul(r, b) }"""
    return parse(text, **constants)


def quantized(folder, model, data, **options):
    """The report, and the model that was written."""
    onnx.save(model, folder / "in.onnx")
    options = {"check_speed": False, "threads": 1, **options}
    report = quantizer.quantize(folder / "in.onnx", folder / "out.onnx", data=data, **options)
    return report, onnx.load(folder / "out.onnx")


def error_on(data, result, model, runtime=run):
    actual, expected = (np.array([runtime(each, feeds)[0] for feeds in data]) for each in (result, model))
    return np.sqrt(np.mean((actual - expected) ** 2)) / expected.std()


def worst_error(data, result, model):
    """On either runtime, of a model that the standard's checker accepts."""
    onnx.checker.check_model(result, full_check=True)
    return max(error_on(data, result, model, runtime) for runtime in (run, run_peer))


def stored(model):
    return [numpy_helper.to_array(tensor) for tensor in model.graph.initializer]


def spared(report):
    return {name: (layers.precision, layers.reason) for layers in report.spared for name in layers.names}
